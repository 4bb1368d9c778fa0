"""Finding a classifier within its wrappers, and what a fit needs to know of its submodules."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastcal.nn import Classifier
from fastcal.training._ranks import Ranks


def _is_sharded(model: nn.Module) -> bool:
    """Whether FSDP has marked a module, or a parameter is a DTensor."""
    is_marked = any(getattr(m, "_is_fsdp_managed_module", False) for m in model.modules())
    return is_marked or any(hasattr(parameter, "placements") for parameter in model.parameters())


def unwrap(model: Any) -> tuple[Classifier, DistributedDataParallel | None]:
    """Looks through ``torch.compile`` and DistributedDataParallel, in either order."""
    if isinstance(model, nn.Module) and _is_sharded(model):
        raise TypeError(
            "model must hold whole weights on every rank, got one that is sharded by FSDP or "
            "tensor parallelism. Pass it unsharded, or train it in a loop of your own."
        )
    parallel = None
    inner = getattr(model, "_orig_mod", model)
    if isinstance(inner, DistributedDataParallel):
        parallel, inner = inner, getattr(inner.module, "_orig_mod", inner.module)
    if not isinstance(inner, Classifier):
        raise TypeError(f"model must be a fastcal.nn.Classifier, got {type(inner).__name__}")
    return inner, parallel


@contextlib.contextmanager
def synchronised(model: nn.Module, ranks: Ranks) -> Iterator[nn.Module]:
    """The model, as a module whose backward pass averages gradients over the ranks."""
    if ranks.size == 1 or unwrap(model)[1] is not None:
        yield model
        return
    # Looking for unused parameters also fixes the buckets, and so the order of a resumed sum.
    parallel = DistributedDataParallel(
        model, process_group=ranks.group, find_unused_parameters=True
    )
    try:
        yield parallel
    finally:
        parallel._remove_autograd_hooks()  # They would otherwise stay until garbage is collected.


def saved_buffers(model: nn.Module) -> Iterator[Tensor]:
    """Yields the saved buffers, such as running statistics. Caches may differ between ranks."""
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set:
                yield buffer


def frozen_in_eval_mode(model: nn.Module) -> list[str]:
    """Names of the modules in evaluation mode that are, or lie in, one with only frozen weights.

    The mode alone does not show a wish: pretrained and fitted models come in evaluation mode.
    """
    frozen: set[nn.Module] = set()
    for module in model.modules():
        if module not in frozen and {p.requires_grad for p in module.parameters()} == {False}:
            frozen.update(module.modules())
    return [name for name, m in model.named_modules() if m in frozen and not m.training]
