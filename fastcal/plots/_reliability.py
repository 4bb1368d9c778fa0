"""The reliability diagram."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcal import metrics
from fastcal._core import (
    IGNORE_INDEX,
    Array,
    Classes,
    Data,
    check_choice,
    check_confidence,
    check_flag,
    check_number,
)
from fastcal.metrics import Options, check_bins, crowded_end, rare_bins, width_bins, width_edges
from fastcal.plots._canvas import axes, diagonal, legend, load, plain
from fastcal.plots._series import Selection, select
from fastcal.plots._smoothing import smooth_curve, suited_bandwidth
from fastcal.plots._view import View, earlier_view

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection
    from matplotlib.lines import Line2D

_STYLES = ("-", "--", "-.", ":")
_BOTTOM, _TOP, _COUNTS_TOP = -0.28, 1.02, -0.06  # The histogram takes the strip under 0.


class ReliabilityCurve(NamedTuple):
    """One curve of a :class:`ReliabilityDiagram`.

    Attributes:
        forecast, frequency: Its points.
        low, high: The ends of each frequency's interval.
        counts: Its rows in each of the histogram's bins.
        line, interval: Its artists. The second is None if no intervals were drawn.
    """

    forecast: Array
    frequency: Array
    low: Array
    high: Array
    counts: Array
    line: "Line2D"
    interval: "Collection | None"


class ReliabilityDiagram(NamedTuple):
    """What :func:`reliability_diagram` drew.

    Attributes:
        ax, histogram_ax: The axes of the curves, and those of the histogram or None.
        curves: A :class:`ReliabilityCurve` for each model, class or group, or for each pair of a
            model and one of the others. A lone curve has the key None.
    """

    ax: "Axes"
    histogram_ax: "Axes | None"
    curves: dict[Any, ReliabilityCurve]


def _histogram_axes(ax: "Axes") -> Any:
    return next((child for child in ax.child_axes if child.get_label() == "histogram"), None)


def _add_histogram_axes(ax: "Axes") -> "Axes":
    """Adds the histogram's axes inside the box of ``ax``, so that they fit any layout."""
    height = (_COUNTS_TOP - _BOTTOM) / (_TOP - _BOTTOM)
    strip = ax.inset_axes((0, 0, 1, height), sharex=ax, label="histogram", yscale="log")
    strip.tick_params(bottom=False, labelbottom=False, labelsize="x-small")
    strip.yaxis.set_major_locator(load("ticker").LogLocator(numticks=4))
    strip.minorticks_off()
    strip.set_ylabel("Rows", fontsize="small")
    return strip


def _frame(ax: "Axes", selection: Selection, view: View, has_histogram: bool) -> None:
    across, up = "Forecast probability", "Observed frequency"
    if selection.level == "top_label":
        across, up = "Confidence", "Accuracy"
    elif selection.level == "positive":
        across = f"Probability of class {plain(selection.positive_class)}"
    bottom = _BOTTOM if has_histogram else -0.02
    ax.set_xlabel(across, usetex=False, parse_math=True)
    ax.set_ylabel(up, y=(0.5 - bottom) / (_TOP - bottom))
    diagonal(ax)
    view.show(ax, [-0.02, 1.02], [bottom, _TOP])


def _table(
    rows: Any, bins: int, binning: str | None, end: int | None, confidence: float
) -> metrics.ReliabilityBins:
    if binning is None and end is not None:
        bins, binning = rare_bins(next(rows.pairs("positive")), bins), "mass"
    # The metric would refuse a single cluster.
    rows = rows.replace(clusters=None) if rows.units == 1 else rows
    return metrics.reliability_bins(
        rows, rows.labels, bins=bins, binning=binning or "width", confidence=confidence
    )


