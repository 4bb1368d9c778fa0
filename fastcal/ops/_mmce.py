"""The maximum mean calibration error, as a loss built on the SMMD's kernel sum."""

import math
from typing import Any

import torch
from torch import Tensor

from fastcal._core import IGNORE_INDEX, check_flag, check_number
from fastcal.ops._pair_options import MAX_WORK
from fastcal.ops._smmd import checked_loss, loss_rows, smmd_loss
from fastcal.reference import MMCE_FLOOR, top_label_pairs


def mmce_loss(
    probs: Tensor,
    labels: Tensor,
    *,
    weighted: bool = True,
    squared: bool = False,
    bandwidth: float = 0.4,
    class_dim: int | None = None,
    ignore_index: int = IGNORE_INDEX,
    max_work: float | None = MAX_WORK,
) -> Tensor:
    """Return the MMCE penalty, sqrt(M^2 + 1e-10), to be added to the NLL.

    With f the largest probability and o whether it was right, M^2 is the sum over all i and j of
    w_i w_j exp(-|f_i - f_j| / bandwidth), and w = (o - f) / n.

    From Kumar, Sarawagi and Jain, "Trainable Calibration Measures for Neural Networks from Kernel
    Mean Embeddings". It raises where :func:`smmd_loss` does.

    Args:
        probs: Probabilities [..., C].
        labels: Class indices [...].
        weighted: Takes n as the number of right rows for a right row and of wrong rows for a wrong
            one, and M^2 as 0 if either is missing. This form is not 0 for a calibrated model. The
            authors' code divides by those counts twice, so its multipliers do not carry over.
        squared: Returns M^2 itself.
        bandwidth: The width of the Laplacian kernel, above 0.
        class_dim, ignore_index, max_work: As in :func:`smmd_loss`.

    Returns:
        A scalar of at least 0.

    Example:
        >>> fastcal.mmce_loss(torch.tensor([[0.7, 0.3]]), torch.tensor([0]), weighted=False)
        tensor(0.3000)
    """
    check_flag("weighted", weighted)
    check_flag("squared", squared)
    bandwidth = check_number("bandwidth", bandwidth, 0, strict=True)
    rows, labels = loss_rows(probs, labels, class_dim, ignore_index)
    confidence, right, counted, valid = top_label_pairs(rows, labels, ignore_index)
    gaps = right.to(confidence) - confidence
    options: dict[str, Any] = {"kernel": "laplacian", "bandwidth": bandwidth, "max_work": max_work}

    def pair_sum(included: Tensor) -> Tensor:
        outcomes = torch.where(included, right.long(), IGNORE_INDEX)
        mean = smmd_loss(confidence, outcomes, level="marginal", **options)
        count = included.sum()
        return mean * (count * (count - 1) // 2) + (gaps * included).square().sum()

    total = pair_sum(counted)
    if weighted:
        # Weights differ only between the two groups, so three plain sums give the weighted one.
        groups = counted & right, counted & ~right
        sizes = torch.stack([group.sum() for group in groups]).to(total)
        within, shares = torch.stack([pair_sum(group) for group in groups]), 1 / sizes.clamp(min=1)
        square = (within * shares.square()).sum() + (total - within.sum()) * shares.prod()
        square = square * (sizes > 0).all()
    else:
        square = total / counted.sum().clamp(min=1).square()
    square = square.clamp(min=0) * torch.where(valid, 1, math.nan)
    loss = square if squared else (square + MMCE_FLOOR).sqrt()
    loss = loss.to(torch.promote_types(probs.dtype, torch.float32))
    return checked_loss(loss, rows, labels, ignore_index)
