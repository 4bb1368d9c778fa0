"""Gives each column that is needed its role."""

import dataclasses
from argparse import Namespace

import numpy as np

from fastcal._cli import _find_labels, _names, _top_label
from fastcal._cli._column import Column
from fastcal._cli._find_labels import from_one_hot, only_one
from fastcal._cli._find_scores import find_scores
from fastcal._cli._scores import Scores, given_scores
from fastcal._cli._table import Table


@dataclasses.dataclass
class Roles:
    scores: Scores
    truth: Column  # the label, or whether the prediction was right
    predicted: Column | None = None
    is_top_label: bool = False
    truth_is_correctness: bool = False
    truth_is_guess: bool = False  # nothing in its name says that it is the truth


def _adds_to_one(columns: list[Column]) -> bool:
    is_numeric = all(c.sample is not None and not c.is_list for c in columns)
    return len(columns) > 1 and is_numeric and Scores(tuple(columns)).is_normalised


def _from_pairs(
    table: Table, scores: Scores | None, labels: list[Column] | None
) -> tuple[Scores | None, list[Column] | None]:
    """Where forecasts come each with its outcome, one of a pair brings the other."""
    pairs = _find_labels.forecast_pairs(table)
    forecasts = {outcome: forecast for forecast, outcome in pairs.items()}
    if labels and all(label in forecasts for label in labels):
        own = Scores(tuple(forecasts[label] for label in labels))
        is_other_side = scores and len(scores.columns) == 2 and own.columns[0] in scores.columns
        return (own if scores is None or is_other_side else scores), labels
    if labels or not pairs:
        return scores, labels
    # As calibrated_prob1 is, once `apply` has run.
    versions = {
        column: outcome
        for column in table.fields
        for forecast, outcome in pairs.items()
        if column not in pairs
        and column.fractional_share
        and column.name.endswith(f"_{forecast.name}")
    }
    if scores:
        known = pairs | versions
        is_paired = all(column in known for column in scores.columns)
        return scores, [known[column] for column in scores.columns] if is_paired else None
    chosen = sorted(pairs, key=lambda column: column.name) if len(pairs) == 2 else list(pairs)
    if versions or not (_adds_to_one(chosen) and _adds_to_one(list(forecasts))):
        flags = " or ".join(Scores((column,)).flag() for column in [*chosen, *versions][:8])
        raise ValueError(f"there are several forecasts, each with its outcome. Pass {flags}")
    if len(chosen) == 2:
        table.notes.append(f"{chosen.pop().name!r} is the other side of the same forecast")
    return Scores(tuple(chosen)), [pairs[column] for column in chosen]


def _class_hints(table: Table, labels: list[Column] | None, options: Namespace) -> list[str]:
    """Names that score columns may carry."""
    if options.classes:
        return options.classes
    columns = labels or _find_labels.best_named(_find_labels.named_labels(table))
    columns = columns or [c for c in _find_labels.unnamed_labels(table) if c.sample is None]
    keys = {_names.key(m) for c in table.fields for m in _names.splits(c.name).values()}
    spellings = [[name for name, _ in c.commonest()] for c in columns if not c.is_list]
    return max(spellings, key=lambda ns: np.mean([_names.key(n) in keys for n in ns]), default=[])


def find_predicted(table: Table, scores: Scores, options: Namespace) -> Column | None:
    if options.predicted:
        return table.column(options.predicted, "--predicted")
    found = [c for c in _find_labels.predicted_columns(table) if c not in scores.columns]
    named = _find_labels.named_labels(table)
    truths = [table.column(n, "--label") for n in options.label or ()] or [
        column for column in named if column.words & _names.TRUTH
    ]
    found = [column for column in found if column not in truths]
    if not found and len(truths) == 1 and not truths[0].is_list:
        # Beside true_label, a plain label in the same words is the model's.
        keys = set(map(_names.key, truths[0].distinct[0]))
        found = [
            column
            for column in named
            if column.words <= {"label", "class"}
            and column not in truths
            and not column.is_list
            and column.share([_names.key(name) in keys for name in column.distinct[0]]) > 0.9
        ]
    if len(found) > 1 and truths:  # of a number and a name, the one that the labels use
        keys = set(map(_names.key, truths[0].distinct[0]))
        found = [c for c in found if not keys.isdisjoint(map(_names.key, c.distinct[0]))] or found
    if len(found) > 1 and not any(_top_label.is_confidence(scores, column) for column in found):
        return None
    return only_one(table, found, "predicted classes", "--predicted") if found else None


