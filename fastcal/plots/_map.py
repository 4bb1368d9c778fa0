"""What a calibrator of three classes does to the simplex."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastcal._core import (
    Array,
    Classes,
    Data,
    as_floats,
    check_flag,
    check_integer,
    display_names,
    read_names,
    read_scores,
)
from fastcal.calibrators import CalibratedClassifier, Calibrator
from fastcal.metrics import check_scores
from fastcal.plots._canvas import axes, places, plain, plain_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.quiver import Quiver
    from matplotlib.tri import TriContourSet

_HEIGHT = math.sqrt(3) / 2
_CORNERS = np.array([[0, 0], [1, 0], [0.5, _HEIGHT]])
_PANEL = np.array([1.2, 1.2])  # This is the size of a triangle with its labels.
_NAME_SPOTS = (
    (0, -0.025, "left", "top"),
    (1, -0.025, "right", "top"),
    (0.5, _HEIGHT + 0.015, "center", "bottom"),
)
_ARROWS: dict[str, Any] = {"color": "C0", "units": "xy", "width": 0.004, "headwidth": 6}
_ARROWS |= {"headlength": 8, "headaxislength": 7, "angles": "xy", "scale_units": "xy", "scale": 1}
_FINE_STEPS, _MOST_STEPS = 120, 100
_MARGIN = 1e-3  # Points stay off the edges, where a logit would be infinite.


class CalibrationMap(NamedTuple):
    """What :func:`calibration_map` drew.

    Attributes:
        ax: The axes.
        probs, calibrated: Where the arrows start and end, as probabilities [N, 3].
        arrows: Their artist, or None.
        contours: The artist of each class's contours.
    """

    ax: "Axes"
    probs: Array
    calibrated: Array
    arrows: "Quiver | None"
    contours: dict[Any, "TriContourSet"]


def _lattice(steps: int) -> Array:
    first, ends = np.triu_indices(steps + 1)
    return np.stack([first, ends - first, steps - ends], 1) / steps


def _inside(probs: Array, margin: float) -> Array:
    return probs * (1 - 3 * margin) + margin


def _as_function(calibrator: Any) -> tuple[Callable[[Array], Data], list[Any]]:
    """Returns a function from probabilities to calibrated ones, and the names of the classes."""
    if isinstance(calibrator, CalibratedClassifier):
        check_is_fitted(calibrator)
        return _as_function(calibrator.calibrator_)[0], calibrator.classes_.tolist()
    if isinstance(calibrator, Calibrator):
        check_is_fitted(calibrator)
        if not calibrator._takes_scores:
            raise TypeError(
                f"calibrator must map scores, but {type(calibrator).__name__} reads features"
            )
        calibrator = copy.copy(calibrator)
        calibrator._class_dim_ = None  # The points are rows, whatever the axis of the fit.
    function = getattr(calibrator, "predict_proba", calibrator)
    if not callable(function):
        raise TypeError(
            f"calibrator must have predict_proba or be a function, got {type(calibrator).__name__}"
        )
    names = np.asarray(getattr(calibrator, "classes_", range(3)), object).tolist()
    if len(names) != 3:
        raise ValueError(f"calibrator must be for 3 classes, got {len(names)}")
    if getattr(calibrator, "_from_logits_", False):
        return lambda probs: function(np.log(probs)), names
    return function, names


def _apply(function: Callable[[Array], Data], probs: Array) -> Array:
    calibrated = as_floats("the calibrator's output", function(probs.copy()))
    if calibrated.shape != probs.shape:
        raise ValueError(
            f"the calibrator's output must have shape {probs.shape}, got {calibrated.shape}"
        )
    check_scores(read_scores("probs", calibrated, False), "the calibrator's output")
    return calibrated


def _origins(ax: "Axes", panels: int) -> Array:
    """Returns the panels' origins, in the number of columns that makes the triangles largest."""
    box = np.array([ax.bbox.width, ax.bbox.height])
    columns = max(
        (count for count in range(1, panels + 1) if panels % count == 0),
        key=lambda count: (box / _PANEL / (count, panels // count)).min(),
    )
    rows, across = np.divmod(np.arange(panels), columns)
    return np.stack([across, -rows], 1) * _PANEL


def _triangle(ax: "Axes", origin: Array, names: list[Any], title: str) -> None:
    ax.plot(*(_CORNERS[[0, 1, 2, 0]] + origin).T, color="0.25", lw=0.8)
    for name, (x, y, across, up) in zip(names, _NAME_SPOTS, strict=True):
        ax.text(x + origin[0], y + origin[1], plain(name, 14), ha=across, va=up, size="small")
    ax.text(origin[0] + 0.5, origin[1] + _HEIGHT + 0.12, title, ha="center", va="bottom")


def calibration_map(
    calibrator: Any,
    *,
    ax: "Axes | None" = None,
    arrows: bool = True,
    contours: bool | Sequence[Any] = True,
    steps: int = 8,
    classes: Classes | None = None,
) -> CalibrationMap:
    """Arrows from forecasts of three classes to their calibrated values, and a contour per output.

    Each gets a triangle of its own within ``ax``. After Bao, "Post-hoc calibration through lens of
    optimal transport and scoring rules".

    Args:
        calibrator: A fitted one, or anything else with ``predict_proba``, or a function. The last
            two get probabilities as an array [N, 3]. One of fastcal's that was fitted on logits
            gets their logs.
        ax: The axes to draw in; by default a new figure's.
        arrows: Whether to draw them. They are to scale.
        contours: Whether to draw them, or the classes to draw them for.
        steps: The number of steps between the arrows along a side.
        classes: The three names, or a mapping from 0, 1 and 2 to them, if not the calibrator's own.

    Returns:
        A :class:`CalibrationMap`.

    Example:
        >>> drawn = fastcal.plots.calibration_map(lambda p: (p + 1) / 4, contours=False)
        >>> drawn.calibrated.shape[1]
        3
    """
    check_flag("arrows", arrows)
    if check_integer("steps", steps, 1) > _MOST_STEPS:
        raise ValueError(f"steps must be at most {_MOST_STEPS}, got {steps}")
    function, names = _as_function(calibrator)
    if isinstance(classes, Mapping):
        names = display_names(classes, 3)
    elif classes is not None:
        names = read_names("classes", classes).tolist()
        if np.shape(names) != (3,) or len(set(names)) != 3:
            raise ValueError(f"classes must be 3 different names, got {names}")
    outputs = (
        [0, 1, 2] * contours if isinstance(contours, bool) else places("contours", contours, names)
    )
    if not arrows and not outputs:
        raise ValueError("there is nothing to draw: arrows and contours are both off")
    probs, fine = _inside(_lattice(steps), 0.25 / (steps + 1)), _lattice(_FINE_STEPS)
    calibrated = _apply(function, probs)
    surface = _apply(function, _inside(fine, _MARGIN)).clip(0, 1) if outputs else fine

    panels = arrows + len(outputs)
    ax = axes(ax, (7.2, 6.6) if panels == 4 else (3.4 * panels + 0.6, 3.4))
    origins, quiver, drawn = _origins(ax, panels), None, {}
    with plain_style():
        if arrows:
            _triangle(ax, origins[0], names, "Forecast to calibrated")
            x, y = (probs @ _CORNERS + origins[0]).T
            quiver = ax.quiver(x, y, *((calibrated - probs) @ _CORNERS).T, **_ARROWS)
            ax.plot(x, y, ".", color="0.4", markersize=2.5)
        for origin, index in zip(origins[int(arrows) :], outputs, strict=True):
            x, y = (fine @ _CORNERS + origin).T
            filled = ax.tricontourf(x, y, surface[:, index], np.linspace(0, 1, 11), cmap="viridis")
            drawn[names[index]] = filled
            _triangle(ax, origin, names, f"Output for {plain(names[index], 20)}")
        if outputs:  # The colour bar stays within the box of ax, like all else.
            right, middle = origins[:, 0].max() + 1.08, origins[:, 1].mean() + _HEIGHT / 2
            bar = ax.inset_axes((right, middle - 0.35, 0.04, 0.7), transform=ax.transData)
            ax.figure.colorbar(filled, cax=bar, ticks=[0, 0.5, 1]).ax.tick_params(labelsize="small")
    ax.set_xlim(-0.05, origins[:, 0].max() + (1.3 if outputs else 1.05))
    ax.set_ylim(origins[:, 1].min() - 0.12, _HEIGHT + 0.24)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return CalibrationMap(ax, probs, calibrated, quiver, drawn)