def _view(
    level: str, ends: list[int | None], tables: list[metrics.ReliabilityBins], earlier: View | None
) -> View:
    """Chooses the corner that rare events crowd into, large enough for every point of a curve."""
    found = set(ends) - {None} if level == "positive" else set(ends)
    end = earlier.end if earlier else found.pop() if len(found) == 1 else None
    if end is None:
        return View()
    largest = max(
        float(np.abs(np.asarray(x) - end).max()) for t in tables for x in (t.forecast, t.frequency)
    )
    return View(end, max(largest, earlier.largest if earlier else 0))


def _error(rows: Any, smooth: bool, bins: int, binning: str | None) -> str:
    if smooth:
        name, error = "smooth ECE", metrics.smooth_ece(rows, rows.labels)
    else:
        name, error = "ECE", metrics.ece(rows, rows.labels, bins=bins, binning=binning or "width")
    return f"{name} {error:#.2g}" if 1e-12 < error < 0.00995 else f"{name} {error:.3f}"


def _draw(
    ax: "Axes", points: tuple[Array, ...], view: View, smooth: bool, intervals: bool, **style: Any
) -> tuple["Line2D", "Collection | None"]:
    forecast, frequency, low, high = points
    is_band = smooth and np.ptp(view.places(forecast)) > 0.005  # A constant forecast is one point.
    (line,) = ax.plot(forecast, frequency, marker="" if is_band else "o", markersize=4, **style)
    if not intervals:
        return line, None
    if is_band:
        return line, ax.fill_between(forecast, low, high, color=line.get_color(), alpha=0.18, lw=0)
    shown = slice(1) if smooth else slice(None)
    bars = forecast[shown], low[shown], high[shown]
    return line, ax.vlines(*bars, color=line.get_color(), alpha=0.45, lw=1.2)


def _draw_counts(strip: "Axes", counts: Array, view: View, line: "Line2D", opacity: float) -> None:
    strip.stairs(
        np.maximum(counts, 0.1),  # An empty bin lies under the log axis.
        view.shares(width_edges(len(counts))),
        baseline=0.1,
        fill=True,
        facecolor=load("colors").to_rgba(line.get_color(), opacity),
        edgecolor=line.get_color(),
        linestyle=line.get_linestyle(),
        linewidth=1,
    )
    strip.set_ylim(0.5, 2.5 * strip.dataLim.y1)


def _legend(ax: "Axes", view: View, title: str | None) -> None:
    """Puts the legend in the corner far from the curves. matplotlib's best may be the histogram."""
    gaps = np.concatenate([np.diff(np.asarray(line.get_xydata())).ravel() for line in ax.lines])
    corner = "upper left" if np.nanmax(gaps) <= -np.nanmin(gaps) else "lower right"
    square = load("transforms").Bbox(view.shares(np.array([[-0.02, -0.02], [1.02, _TOP]])))
    legend(ax, loc=corner, bbox_to_anchor=square, bbox_transform=ax.transData, title=title)


