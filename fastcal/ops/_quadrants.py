"""Sums over the four groups that each pair of yes-or-no features makes."""

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import LateProgress
from fastcal.ops._fused import kernels_for, runs_on_twin


def quadrant_sums(above: Tensor, residuals: Tensor, weights: Tensor, bin_sizes: Tensor) -> Tensor:
    """Gaps and sizes, [2, D, D, 2, 2], by features j < k and by whether each of them is above.

    A gap is the sum over bins of |the sum of residuals|, and a size the sum of weights. The rows
    of ``above``, which is [N, D] booleans, are in order of their bins.
    """
    # The twin is a few matrix products, which suit a GPU.
    if not residuals.is_cpu or runs_on_twin(residuals):
        return reference.quadrant_sums(above, residuals, weights, bin_sizes)
    features = above.shape[1]
    sums = residuals.new_zeros(2, features, features, 2, 2, dtype=torch.float64)
    arrays = above.bool(), residuals.double(), weights.double(), bin_sizes.cumsum(0), *sums
    alive = [array.contiguous() for array in arrays]
    with LateProgress("feature groups") as progress:
        kernels, context = kernels_for(residuals, progress)
        kernels.quadrant_sums(context, features, len(bin_sizes), *(x.data_ptr() for x in alive))
    return sums