def _top_label_roles(
    table: Table, scores: Scores, labels: list[Column] | None, options: Namespace
) -> Roles | None:
    is_asked = bool(options.confidence or options.predicted or options.correct)
    predicted = find_predicted(table, scores, options)
    if options.correct:
        return Roles(scores, table.column(options.correct, "--correct"), predicted, True, True)
    named = [c for c in _find_labels.named_labels(table) if c is not predicted and not c.is_list]
    truths = labels or _find_labels.best_named(named)
    corrects = [c for c in labels or table.fields if _find_labels.is_correctness(c)]
    if predicted and (is_asked or _top_label.is_confidence(scores, predicted)):
        if not truths and not corrects:
            truths = [c for c in _find_labels.unnamed_labels(table) if c not in scores.columns]
        keys = set(map(_names.key, predicted.distinct[0]))
        sharing = [c for c in truths if not keys.isdisjoint(map(_names.key, c.distinct[0]))]
        if not corrects or (labels and labels != corrects):
            return Roles(
                scores, only_one(table, sharing or truths, "labels", "--label"), predicted, True
            )
        is_asked = True
    is_binary = bool(truths) and truths != corrects and len(truths[0].commonest()) <= 2
    if corrects and (is_asked or not is_binary or _top_label.is_never_below_half(scores)):
        return Roles(scores, only_one(table, corrects, "hits", "--correct"), predicted, True, True)
    if is_asked:
        raise ValueError("a confidence needs --predicted COL beside the labels, or --correct COL")
    may_be_confidence = _top_label.says_confidence(scores) or scores.words <= {"score", "scores"}
    is_doubtful = may_be_confidence and is_binary and predicted is None and len(table) >= 10
    if is_doubtful and not options.scores and _top_label.is_never_below_half(scores):
        name = scores.names[0]
        raise ValueError(
            f"{name!r} is never below 0.5, so it may be the predicted class's probability. If so, "
            f"pass {_names.option('--confidence', name)} with --predicted COL or --correct COL; "
            f"if it is one fixed class's, pass {scores.flag()}"
        )
    return None


def find_roles(table: Table, options: Namespace, taken: list[Column]) -> Roles:
    """``taken`` already have a role, such as the weights."""
    labels = table.select(options.label, "--label") if options.label else None
    scores = given_scores(table, options)
    if not (options.confidence or options.correct):
        scores, labels = _from_pairs(table, scores, labels)
    if scores is None:
        known = labels or _find_labels.named_labels(table)
        known = [*known, *filter(_find_labels.is_correctness, table.fields), *taken]
        hints = _class_hints(table, labels, options)
        scores = find_scores(table, hints, known, bool(options.from_logits))
    table.check_unique(scores.columns)
    if labels and not set(labels).isdisjoint(scores.columns):
        raise ValueError(f"{labels[0].name!r} cannot hold both the labels and the scores")
    if not scores.is_lone:
        for flag in ("positive", "confidence", "predicted", "correct"):
            if getattr(options, flag):
                raise ValueError(
                    f"--{flag} is for one score in each row, but {_names.listing(scores.names)} "
                    f"has one for each class. Choose a column with "
                    f"{'--scores' if flag == 'positive' else '--confidence'}"
                )
    elif not options.positive and (roles := _top_label_roles(table, scores, labels, options)):
        return roles

    namings = scores.namings(table, options.classes)
    is_guess = labels is None and not _find_labels.named_labels(table)
    if labels is None:
        found = _find_labels.label_candidates(table, scores, namings, [*scores.columns, *taken])
        is_one_hot = len(found) == scores.class_count and not scores.is_lone and _adds_to_one(found)
        found = _find_labels.without_repeats(found)
        labels = found if is_one_hot else [only_one(table, found, "labels", "--label")]
    is_one_hot = len(labels) > 1 or labels[0].is_list
    if is_one_hot and Scores(tuple(labels)).class_count != scores.class_count:
        raise ValueError(
            f"one-hot labels need a place for each of the {scores.class_count} classes, got "
            f"{Scores(tuple(labels)).class_count} in {_names.listing([c.name for c in labels])}"
        )
    truth = from_one_hot(labels, namings) if is_one_hot else labels[0]
    predicted = _find_labels.predicted_columns(table) if scores.is_lone else []
    return Roles(
        scores,
        truth,
        next((c for c in predicted if c not in (truth, *scores.columns)), None),
        truth_is_guess=is_guess,
    )
