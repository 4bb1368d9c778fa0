"""The median heuristic for a kernel's bandwidth."""

from collections.abc import Sequence

from torch import Tensor

from fastcal import reference
from fastcal._core import check_floats, computable
from fastcal.ops._fused import FusedOp
from fastcal.ops._kernel_sums import native_medians


def _allocate(inputs: Sequence[Tensor]) -> tuple[Tensor, None]:
    return inputs[0].new_empty(()), None


def _forward(inputs: Sequence[Tensor]) -> tuple[Tensor, None]:
    return native_medians(inputs[0][None], "euclidean").reshape(()).to(inputs[0].dtype), None


median_op = FusedOp(
    "median_distance",
    "",
    signature=lambda inputs: [([inputs[0].shape[:2]], inputs[0].dtype)],
    allocate=_allocate,
    forward=_forward,
    twin=lambda inputs: reference.median_bandwidth(inputs[0]),
    family="pairs",
)


def median_bandwidth(points: Tensor) -> Tensor:
    """Return the lower median of the nonzero Euclidean distances between pairs of points.

    It is exact, not sampled, and takes memory in proportion to the points. Points with one
    coordinate take O(N log N) time.

    Args:
        points: [N, D] or [N].

    Returns:
        A scalar on the points' device, without gradient: 1 if no two points differ, and NaN if a
        coordinate is not finite.

    Example:
        >>> fastcal.median_bandwidth(torch.tensor([0.0, 0.0, 1.0, 4.0]))
        tensor(3.)
    """
    check_floats("points", points)
    if points.ndim not in (1, 2) or (points.ndim == 2 and points.shape[1] == 0):
        raise ValueError(f"points must have shape [N, D] or [N], got {tuple(points.shape)}")
    points = points.detach()
    return median_op(computable(points[:, None] if points.ndim == 1 else points))
