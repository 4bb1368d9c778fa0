"""Which forecasts each curve of a reliability diagram judges."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fastcal._core import Data, Pairs, Predictions, class_names, plain_torch
from fastcal.metrics import (
    Options,
    bin_totals,
    group_totals,
    noise_floors,
    read,
    read_grouping,
    with_copies,
)
from fastcal.plots._canvas import places

_MOST_PARTS, _WORST_PARTS = 10, 5


class Series(NamedTuple):
    # They name the model if there is one, and then the class or group if any.
    names: tuple[Any, ...]
    # These have two classes and are on the CPU: the forecast, and whether it came true.
    rows: Predictions


class Selection(NamedTuple):
    series: list[Series]
    level: str
    positive_class: object
    remark: str | None  # It says so if some classes or groups were left out unasked.


def _on_host(events: Iterable[Pairs]) -> Iterator[Predictions]:
    """Yields each event as rows of two classes on the CPU. Their shared weights are copied once."""
    shared: dict[str, Any] = {}
    for pairs in events:
        given = zip(Pairs._fields[2:], pairs[2:], strict=True)
        shared = shared or {name: None if x is None else x.cpu() for name, x in given}
        yield read(pairs.forecasts.cpu(), pairs.outcomes.cpu(), {}).replace(**shared)


def _read_models(
    probs: Data | Mapping[Any, Data],
    labels: Data,
    from_logits: bool | Mapping[Any, bool],
    options: Options,
) -> tuple[dict[tuple[Any, ...], Predictions], list[Any]]:
    """Returns each model's rows by its name, and the names of the classes."""
    given: dict[tuple[Any, ...], Any] = {(): probs}
    if isinstance(probs, Mapping):
        given = {(name,): scores for name, scores in probs.items()}
    if not given:
        raise ValueError("probs must hold at least one model, got an empty mapping")
    flags: dict[tuple[Any, ...], Any] = dict.fromkeys(given, from_logits)
    if isinstance(from_logits, Mapping):
        places("from_logits", list(from_logits), [key[0] for key in given if key])
        flags = {key: bool(key) and from_logits.get(key[0], False) for key in given}
    models = {}
    for key, scores in given.items():
        shared: Options = {**options, "from_logits": flags[key]}
        try:
            models[key] = with_copies(read(scores, labels, shared))
        except ValueError as error:
            raise ValueError(f"For {key[0]!r}: {error}" if key else str(error)) from None
    if len(counts := {rows.classes for rows in models.values()}) > 1:
        raise ValueError(f"probs must all have the same classes, got {sorted(counts)} of them")
    first = next(iter(given))
    return models, class_names(models[first], given[first])


def _worst(rows: Predictions, level: str, codes: Tensor | None, count: int, bins: int) -> list[int]:
    if codes is None:
        totals = bin_totals(rows, level, bins)
    else:
        totals = group_totals(next(rows.pairs(level)), codes, count, bins)
    return np.argsort(noise_floors(totals) - totals.errors("l1"))[:_WORST_PARTS].tolist()


@plain_torch()
def select(
    probs: Data | Mapping[Any, Data],
    labels: Data,
    level: str | None,
    groups: Data | None,
    only: Sequence[Any] | None,
    bins: int,
    from_logits: bool | Mapping[Any, bool],
    options: Options,
) -> Selection:
    models, names = _read_models(probs, labels, from_logits, options)
    first, positive = next(iter(models.values())), names[1]
    level, codes, remark = first.level(level), None, None
    if groups is None and level != "marginal":
        if only is not None:
            raise ValueError("only needs groups or level='marginal', and got neither")
        whole = [Series(key, next(_on_host(x.pairs(level)))) for key, x in models.items()]
        return Selection(whole, level, positive, None)
    if groups is not None:
        if level == "marginal":
            raise ValueError(
                "groups needs level 'top_label' or 'positive', got 'marginal'. For class c by "
                "group, pass probs[:, c] and labels == c."
            )
        names, codes = read_grouping("groups", groups, first)
    chosen = list(range(len(names))) if only is None else places("only", only, names)
    if not chosen:
        raise ValueError("only must name at least one class or group, got none")
    if only is None and len(names) > _MOST_PARTS:
        chosen = _worst(first, level, codes, len(names), bins)
        remark = f"Worst {len(chosen)} of {len(names):,} {'classes' if codes is None else 'groups'}"

    def parts(rows: Predictions) -> Iterator[Predictions]:
        if codes is None:
            return _on_host(rows.paired(rows.column(i), rows.labels == i) for i in chosen)
        groups = (rows.take(codes.to(rows.labels.device) == index) for index in chosen)
        return (next(_on_host(group.pairs(level))) for group in groups)

    series = [
        Series((*key, names[index]), part)
        for key, rows in models.items()
        for index, part in zip(chosen, parts(rows), strict=True)
    ]
    return Selection(series, level, positive, remark)
