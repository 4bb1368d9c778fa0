"""Samples and folds of rows. They keep clusters whole, and split a row that has a count."""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from sklearn.model_selection import check_cv
from torch import Tensor

from fastcal._core import Array, Predictions, to_host
from fastcal.calibrators.base._scores import Scores, row_keys

# Each pair holds the rows to fit on, and those held out.
Splits: TypeAlias = list[tuple[Array, Array]]


def _counts(rows: Predictions) -> Array:
    return np.ones(len(rows)) if rows.counts is None else to_host(rows.counts)


def _recounted(rows: Predictions, places: Array, counts: Array) -> Predictions:
    """Returns the rows at some places, each now standing for ``counts`` observations."""
    taken = rows.take(places)
    if rows.counts is None and counts.max() == 1:
        return taken
    new = torch.from_numpy(counts).to(rows.labels.device, torch.float64)
    each = taken.row_weights if taken.counts is None else taken.row_weights / taken.counts
    return taken.replace(weights=each * new, counts=new)


def tallied(rows: Predictions, keys: Tensor | None = None) -> Predictions:
    """Sorts the rows by content and merges equal ones, so that only the observations matter.

    A table of counts and its expansion, in any order, then get the same folds.
    """
    counts, content = _counts(rows), to_host(row_keys(rows) if keys is None else keys)
    columns = [to_host(rows.row_weights) / counts, content, to_host(rows.labels)]
    order = np.lexsort(columns)
    if rows.clusters is not None:
        return rows.take(order)
    table = np.stack(columns)[:, order]
    is_new = (np.abs(np.diff(table)) > 1e-12 * (1 + np.abs(table[:, 1:]))).any(0)
    starts = np.flatnonzero(np.append(True, is_new))
    return _recounted(rows, order[starts], np.add.reduceat(counts[order], starts))


def _rates_for_rare(rows: Predictions, most: int, rare: int) -> Array:
    """Returns sampling rates that keep the events, up to half the sample, and rows like them."""
    counts, is_event = _counts(rows), to_host(rows.labels) == rare
    forecasts = to_host(torch.cat([Scores.of(x).probs()[:, rare] for x in rows.chunks()])) + 1e-300
    events, others = counts @ is_event, counts * ~is_event
    kept = min(events, most // 2)
    rates = (most - kept) * (1 / others.sum() + forecasts / (others @ forecasts)) / 2
    return np.where(is_event, kept / max(events, 1), rates.clip(max=1))


def sampled(
    rows: Predictions, most: int, random: np.random.Generator, rare: int | None = None
) -> Predictions:
    """Samples at most ``most`` rows, stratified by label, and reweighted if one is ``rare``."""
    if len(rows) <= most:
        return rows
    order = random.permutation(len(rows))
    order = order[to_host(rows.labels)[order].argsort(kind="stable")]
    rates = np.full(len(rows), most / rows.observations)
    rates = rates if rare is None else _rates_for_rare(rows, most, rare)
    hits = np.diff((rates * _counts(rows))[order].cumsum().round(), prepend=0)
    places = order[hits > 0]
    sample = _recounted(rows, places, hits[hits > 0])
    if rare is None:
        return sample
    weights = sample.row_weights
    return sample.replace(weights=weights * weights.new_tensor(rates.max() / rates[places]))


def dealt(
    rows: Predictions, folds: int, random: np.random.Generator, stratify: bool = True
) -> tuple[Predictions, Splits]:
    """Deals the rows, or their clusters, into folds at random. Some rows may come back in parts."""
    labels = to_host(rows.labels)
    units, strata = np.arange(len(rows)), labels
    if rows.clusters is not None:
        _, first, codes = np.unique(to_host(rows.clusters), return_index=True, return_inverse=True)
        # Clusters are numbered by their first rows, whatever they were called.
        units = first.argsort().argsort()[codes]
        # A cluster goes with its rarest label.
        strata = np.full(len(first), rows.classes)
        np.minimum.at(strata, units, np.bincount(labels).argsort().argsort()[labels])
    order = np.lexsort([random.random(len(strata)), strata * stratify])
    fold_of = (order.argsort() % folds)[units]
    if rows.counts is not None and rows.clusters is None:
        counts = to_host(rows.counts).astype(np.int64)
        parts = np.zeros((len(rows), folds), np.int64)
        parts[units, fold_of] = 1
        parts[counts > 1] = random.multinomial(counts[counts > 1], np.full(folds, 1 / folds))
        places, fold_of = parts.nonzero()
        rows = _recounted(rows, places, parts[places, fold_of])
    are_held = (fold_of == fold for fold in np.unique(fold_of))
    return rows, [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in are_held]


def takes_groups(cv: Any) -> bool:
    """Whether a splitter reads groups. scikit-learn's warn of ones that they do not use."""
    if not hasattr(cv, "get_n_splits"):
        return False
    is_standard = cv.split.__module__.startswith("sklearn")
    return not is_standard or bool(cv.get_metadata_routing().consumes("split", ["groups"]))


def split_by(cv: Any, rows: Predictions, sample: Predictions) -> Splits:
    """Returns a splitter's folds of the rows as they were given, cut down to a sample."""
    given = np.arange(math.prod(rows.shape))
    places = np.full(len(given), -1)
    places[given if sample.kept is None else sample.kept] = np.arange(len(sample))
    # A row that was left out passes for the next one, so that it adds no label and no group.
    nearest = given if rows.kept is None else rows.kept.searchsorted(given).clip(max=len(rows) - 1)
    labels = to_host(rows.labels)[nearest]
    groups = None if rows.clusters is None else to_host(rows.clusters)[nearest]
    options = {"groups": groups} if takes_groups(cv) else {}
    splits = []
    for pair in check_cv(cv).split(labels[:, None], labels, **options):
        train, test = (found[found >= 0] for found in (places[part] for part in pair))
        if np.isin(test, train).any():
            raise ValueError("cv must not fit on the rows that it holds out")
        splits += [(train, test)] if len(train) and len(test) else []
    if not splits:
        raise ValueError("cv must hold out some rows, got none. Is it a used-up iterator?")
    return splits
