"""fastcal compare, which reads two models' predictions of the same rows."""

import functools
import json
import shlex
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

import fastcal
from fastcal._cli import _names, parse
from fastcal._cli._labelled import Labelled
from fastcal._cli._names import Question, option
from fastcal._cli._table import Array
from fastcal._text import counted, listing

_TITLES = {"nll": "NLL", "brier": "Brier", "accuracy": "Accuracy", "debiased_ece": "Debiased ECE"}


def _read(side: str, options: Namespace) -> Labelled:
    data = Labelled(options)
    if data.is_top_label or options.multilabel:
        raise ValueError(f"{options.file}: compare needs one label and every class's probability")
    options.notes[:] = [f"{side}: {note}" for note in (options.file, *options.notes)]
    return data


def _aligned(a: Labelled, b: Labelled) -> Array:
    """Return B's scores in A's order of the classes, once both are seen to have the same rows."""
    if len(a.indices) != len(b.indices):
        raise ValueError(f"A has {counted(len(a.indices), 'row')}, but B has {len(b.indices):,}")
    for first, second in ((a.ids[key], b.ids[key]) for key in a.ids if key in b.ids):
        if {*first.keys} == {*second.keys}:
            second.refuse(first.keys != second.keys, "in B. Sort its rows as A's are")
        elif len(first.counts) > 1:  # One value, such as a run's, names no row.
            warnings.warn(f"A and B differ in {first.name!r}. Are the rows the same?", stacklevel=2)
    order: Any = _names.indices([*map(str, a.classes)], [*map(str, b.classes)])
    if len(a.classes) != len(b.classes) or (None in order and (a.indices != b.indices).any()):
        raise ValueError(f"A's classes are {listing(a.classes)}, but B's are {listing(b.classes)}")
    # If one file only numbers its classes, the labels have just shown that the order is the same.
    order = np.arange(len(order)) if None in order else np.array(order)
    b.label.refuse(order[a.indices] != b.indices, "in B, but A has another label in that row")
    if order[0] == 1 and b.values.ndim == 1:
        return -b.values if b.scale == "logits" else 1 - b.values
    return b.values if (np.diff(order) > 0).all() else b.values[:, order]


def _verdict(name: str, low: float, high: float) -> str:
    if low <= 0 <= high:
        return "no clear difference"
    return "B is better" if (low > 0) == (name == "accuracy") else "A is better"


def compare(options: Namespace) -> str:
    other = parse([*options.arguments, *shlex.split(" ".join(options.b_flags))])
    a = _read("A", options)
    # A's file says how much each row counts, so B's need not.
    other.file, other.weight, other.counts, other.clusters = options.file_b, None, "", None
    try:
        b = _read("B", other)
    except Question as question:
        question.choices = [option("--b-flags", choice) for choice in question.choices]
        raise
    options.notes += [note for note in other.notes if "Rows count equally" not in note]
    values, flags = (a.values, _aligned(a, b)), (a.scale == "logits", b.scale == "logits")
    if flags[0] == flags[1] and np.array_equal(*values):
        advice = option("--b-flags", "--scores COL,...")
        options.notes.append(f"A and B have the same scores. To name B's own, pass {advice}")
    metrics, found = fastcal.metrics, {}
    seeded = {"random_state": options.seed, **a.extras}
    differences = metrics.compare(*values, a.indices, from_logits=flags, **seeded)
    debiased_ece = functools.partial(metrics.ece, norm="l2", debiased=True)
    lines = [f"{'':12} {'A':>9} {'B':>9} {'B - A':>10}  95% interval"]
    for name, (change, low, high) in differences.items():
        metric = debiased_ece if name == "debiased_ece" else getattr(metrics, name)
        first, second = (
            metric(scores, a.indices, from_logits=flag, **a.extras)
            for scores, flag in zip(values, flags, strict=True)
        )
        found[name] = {"a": first, "b": second, "difference": change, "low": low, "high": high}
        interval = f"{low:+.3g} to {high:+.3g}"
        figures = f"{first:#9.4g} {second:#9.4g} {change:+10.3g}  {interval:22}"
        lines.append(f"{_TITLES[name]:12} {figures}  {_verdict(name, low, high)}")
    return json.dumps(found, indent=2) if options.json else "\n".join(lines)
