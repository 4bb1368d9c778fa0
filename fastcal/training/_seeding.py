"""Seeds torch for a while and leaves no trace in its generators."""

import contextlib
import threading
from collections.abc import Iterator

import torch

# The generators belong to the process, so threads take turns with them.
_TURN = threading.RLock()
# These keep one seed's later runs and other ranks away from its neighbours' first.
_RUN_STRIDE, _RANK_STRIDE = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03


def default_generators(device: torch.device) -> list[torch.Generator]:
    """Returns the CPU's generator, and the device's if that is another."""
    generators = [torch.default_generator]
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device)
        module.init()
        index = module.current_device() if device.index is None else device.index
        generators.append(module.default_generators[index])
    elif device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    return generators


@contextlib.contextmanager
def seeded(seed: int | None, device: torch.device, run: int = 0, rank: int = 0) -> Iterator[None]:
    """Seeds torch within the block, and restores its generators afterwards.

    Without a seed, one is drawn from the current state, so ``torch.manual_seed`` still holds. Each
    ``run`` and ``rank`` of a seed gets its own numbers.
    """
    generators = default_generators(device)
    with _TURN:
        states = [generator.get_state() for generator in generators]
        try:
            if seed is None:
                seed = int(torch.randint(2**62, (), device="cpu"))
            for generator in generators:
                generator.manual_seed((seed + run * _RUN_STRIDE + rank * _RANK_STRIDE) % 2**64)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
