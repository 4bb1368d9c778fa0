"""The processes of a fit, and how they agree. With one process nothing is sent."""

import atexit
import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


def _under_torchrun() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()


def local_device(device: str | torch.device) -> torch.device:
    """Resolves a plain ``"cuda"``, which under torchrun is this process's own GPU."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        index = int(os.environ["LOCAL_RANK"]) if _under_torchrun() else torch.cuda.current_device()
        return torch.device("cuda", index)
    return device


def world(device: torch.device) -> Any:
    """Returns the group of all processes or None. Under torchrun, it starts a missing one."""
    if _under_torchrun() and not dist.is_initialized():
        dist.init_process_group(dist.get_default_backend_for_device(device))
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    return dist.group.WORLD if dist.is_available() and dist.is_initialized() else None


class Ranks:
    """The processes of a fit. Every rank must call the same methods in the same order."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self.group, self.rank, self.size, self._device = group, 0, 1, device
        if group is not None:
            self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
            # NCCL sends objects through the current device, for as long as the group lives.
            if device.type == "cuda":
                torch.cuda.set_device(device)
            if "cpu:" in dist.get_backend_config(group):  # NCCL alone sends only from the GPU.
                self._device = torch.device("cpu")

    def sum(self, values: ArrayLike) -> NDArray[np.float64]:
        array = np.asarray(values, np.float64)
        if self.size == 1:
            return array
        total = torch.tensor(array, device=self._device)
        dist.all_reduce(total, group=self.group)
        return total.cpu().numpy()

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def from_first(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, group=self.group, group_src=0)
        return box[0]

    @torch.no_grad()
    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            shared = tensor.contiguous()
            dist.broadcast(shared, group=self.group, group_src=0)
            if shared is not tensor and not torch.equal(shared, tensor):
                tensor.copy_(shared)

    def raise_any(self, error: Exception | None) -> None:
        """Raises on all ranks if one has an error, so that none is left waiting for it."""
        kind = next((k for k in (ValueError, TypeError, OSError) if isinstance(error, k)), None)
        reports = self.gather(None if error is None else (kind or RuntimeError, str(error)))
        if error is not None:
            raise error
        for rank, report in enumerate(reports):
            if report is not None:
                raise report[0](f"on rank {rank}: {report[1]}")

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raises on every rank if the block fails on any. The block must send nothing."""
        try:
            yield
        except Exception as error:
            self.raise_any(error)
        else:
            self.raise_any(None)
