"""The options that all kernel sums share, and the limit on their work."""

import math

from torch import Tensor

from fastcal._core import check_floats, check_number
from fastcal.ops._fused import is_readable

# These follow the order of csrc/pair_problems.h.
LEVELS = ("canonical", "top_label", "marginal")
KERNELS = ("rbf", "laplacian", "manhattan_laplacian")
DISTANCES = ("euclidean", "manhattan")
LOSS_KERNELS = KERNELS[:2]  # Only these have a gradient.

MAX_WORK = 1e12  # So many pairs times columns take a few minutes on two cores.


def check_bandwidth(bandwidth: str | float | Tensor) -> None:
    if isinstance(bandwidth, str):
        if bandwidth != "median":
            raise ValueError(f"bandwidth must be 'median' or a number above 0, got {bandwidth!r}")
    elif isinstance(bandwidth, Tensor):
        check_floats("bandwidth", bandwidth)
        if bandwidth.numel() != 1:
            raise ValueError(f"bandwidth must be one number, got shape {tuple(bandwidth.shape)}")
        # NaN is what median_bandwidth makes of NaN rows, and those give a NaN loss.
        if is_readable(bandwidth) and not bandwidth.isnan():
            check_number("bandwidth", bandwidth.item(), 0, strict=True)
    else:
        check_number("bandwidth", bandwidth, 0, strict=True)


def work_limit(max_work: float | None) -> float:
    if max_work is None or max_work == math.inf:
        return math.inf
    return check_number("max_work", max_work, 0)


def check_work(work: float, limit: float, remedy: str) -> None:
    if work > limit:
        raise ValueError(
            f"this kernel sum is {work:.2g} units of work (pairs times columns), past the limit of "
            f"{limit:.2g}. {remedy}, or pass max_work=None to lift the limit."
        )
