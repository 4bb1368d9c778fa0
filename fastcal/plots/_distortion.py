"""What a loss makes of a true probability."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from fastcal._core import Array, check_flag, plain_torch
from fastcal.losses import BrierLoss, Local, Loss
from fastcal.plots._canvas import axes, diagonal, legend, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_POINTS = 200  # It is even, since at exactly 1/2 a loss such as MAE has no one minimiser.
_REACH, _TRIALS, _ZOOMS = 30.0, 121, 5  # These set the search over logits.


class DistortionCurve(NamedTuple):
    """What :func:`distortion_curve` drew.

    Attributes:
        ax, lines: The axes, and the curves in them.
        true: The true probabilities.
        learnt: The forecast that minimises the expected loss at each.
        corrected: That forecast after Psi, or None if it was not drawn.
    """

    ax: "Axes"
    true: Array
    learnt: Array
    corrected: Array | None
    lines: list["Line2D"]


def _two_logits(margins: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(margins), margins], -1)


def _best_margins(loss: Loss, true: Tensor) -> Tensor:
    """Finds the logit of least expected loss on ever finer grids, since it need not be convex."""
    best, reach = torch.zeros_like(true), _REACH
    for _ in range(_ZOOMS):
        margins = best[:, None] + torch.linspace(-reach, reach, _TRIALS).to(true)
        logits, counted = _two_logits(margins), torch.ones_like(margins, dtype=torch.bool)
        if_one, if_zero = (loss._per_row(logits, counted.long() * y, counted) for y in (1, 0))
        risks = true[:, None] * if_one + (1 - true[:, None]) * if_zero
        best = margins.gather(1, risks.nan_to_num(torch.inf).argmin(1, keepdim=True))[:, 0]
        reach *= 2 / (_TRIALS - 1)
    return best


def _name(loss: Loss) -> str:
    settings = loss._settings()
    shown = [f"{key}={settings[key]:g}" for key in ("gamma", "terms") if key in settings]
    return f"{type(loss).__name__}({', '.join(shown)})" if shown else type(loss).__name__


def distortion_curve(
    loss: Loss, *, ax: "Axes | None" = None, psi: bool = True, label: str | None = None
) -> DistortionCurve:
    """The forecast of two classes that minimises the expected loss, against the true probability.

    A proper loss is on the diagonal, and Psi puts a calm one back on it. After Bao and
    Charoenphakdee, "Calm Composite Losses".

    Args:
        loss: A local loss of :mod:`fastcal.losses`, or ``BrierLoss``. What the others learn is not
            the minimiser of a continuous function of one row's probabilities.
        ax: The axes to draw in; by default a new figure's. A second call adds another loss.
        psi: Whether to draw the forecast after Psi too, if the loss has one.
        label: Its name in the legend.

    Returns:
        A :class:`DistortionCurve`.

    Example:
        >>> curve = fastcal.plots.distortion_curve(fastcal.losses.FocalLoss())
        >>> bool(abs(curve.corrected - curve.true).max() < 1e-3)
        True
    """
    check_flag("psi", psi)
    if not isinstance(loss, (Local, BrierLoss)):
        raise TypeError(
            "loss must be a local loss such as fastcal.losses.FocalLoss(), or BrierLoss(), got "
            f"{loss!r}"
        )
    with plain_torch():
        true = torch.linspace(1e-4, 1 - 1e-4, _POINTS, dtype=torch.float64)
        margins, corrected = _best_margins(loss, true), None
        if psi and isinstance(loss, Local):
            # Unlike `psi`, this does not warn of a loss that is not calm, which the legend says.
            corrected = loss._log_psi(_two_logits(margins).log_softmax(1))[:, 1].exp().numpy()

    ax, name = axes(ax, (4.8, 4.8)), plain(_name(loss) if label is None else label)
    diagonal(ax)
    learnt = margins.sigmoid().numpy()
    lines = ax.plot(true.numpy(), learnt, label=name)
    if corrected is not None:
        name += " with \u03a8" if loss.is_calm else " with \u03a8 (not calm)"
        lines += ax.plot(true.numpy(), corrected, "--", color=lines[0].get_color(), label=name)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.set(xlabel="True probability", ylabel="Forecast of least expected loss")
    legend(ax)
    return DistortionCurve(ax, true.numpy(), learnt, corrected, lines)
