"""Exact optimal transport from many weighted rows to a few cells of equal mass."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcal import reference
from fastcal.ops._fused import kernels_for, runs_on_twin
from fastcal.reference import Plan


def transport(
    costs: Tensor,
    weights: NDArray[Any],
    guess: NDArray[Any] | None = None,
    max_steps: int | None = None,
) -> Plan:
    """The cheapest plan for ``costs`` [N, k] on the CPU and ``weights`` [N] above 0.

    A ``guess`` of the duals saves time. After ``max_steps``, by default far more than any problem
    is known to take, it raises rather than give a partial plan.
    """
    rows, cells = costs.shape
    duals = np.zeros(cells) if guess is None else np.array(guess, np.float64)
    if weights.shape != (rows,) or duals.shape != (cells,) or not 0 < rows * cells < 2**31:
        raise ValueError(
            "costs, weights and guess must be [N, k], [N] and [k], with 0 < N k < 2^31, got "
            f"{tuple(costs.shape)}, {weights.shape} and {duals.shape}"
        )
    max_steps = 10_000 * (rows + cells) if max_steps is None else max_steps
    costs, weights = costs.double().contiguous(), np.ascontiguousarray(weights, np.float64)
    if runs_on_twin(costs):
        return reference.transport(costs, weights, max_steps)

    blocks = []

    def allocate(size: int) -> Tensor:
        blocks.append(np.empty((2, size // 16)))
        return torch.from_numpy(blocks[-1])

    starts = np.empty(rows + 1, np.int64)
    kernels, (threads, device, stream, _, *rest) = kernels_for(costs)
    inputs = rows, cells, costs.data_ptr(), weights.ctypes.data, max_steps
    context = threads, device, stream, allocate, *rest
    kernels.transport(context, *inputs, duals.ctypes.data, starts.ctypes.data)
    return Plan(blocks[0][0], blocks[0][1].view(np.int64), starts, duals)