def reliability_diagram(
    probs: Data | Mapping[Any, Data],
    labels: Data,
    *,
    ax: "Axes | None" = None,
    level: str | None = None,
    groups: Data | None = None,
    only: Sequence[Any] | None = None,
    smooth: bool = False,
    bandwidth: float | None = None,
    bins: int = 15,
    binning: str | None = None,
    confidence: float | None = 0.95,
    histogram: bool = True,
    from_logits: bool | Mapping[Any, bool] = False,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
    class_dim: int | None = None,
    classes: Classes | None = None,
    ignore_index: int = IGNORE_INDEX,
) -> ReliabilityDiagram:
    """How often a forecast came true, against the forecast. A calibrated model is on the diagonal.

    Args:
        probs: Scores, as the metrics take them; or a mapping from names to several models' scores.
        labels: As the metrics take them.
        ax: The axes to draw in; by default a new figure's. A second call adds to the diagram.
        level: As in :func:`fastcal.metrics.ece`. ``"marginal"`` draws a curve for each class.
        groups: A name for each row, to draw a curve for each group.
        only: The classes or groups to draw. By default all of up to ten, and otherwise the five
            whose ECE is furthest above its noise floor in the first model.
        smooth: Slides a Gaussian window over the forecasts, in place of bins.
        bandwidth: That window's standard deviation. By default it goes from 0.15 to 0.02 as a
            curve's uncertain rows grow in number, as a share of the axis.
        bins: Of the curves and of the histogram, whose own are always equally wide as drawn.
        binning: ``"width"`` or ``"mass"``. By default it is width, but a rare event gets as many
            bins by mass as its events can fill, on axes of square roots that fit its curve.
        confidence: Of the interval at each point, or None for no intervals.
        histogram: Whether to count the rows, on a log scale under the curves.
        from_logits: One flag for all models, or a mapping with those that differ from False.
        sample_weight, counts, clusters, class_dim, ignore_index: As in the metrics.
        classes: The label of each column; or for labels 0 to C - 1, a mapping to the names to show,
            such as a model's ``id2label``.

    Returns:
        A :class:`ReliabilityDiagram`.

    Example:
        >>> diagram = fastcal.plots.reliability_diagram([0.9] * 4, [1, 1, 1, 0])
        >>> diagram.curves[None].frequency
        array([0.75])
    """
    check_flag("smooth", smooth)
    check_flag("histogram", histogram)
    check_bins(bins)
    if binning is not None:
        check_choice("binning", binning, ("width", "mass"))
    if bandwidth is not None:
        check_number("bandwidth", bandwidth, 0, strict=True)
        if not smooth:
            raise ValueError("bandwidth needs smooth=True, got smooth=False")
    coverage = 0.95 if confidence is None else check_confidence(confidence)
    options = Options(
        sample_weight=sample_weight,
        counts=counts,
        clusters=clusters,
        class_dim=class_dim,
        classes=classes,
        ignore_index=ignore_index,
    )
    selection = select(probs, labels, level, groups, only, bins, from_logits, options)
    every = [next(series.rows.pairs("positive")) for series in selection.series]
    may_crowd = selection.level != "top_label" and binning != "width"
    ends = [crowded_end(pairs) if may_crowd else None for pairs in every]
    tables = [
        _table(rows, bins, binning, end, coverage)
        for (_, rows), end in zip(selection.series, ends, strict=True)
    ]

    ax = axes(ax, (4.8, 5.6))
    strip = _histogram_axes(ax) or (_add_histogram_axes(ax) if histogram else None)
    view = _view(selection.level, ends, tables, earlier_view(ax))
    _frame(ax, selection, view, strip is not None)
    curves, colours = {}, dict[Any, Any]()
    models = list(dict.fromkeys(series.names[:-1] for series in selection.series))
    for (names, rows), pairs, table in zip(selection.series, every, tables, strict=True):
        points = tuple(map(np.asarray, (table.forecast, table.frequency, table.low, table.high)))
        if smooth:
            along = View() if bandwidth else view
            points = smooth_curve(pairs, along, bandwidth or suited_bandwidth(pairs), coverage)
        if rows.clusters is not None and rows.units == 1:  # One cluster shows none of its noise.
            points = *points[:2], np.zeros_like(points[0]), np.ones_like(points[0])
        error = _error(rows, smooth, bins, binning)
        # A class or group keeps its colour from model to model, and a model its dashes.
        style = {"ls": _STYLES[models.index(names[:-1]) % 4], "color": colours.get(names[-1:])}
        label = f"{', '.join(map(plain, names))} ({error})" if names else error
        line, interval = _draw(
            ax, points, view, smooth, confidence is not None, label=label, **style
        )
        colours[names[-1:]] = line.get_color()
        places = width_bins(view.places(pairs.forecasts.numpy()).clip(0, 1), bins)
        totals = np.bincount(places, rows.counts, bins).astype(np.int64)
        if histogram and strip is not None:
            _draw_counts(strip, totals, view, line, 0.25 / len(selection.series))
        key = names if len(names) > 1 else next(iter(names), None)
        forecast, frequency, low, high = points
        curves[key] = ReliabilityCurve(forecast, frequency, low, high, totals, line, interval)
    _legend(ax, view, selection.remark)
    return ReliabilityDiagram(ax, strip, curves)
