"""One pass over scores for a Newton step on their temperature."""

import torch
from torch import Tensor

from fastcal import reference
from fastcal.ops._fused import kernels_for, runs_on_twin


def tempered_moments(
    scores: Tensor, labels: Tensor, weights: Tensor, inverse_temperature: float, from_logits: bool
) -> Tensor:
    """Three weighted sums over rows, of the gaps between each logit and the largest in its row.

    They are the mean and the variance of the tempered gaps under their softmax, and the label's
    own gap, not tempered. Rows are checked and on the CPU, with int64 labels and float64 weights.
    """
    if runs_on_twin(scores):
        return reference.tempered_moments(scores, labels, weights, inverse_temperature, from_logits)
    moments = weights.new_empty(3)
    alive = [array.contiguous() for array in (scores, labels, weights, moments)]
    kernels, context = kernels_for(scores)
    layout = scores.dtype == torch.float64, from_logits, *scores.shape
    kernels.tempered_moments(context, *layout, inverse_temperature, *(x.data_ptr() for x in alive))
    return moments
