"""One call that says whether a model is calibrated, where it is not, and if a repair would help."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from fastcal._core import (
    IGNORE_INDEX,
    MOST_COUNTED,
    Classes,
    Data,
    Features,
    Predictions,
    Seed,
    are_class_weights,
    as_floats,
    as_numbers,
    check_flag,
    check_row_order,
    class_names,
    generator,
    one_per_row,
    plain_torch,
    read_multilabel,
    read_weights,
    scaled_to_one,
    to_host,
    write_bytes,
)
from fastcal._report._findings import Settings, find
from fastcal._report._multilabel import find_multilabel
from fastcal._report._next_step import with_next_step
from fastcal._report._page import as_fragment, as_page
from fastcal._report._parts import Grouping, read_groups
from fastcal._report._terminal import as_text
from fastcal.calibrators import Calibrator, make
from fastcal.metrics import Bandwidth, Options, check_bins, read, read_grouping
from fastcal.ops import check_bandwidth

Groups = Data | Mapping[Any, Data]


def _settings(
    title: str | None,
    bins: int,
    bandwidth: Bandwidth,
    method: str | Calibrator | None,
    random_state: Seed,
) -> Settings:
    if title is not None and not isinstance(title, str):
        raise TypeError(f"title must be text, got {type(title).__name__}")
    check_bins(bins)
    check_bandwidth(bandwidth)
    drawn = int(generator(random_state).integers(2**31))
    seed = int(random_state) if isinstance(random_state, (int, np.integer)) else drawn
    if method is not None:
        make(method, False, seed)  # This refuses an unknown method before any work is done.
    return Settings(title, int(bins), bandwidth, method, seed)


def _read_confidence(confidence: Data, correct: Data, options: Options) -> Predictions:
    given = as_floats("confidence", confidence)
    given = one_per_row("confidence", given, given.shape[:1], ". For whole rows, use report")
    hits = one_per_row("correct", as_numbers("correct", correct), given.shape)
    if len(given) == 0:
        raise ValueError("confidence has no rows; expected at least one")
    for name, values, is_good, expected in (
        ("confidence", given, (given >= 0) & (given <= 1.0001), "from 0 to 1"),
        ("correct", hits, (hits == 0) | (hits == 1), "true or false, or 1 or 0"),
    ):
        if not is_good.all():
            row = is_good.argmin()
            raise ValueError(f"{name} must be {expected}, got {values[row]} in row {row}")
    return read(given, hits, options)


def _weights_as_counts(rows: Predictions, sample_weight: Data | None) -> Predictions | None:
    """Return the rows with their weights read as counts, or None if they cannot be counts."""
    # The rows' own weights have been rescaled, so the caller's are read again.
    if (given := read_weights(sample_weight, rows.shape)) is None:
        return None
    given = given.to(rows.labels.device)[slice(None) if rows.kept is None else rows.kept]
    is_whole = bool((given == given.round()).all()) and len(rows) < given.sum() <= MOST_COUNTED
    if not is_whole or are_class_weights(to_host(given), to_host(rows.labels)):
        return None
    return rows.replace(counts=given)


class Report:
    """What :func:`fastcal.report` found. Print it, show it in a notebook, or save it.

    It holds figures and names, and none of the rows.

    Example:
        >>> report = fastcal.report([0.75] * 200, [1, 1, 1, 0, 0] * 40, method=None)
        >>> found = report.to_dict()
        >>> found["verdict"]["kind"], round(found["ece"], 2)
        ('overconfident', 0.15)
    """

    def __init__(self, _found: dict[str, Any], /) -> None:
        self._found = _found

    @classmethod
    @plain_torch()
    def from_confidence(
        cls,
        confidence: Data,
        correct: Data,
        *,
        predicted: Data | None = None,
        groups: Groups | None = None,
        features: Features | None = None,
        counts: Data | None = None,
        clusters: Data | None = None,
        title: str | None = None,
        bins: int = 15,
        bandwidth: Bandwidth = "median",
        method: str | Calibrator | None = "auto",
        random_state: Seed = 0,
    ) -> "Report":
        """Report on a model of which only the top label's confidence is known.

        The report has no NLL, Brier score, AUC or classwise error, since those need whole rows.

        Args:
            confidence: [N] probabilities of the predicted class.
            correct: [N], whether that class was the label.
            predicted: [N] names of the predicted classes, to find the worst of them.
            groups, features, counts, clusters, title, bins, bandwidth, method, random_state: As in
                :func:`fastcal.report`.

        Returns:
            A :class:`Report`.

        Example:
            >>> fastcal.Report.from_confidence([0.9] * 200, [1, 0] * 100, method=None).verdict
            'Overconfident by 40.0 percentage points: it claims 90.0% and gets 50.0% right.'
        """
        settings = _settings(title, bins, bandwidth, method, random_state)
        if features is not None:
            check_row_order(confidence=confidence, correct=correct, features=features)
        options = Options(counts=counts, clusters=clusters)
        rows, classes = _read_confidence(confidence, correct, options), None
        if predicted is not None:
            classes = Grouping(None, *read_grouping("predicted", predicted, rows))
        found = find(rows, None, classes, read_groups(groups, rows), features, settings)
        return cls(with_next_step(found, {"features": features, **options}, settings))

    @property
    def verdict(self) -> str:
        """The sentence that the report opens with."""
        return self._found["verdict"]["headline"]

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of every figure, under the keys that the manual's page on the report lists.

        Returns:
            A dict that strict JSON can hold. A figure that is not defined is None.
        """
        return copy.deepcopy(self._found)

    def to_html(self) -> str:
        """Return the report as a web page, with its reliability diagram.

        Returns:
            HTML that needs no other file, no network and no script.
        """
        return as_page(self._found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report to a file, which is replaced at once or not at all.

        Args:
            path: A name that ends in ``.html`` for :meth:`to_html`, or in ``.json`` for
                :meth:`to_dict`.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".htm", ".json"):
            raise ValueError(f"path must end in .html or .json, got {os.fspath(path)!r}")
        if suffix == ".json":
            text = json.dumps(self._found, indent=2, allow_nan=False) + "\n"
        else:
            text = self.to_html()
        write_bytes(path, text.encode())

    def __repr__(self) -> str:
        return as_text(self._found)

    def _repr_html_(self) -> str:
        return as_fragment(self._found)


