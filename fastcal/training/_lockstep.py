"""Keeps the ranks in step, whatever the number and size of their batches.

A forward or backward pass may send messages (gradients, buffers, a global batch), so every rank
runs one at each step. A rank without rows runs a stand-in, and its gradient is dropped.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch

from fastcal.nn import Classifier
from fastcal.ops import class_indices
from fastcal.training._loaders import Batch, to_device
from fastcal.training._modules import saved_buffers
from fastcal.training._ranks import Ranks


class Step(NamedTuple):
    number: int  # It counts from 1.
    batch: Batch
    all_rows: int  # It counts the rows of all ranks.


def steps(batches: Iterator[Batch], model: Classifier, ranks: Ranks) -> Iterator[Step]:
    """Each step at which some rank has a row to count."""
    if ranks.size == 1:
        yield from (Step(n, batch, batch.rows) for n, batch in enumerate(batches, 1) if batch.rows)
        return
    ignore_index, latest = model.objective.ignore_index, None
    for number in itertools.count(1):
        batch, error = None, None
        try:
            batch = next(batches, None)
            if batch is not None:  # In the forward pass, a bad label would stop this rank alone.
                labels, classes = batch.labels, model.head.num_classes
                class_indices(labels, "inputs", labels[..., None], classes, ignore_index)
                latest = batch if labels.numel() else latest
        except Exception as caught:
            error = caught
        own_rows = batch.rows if batch else 0
        failed, reading, rows, lacking = ranks.sum(
            [error is not None, batch is not None, own_rows, latest is None]
        )
        if failed:
            ranks.raise_any(error)
        if not reading:
            return
        if not rows:
            continue
        if lacking:
            offers = ranks.gather(to_device(latest, torch.device("cpu")))
            latest = latest or next(offer for offer in offers if offer)
        assert latest is not None
        if own_rows:
            yield Step(number, latest, int(rows))
        else:
            ignored = torch.full_like(latest.labels, ignore_index, dtype=torch.long)
            yield Step(number, Batch(latest.inputs, ignored, 0), int(rows))


@contextlib.contextmanager
def standing_in(model: Classifier) -> Iterator[None]:
    """Passes in this block add nothing to the gradient or to running statistics."""
    buffers = [(buffer, buffer.clone()) for buffer in saved_buffers(model)]
    # A weight of 0 would not do: the mean loss of no rows is NaN.
    hooks = [p.register_hook(_zeroed) for p in model.parameters() if p.requires_grad]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        with torch.no_grad():
            for buffer, before in buffers:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)


def _zeroed(gradient: torch.Tensor | None) -> torch.Tensor | None:
    return None if gradient is None else torch.zeros_like(gradient)
