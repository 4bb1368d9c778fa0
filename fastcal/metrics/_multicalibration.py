"""A test of calibration within the segments that features cut out."""

import dataclasses
import functools
from typing import Any

import numpy as np
from typing_extensions import Unpack

from fastcal._core import (
    Array,
    Data,
    Features,
    LateProgress,
    Pairs,
    Predictions,
    Seed,
    check_devices,
    check_integer,
    check_row_order,
    class_names,
    generator,
    read_features,
    to_host,
)
from fastcal.metrics._calibration_test import FEWEST_TEST_DRAWS, TEST_DRAWS
from fastcal.metrics._copies import read_units
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options
from fastcal.metrics._segment_scores import Residuals, score_segments
from fastcal.metrics._segments import Segments, find_segments

_QUICK_WORK = 1e11  # This many products of rows, segments and draws take some three seconds.
_MOST_SUMS = 10**7  # Each segment and draw takes about 100 bytes.
_LISTED, _CONSIDERED, _MOST_CLASSES = 5, 200, 10


@dataclasses.dataclass(frozen=True)
class Segment:
    """Some rows, and the range of forecasts in which the model is furthest off for them.

    The range was picked for its error, so its gap overstates what new rows would show.

    Attributes:
        name: The rows in words, such as ``"site = b and age > 50"``.
        columns: The features that the name mentions.
        label: The class whose probability is judged, or None for the top label's confidence.
        rows: How many observations the segment has.
        low, high: The ends of the range of forecasts.
        forecast: The mean forecast in that range.
        frequency: How often the event happened there.
        statistic: The net error there, in standard deviations.
        pvalue: It allows for all the segments that were searched.
    """

    name: str
    columns: tuple[str, ...]
    label: Any
    rows: int
    low: float
    high: float
    forecast: float
    frequency: float
    statistic: float
    pvalue: float


@dataclasses.dataclass(frozen=True)
class MulticalibrationTest:
    """The result of :func:`multicalibration_test`.

    Attributes:
        statistic: The largest error of any segment, in standard deviations.
        pvalue: A small one is evidence that some segment is miscalibrated. A large one is not
            evidence that none is.
        segments: Up to five :class:`Segment`, worst first, whether or not they are significant.
            One that mostly overlaps a worse one is left out.
        searched: How many segments were searched.
        method: ``"redraw"`` for labels, or ``"multiplier"`` for random signs.
        draws: How often those were drawn.
    """

    statistic: float
    pvalue: float
    segments: list[Segment]
    searched: int
    method: str
    draws: int


def _judged(rows: Predictions, level: str | None) -> list[int | None]:
    """Return the classes whose probabilities are judged. None stands for the top label."""
    if level is None and rows.classes > 2:
        # The top label alone hardly sees a segment that leans toward one class.
        sizes = to_host(rows.predicted.bincount(rows.counts, rows.classes))
        return [None, *sorted(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES].tolist())]
    level = rows.level(level)
    return [*range(rows.classes)] if level == "marginal" else [1 if level == "positive" else None]


def _pairs(rows: Predictions, index: int | None) -> Pairs:
    if index is None:
        return next(rows.pairs("top_label"))
    return rows.paired(rows.column(index), rows.labels == index)


def _advance(progress: LateProgress, done: int, total: int, share: float) -> None:
    progress((done + share) / total)


def _worst_range(rows: Residuals, mask: Array) -> dict[str, Any]:
    """Describe the rows of a segment between the lowest and the highest point of its sum."""
    inside = mask[rows.order]
    sums = np.append(0, np.add.reduceat(rows.values * inside, rows.edges[:-1]).cumsum())
    start, end = rows.edges[sorted([sums.argmin(), sums.argmax()])]
    places = start + np.flatnonzero(inside[start:end])
    places = places if len(places) else np.flatnonzero(inside)
    weights, forecasts = rows.weights[places], rows.forecasts[places]
    forecast = float(np.average(forecasts, weights=weights))
    return {
        "rows": int(rows.counts @ inside),
        "low": float(forecasts[0]),
        "high": float(forecasts[-1]),
        "forecast": forecast,
        "frequency": float(np.clip(forecast + rows.values[places].sum() / weights.sum(), 0, 1)),
    }


def _worst_apart(segments: Segments, scores: Array, counts: Array) -> list[int]:
    """Return the worst segments, without those that only restate a worse one."""
    listed: dict[int, Array] = {}
    for index in np.argsort(-scores, kind="stable")[:_CONSIDERED].tolist():
        mask = segments.mask(index)
        # Segment 0 holds all rows. It hides no other, and no other hides it.
        rivals = (other for place, other in listed.items() if index and place)
        if all(2 * counts @ (mask & x) <= min(counts @ mask, counts @ x) for x in rivals):
            listed[index] = mask
        if len(listed) == _LISTED:
            break
    return list(listed)