@plain_torch()
def report(
    probs: Data,
    labels: Data,
    *,
    from_logits: bool = False,
    multilabel: bool = False,
    class_dim: int | None = None,
    classes: Classes | None = None,
    groups: Groups | None = None,
    features: Features | None = None,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
    ignore_index: int = IGNORE_INDEX,
    title: str | None = None,
    bins: int = 15,
    bandwidth: Bandwidth = "median",
    method: str | Calibrator | None = "auto",
    random_state: Seed = 0,
) -> Report:
    """Say whether a model is calibrated, where it is not, and whether a repair would help.

    The rows must have played no part in training or calibrating the model. Where it takes a sample
    of them to stay quick, the report says so.

    Args:
        probs: Probabilities of shape [..., C], or [N] for the probability of class 1.
        labels: Class indices or names among ``classes``, in the shape of the rows.
        from_logits: Whether the scores are logits or log-probabilities.
        multilabel: Whether each class has a probability of its own, and labels of 0 or 1 in the
            scores' shape. The report then judges all those forecasts together, and each class.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        classes: The label of each column; or for labels 0 to C - 1, a mapping to the names to show,
            such as a model's ``id2label``.
        groups: A name for each row, or a mapping or frame of such columns. Each group is tested.
        features: A data frame, a mapping of columns, or an array or tensor [..., D].
            :func:`~fastcal.metrics.multicalibration_test` searches their intersections for the
            segment where the model is off.
        sample_weight: How much each row counts. A row stays one observation.
        counts: How many observations each row stands for, as if it were repeated.
        clusters: A name for each row, shared by rows that are not independent, such as a patient's.
            Without it or ``counts``, rows that are plainly copies of one another form a cluster.
        ignore_index: Rows with this label are left out.
        title: The heading.
        bins: The number of bins for the binned errors and for the diagram, which takes fewer if
            events are few.
        bandwidth: The bandwidth of every kernel figure. To compare two reports, give both the same
            number.
        method: The repair to cross-validate, as in :func:`fastcal.calibrate`. None tries none.
        random_state: A seed or a generator for the tests, the intervals, the folds and any samples.

    Returns:
        A :class:`Report`, to print, to show in a notebook, or to save as HTML or JSON.

    Example:
        >>> fastcal.report([0.75] * 200, [1, 1, 1, 0, 0] * 40, method=None).verdict
        'Overconfident by 15.0 percentage points: it claims 75.0% and gets 60.0% right.'
    """
    settings = _settings(title, bins, bandwidth, method, random_state)
    options = Options(
        from_logits=from_logits,
        class_dim=class_dim,
        classes=classes,
        sample_weight=sample_weight,
        counts=counts,
        clusters=clusters,
        ignore_index=ignore_index,
    )
    check_flag("multilabel", multilabel)
    if multilabel and features is not None:
        raise ValueError("features cannot go with multilabel=True: report on each class on its own")
    if multilabel:
        data = read_multilabel(probs, labels, **cast(Any, options)).reweighted(scaled_to_one)
        names, groupings = class_names(data.rows, probs), read_groups(groups, data.rows)
        found = find_multilabel(data, names, groupings, settings)
        return Report(with_next_step(found, {"multilabel": True, **options}, settings))
    if features is not None:
        check_row_order(probs=probs, labels=labels, features=features)
    rows = read(probs, labels, options)
    groupings = read_groups(groups, rows)
    if_counts = None if counts is not None else _weights_as_counts(rows, sample_weight)
    found = find(rows, class_names(rows, probs), None, groupings, features, settings, if_counts)
    return Report(with_next_step(found, {"features": features, **options}, settings))
