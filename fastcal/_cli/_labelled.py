"""A file's scores and labels, checked and ready for a report or a fit."""

import dataclasses
from argparse import Namespace
from typing import Any

import numpy as np

from fastcal._cli import _names, _top_label
from fastcal._cli._column import Column, Rows, objects
from fastcal._cli._evidence import looks_unrelated
from fastcal._cli._labels import Labels, indices_among, match_classes, match_lone, typed_classes
from fastcal._cli._output import naming
from fastcal._cli._read import read_table
from fastcal._cli._roles import Roles, find_roles
from fastcal._cli._table import Table
from fastcal._core import IGNORE_INDEX, Array, counted


@dataclasses.dataclass
class Labelled:
    values: Array  # [N, C], or [N] for the second class
    from_logits: bool
    indices: Array
    classes: list[Any]
    roles: Roles
    notes: list[str]
    has_header: bool
    skipped: int
    weights: Array | None
    groups: dict[str, Array] | None
    predicted: Array | None

    @property
    def labels(self) -> Array:
        return objects(self.classes)[self.indices]

    def columns(self) -> dict[str, Any]:
        """What was taken, for programs."""
        roles = self.roles
        found: dict[str, Any] = {
            "correct" if roles.truth_is_correctness else "label": roles.truth.name
        }
        if roles.is_top_label:
            predicted = roles.predicted and roles.predicted.name
            return found | {"confidence": roles.scores.names[0], "predicted": predicted}
        return found | {"scores": roles.scores.names, "from_logits": self.from_logits}


def _kept_rows(truth: Column, skipped: list[str], notes: list[str]) -> Array:
    names, codes = truth.distinct
    kept = np.ones(len(codes), dtype=bool)
    for value in dict.fromkeys([*skipped, str(IGNORE_INDEX)]):
        is_exact = value in names and not _names.whole_numbers([value])
        is_same = [n == value or _names.key(n) == _names.key(value) for n in names]
        if is_exact and len(value) == 1:  # a is not A
            is_same = [name == value for name in names]
        if count := int((left_out := np.array(is_same)[codes] & kept).sum()):
            notes.append(f"Left out {counted(count, 'row')} labelled {value!r}")
            kept &= ~left_out
    if not kept.any():
        raise ValueError("every row was left out")
    return kept


def _weights(column: Column) -> Array:
    weights = column.numbers()
    if weights.ndim > 1:
        raise ValueError(f"--weight needs one number in each row, but {column.name!r} has lists")
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        raise column.complaint(bad, "where a finite weight of 0 or more is needed")
    return weights


def _group_names(column: Column) -> Array:
    spellings, codes = column.distinct
    _names.check_decoded([column.name, *spellings])
    commonest = {_names.key(name): name for name, _ in column.commonest()}
    return objects([commonest[_names.key(name)] or "(none)" for name in spellings])[codes]


def _match(table: Table, roles: Roles, values: Array, options: Namespace) -> Labels:
    scores, truth, predicted = roles.scores, roles.truth, roles.predicted
    if roles.truth_is_correctness:
        return Labels(_top_label.read_correct(truth), _top_label.CLASSES, "whether it was right")
    if roles.is_top_label:
        assert predicted is not None
        classes = _top_label.predicted_classes(predicted, options.classes)
        hits = _top_label.compare(truth, predicted, classes, options, table.notes)
        return Labels(hits.astype(np.int64), _top_label.CLASSES, f"against {predicted.name!r}")
    if not scores.is_lone:
        return match_classes(truth, values, scores.namings(table, options.classes), options)
    likelier = _top_label.class_above_threshold(scores, predicted) if predicted else None
    name = scores.names[0] if table.has_header else "the score"
    return match_lone(truth, name, values, options, likelier)


def _read(table: Table, options: Namespace) -> Labelled:
    weight = table.column(options.weight, "--weight") if options.weight else None
    groups = [table.column(name, "--group") for name in getattr(options, "group", None) or ()]
    roles = find_roles(table, options, [*groups, *([weight] if weight else [])])
    notes = table.notes
    kept = _kept_rows(roles.truth, options.skip_label or [], notes)
    if not kept.all():
        rows = Rows.at(table.rows.unit, table.rows.numbers[kept])
        roles.scores, roles.truth = roles.scores.take(rows, kept), roles.truth.take(rows, kept)
        roles.predicted = roles.predicted and roles.predicted.take(rows, kept)
        weight, groups = weight and weight.take(rows, kept), [g.take(rows, kept) for g in groups]

    if options.confidence and not roles.scores.is_lone:
        raise ValueError(f"--confidence needs one number in each row of {options.confidence!r}")
    values, from_logits = roles.scores.read(options, notes)
    name = roles.truth.name.strip()
    try:
        labels = _match(table, roles, values, options)
    except ValueError as error:
        if not roles.truth_is_guess:
            raise
        raise ValueError(
            f"no column is named as labels, so {name!r} was tried; --label COL takes another. "
            f"{error}"
        ) from error
    if roles.truth_is_guess and looks_unrelated(
        roles.scores.sample_probabilities(), labels.indices[roles.truth.rows.sampled]
    ):
        raise ValueError(
            f"no column is named as labels, and the scores do not predict {name!r}. If it holds "
            f"them all the same, pass {_names.option('--label', name)}"
        )
    predicted = None
    if roles.is_top_label:
        if from_logits:
            raise ValueError(
                f"{roles.scores.names[0]!r} must be a probability: the predicted class's logit "
                "does not give one without the other logits"
            )
        if roles.predicted:
            classes = options.classes or [name for name, _ in roles.predicted.commonest()]
            if not roles.truth_is_correctness:
                classes = _top_label.predicted_classes(roles.predicted, options.classes)
            predicted = objects(typed_classes(classes))[indices_among(roles.predicted, classes)]
        notes.append(f"Confidence: {roles.scores.names[0]!r} (of the predicted class only)")
    else:
        notes.append(roles.scores.describe(from_logits))
    role = "Correct" if roles.truth_is_correctness else "Labels"
    notes.append(f"{role}: {name!r} ({labels.note})")
    if weight is None and (unused := table.named("sample_weight") or table.named("weight")):
        notes.append(f"Rows count equally. To weigh them, pass --weight {unused[0].name}")
    return Labelled(
        values,
        from_logits,
        labels.indices,
        typed_classes(labels.classes),
        roles,
        notes,
        has_header=table.has_header,
        skipped=int((~kept).sum()),
        weights=None if weight is None else _weights(weight),
        groups={group.name.strip(): _group_names(group) for group in groups} or None,
        predicted=predicted,
    )


def read_labelled(options: Namespace) -> Labelled:
    with naming(options.file):
        return _read(read_table(options), options)
