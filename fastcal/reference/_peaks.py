"""The twin of the pass that finds each row's peak."""

from torch import Tensor


def row_peaks(scores: Tensor, with_sums: bool) -> tuple[Tensor, Tensor, Tensor]:
    peaks, places = scores.double().max(1)
    sums = (scores - peaks[:, None]).exp().sum(1) if with_sums else peaks.new_empty(0)
    return peaks, places, sums