@metric
def multicalibration_test(
    probs: Data,
    labels: Data,
    features: Features,
    *,
    level: str | None = None,
    bins: int = 64,
    max_segments: int = 1000,
    draws: int | None = None,
    random_state: Seed = None,
    **options: Unpack[Options],
) -> MulticalibrationTest:
    """Search intersections of up to three features for the rows where the model is miscalibrated.

    Within a segment, rows are sorted by their forecast p. Its statistic is the range of the running
    sum of w (y - p), over sqrt(sum w^2 p (1 - p)). The whole search is repeated on labels redrawn
    from the forecasts, so the p-value allows for the search at any N. With unequal weights or
    clusters it draws a sign for each observation or cluster instead, which is approximate.

    The rows must not have been used to fit the model or its calibrator.

    Args:
        features: A data frame, a mapping of columns, or an array or tensor [..., D]. Columns may
            hold numbers, booleans, dates, text or categories, and missing values. Give integer
            codes as text or as a pandas category, or they are cut into ranges.
        level: ``"positive"``, ``"top_label"`` or ``"marginal"``, as in :func:`ece`. By default two
            classes are judged by class 1, and more by the top label and by each of the ten that are
            predicted most often. Each of those adds to the time.
        bins: The running sum is read at up to this many forecasts. Ties are never parted.
        max_segments: The search takes single conditions, then pairs, then triples, up to this many.
        draws: By default 999, or as few as 199 for large inputs. The smallest p-value is
            1 / (draws + 1).
        random_state: A seed or a generator for the draws.

    Returns:
        A :class:`MulticalibrationTest`, with the ``pvalue`` and the worst ``segments``.

    Example:
        >>> labels, site = [1, 1, 1, 1, 0, 0, 0, 1, 0, 1] * 20, list("aaaabbccdd") * 20
        >>> test = fastcal.metrics.multicalibration_test([0.5] * 200, labels, {"site": site})
        >>> test.segments[0].name, test.pvalue
        ('site = a', 0.001)
    """
    bins, most = check_integer("bins", bins, 1), check_integer("max_segments", max_segments, 1)
    draws = None if draws is None else check_integer("draws", draws, 1)
    if most * (draws or TEST_DRAWS) > _MOST_SUMS:
        raise ValueError(
            f"max_segments times draws must be at most {_MOST_SUMS:,}, got {most:,} times "
            f"{draws or TEST_DRAWS:,}. Ask for fewer of either."
        )
    random = generator(random_state)
    check_devices(probs=probs, features=features)
    check_row_order(probs=probs, labels=labels, features=features)
    rows = read_units(probs, labels, options)
    judged, kept = _judged(rows, level), rows.kept
    columns = read_features(features, rows.shape)
    if kept is not None:
        columns = [column._replace(values=column.values[kept]) for column in columns]
    counts = np.ones(len(rows)) if rows.counts is None else to_host(rows.counts)
    segments = find_segments(columns, counts, most)
    names = class_names(rows, None if isinstance(probs, Predictions) else probs)
    affordable = int(_QUICK_WORK / (len(rows) * len(segments.members) * len(judged)))
    draws = draws or min(max(affordable // 100 * 100 - 1, FEWEST_TEST_DRAWS), TEST_DRAWS)

    found, drawn, statistic = [], np.zeros(draws), 0.0
    with LateProgress("searching segments") as progress:
        for done, event in enumerate(judged):
            residuals = Residuals.of(_pairs(rows, event), bins)
            advance = functools.partial(_advance, progress, done, len(judged))
            scores = score_segments(residuals, segments, draws, random, advance)
            # Each class has draws of its own, which amounts to Sidak's correction for their number.
            drawn = np.maximum(drawn, scores.drawn)
            statistic = max(statistic, float(scores.statistics.max()))
            for index in _worst_apart(segments, scores.observed, counts):
                parts = segments.parts(index)
                segment = Segment(
                    name=" and ".join(part.words for part in parts) or "all rows",
                    columns=tuple(part.column for part in parts),
                    label=None if event is None else names[event],
                    statistic=float(scores.statistics[index]),
                    pvalue=1.0,
                    **_worst_range(residuals, segments.mask(index)),
                )
                found.append((scores.observed[index], segment))
    # Ties count against rejection, and the margin covers the rounding of sums in float32.
    worst = [
        dataclasses.replace(x, pvalue=(1 + int((drawn >= score * (1 - 1e-4)).sum())) / (1 + draws))
        for score, x in sorted(found, key=lambda pair: -pair[0])[:_LISTED]
    ]
    method = "redraw" if rows.is_plain else "multiplier"
    return MulticalibrationTest(
        statistic, worst[0].pvalue, worst, len(segments.members), method, draws
    )
