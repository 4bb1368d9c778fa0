"""Reading a loader: its batches, and its length, samplers, generators and workers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset


class Batch(NamedTuple):
    inputs: Any
    labels: Tensor
    rows: int  # It counts the rows that are not ignored.


def to_device(value: Any, device: torch.device) -> Any:
    if hasattr(value, "to"):
        return value.to(device)
    if isinstance(value, Mapping):
        return {key: to_device(item, device) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [to_device(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def first_non_finite_row(inputs: Any) -> int | None:
    if isinstance(inputs, Tensor):
        if inputs.layout != torch.strided or inputs.is_nested or inputs.ndim == 0:
            return None
        bad = (~inputs.isfinite()).nonzero()
        return int(bad[0, 0]) if len(bad) else None
    parts = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
    rows = map(first_non_finite_row, parts) if isinstance(parts, (list, tuple)) else ()
    return min((row for row in rows if row is not None), default=None)


def check_loader(name: str, loader: object) -> None:
    """Refuses what would be read one row at a time, as if each row were a batch."""
    by_row = isinstance(loader, Dataset) and not isinstance(loader, IterableDataset)
    if by_row or hasattr(loader, "shape") or not isinstance(loader, Iterable):
        raise TypeError(
            f"{name} must be a DataLoader or a list of batches, got a {type(loader).__name__}"
        )


def _as_pair(batch: Any) -> Any:
    if isinstance(batch, Mapping) and "labels" in batch:
        return {key: item for key, item in batch.items() if key != "labels"}, batch["labels"]
    return batch


def inputs_of(batch: Any) -> Any:
    """The inputs of a batch that may come without labels."""
    batch = _as_pair(batch)
    if not isinstance(batch, (list, tuple)):
        return batch
    if len(batch) not in (1, 2):
        raise TypeError(
            f"loader must yield inputs, (inputs,) or (inputs, labels), got a "
            f"{type(batch).__name__} of {len(batch)}. Nest several inputs, as in ((a, b, c),)."
        )
    return batch[0]


def labelled_batches(name: str, loader: Iterable[Any], ignore_index: int) -> Iterator[Batch]:
    for batch in map(_as_pair, loader):
        if not (isinstance(batch, (list, tuple)) and len(batch) == 2):
            size = f" of {len(batch)}" if isinstance(batch, (list, tuple)) else ""
            raise TypeError(
                f"{name} must yield (inputs, labels) pairs or dicts with the key 'labels', got a "
                f"{type(batch).__name__}{size}"
            )
        inputs, labels = batch
        if not isinstance(labels, Tensor):
            raise TypeError(f"{name} must yield labels as tensors, got {type(labels).__name__}")
        yield Batch(inputs, labels, int((labels.long() != ignore_index).sum()))


def check_rows(name: str, rows: float) -> None:
    if not rows:
        raise ValueError(f"{name} must yield labelled rows in every epoch, got none")


def length(loader: Any) -> int:
    """The number of batches, or 0 if the loader does not say."""
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return 0


def _parts(loader: Any) -> list[Any]:
    """The loader, and each sampler and data set under it once."""
    parts = [loader]
    for part in parts:
        for name in ("sampler", "batch_sampler", "dataset"):
            inner = getattr(part, name, None)
            if inner is not None and not any(inner is known for known in parts):
                parts.append(inner)
    return parts


def set_epoch(loader: Any, epoch: int) -> None:
    for part in _parts(loader):
        if callable(getattr(part, "set_epoch", None)):
            part.set_epoch(epoch)


def own_generators(loader: Any) -> list[torch.Generator]:
    found = (getattr(part, "generator", None) for part in _parts(loader))
    return [generator for generator in found if isinstance(generator, torch.Generator)]


def restart_workers(loader: Any) -> None:
    """Restarts persistent workers, whose random states cannot be saved, with seeds from ours."""
    if isinstance(loader, DataLoader) and loader.persistent_workers:
        loader._iterator = None


def without_padding(loader: Any, batches: Iterable[Batch], ignore_index: int) -> Iterator[Batch]:
    """Ignores the repeated row with which a DistributedSampler makes a short shard even."""
    sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    padded = (
        type(sampler) is DistributedSampler
        and getattr(loader, "in_order", True)
        and sampler.rank + (len(sampler) - 1) * sampler.num_replicas >= length(sampler.dataset)
    )
    seen = 0
    for batch in batches:
        seen += len(batch.labels) if padded else 0
        if padded and seen == len(sampler):
            labels = batch.labels.to(torch.promote_types(batch.labels.dtype, torch.long), copy=True)
            labels[-1] = ignore_index
            batch = Batch(batch.inputs, labels, int((labels != ignore_index).sum()))
        yield batch
