"""What an Accumulator keeps of multilabel rows."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, Multilabel, to_host
from fastcal.metrics._bins import check_bins
from fastcal.metrics._reading import USUAL_STATS, with_stats
from fastcal.metrics._scores import impossible_loss
from fastcal.metrics._summary import Sums, score_terms, square_gap_pairs
from fastcal.metrics._totals import Totals, sums_at
from fastcal.ops import new_sums, tally


@dataclasses.dataclass
class MultilabelSummary(Sums):
    """The sums of a :class:`Summary` of two classes, for each class."""

    scores: Tensor  # It is [C, 5], with the sums of score_terms for each class.
    by_bin: Tensor
    by_outcome: Tensor  # The set of outcome o in class c is 2 c + o.
    square_gaps: Tensor

    @staticmethod
    def empty(batch: Multilabel, bins: int) -> "MultilabelSummary":
        like, classes = batch.rows.labels, batch.rows.classes
        check_bins(bins, classes)
        return MultilabelSummary(
            like.new_zeros((classes, 5), dtype=torch.float64),
            new_sums(like, classes, bins),
            new_sums(like, 2 * classes, bins, brief=True),
            new_sums(like, classes, bins, brief=True),
        )

    @property
    def classes(self) -> int:
        return len(self.scores)

    @property
    def total(self) -> float:
        return float(self.scores[:, 0].max())

    def add_rows(self, batch: Multilabel) -> "MultilabelSummary":
        for chunk in batch.chunks():
            rows, classes = chunk.pooled()
            if len(rows):
                rows = with_stats(rows, USUAL_STATS)
                (pairs,) = rows.pairs("positive")
                tally(self.by_bin, pairs, classes)
                tally(self.by_outcome, pairs, 2 * classes + rows.labels)
                tally(self.square_gaps, square_gap_pairs(rows, pairs), classes)
                self.scores += sums_at(classes, score_terms(rows).T, self.classes)
        return self

    def errors_by_class(self) -> Array:
        totals = Totals.of(self.by_bin)
        return np.where(totals.weight.any(1), totals.errors("l1"), np.nan)

    def metrics(self, level: str | None, zero_probability: float) -> dict[str, float]:
        """Returns each metric's mean over the classes that have any label."""
        total, right, nll, impossible, brier = to_host(self.scores).T
        if impossible.any():
            nll = nll + np.where(impossible > 0, impossible_loss(zero_probability), 0) * impossible
        totals = Totals.of(self.by_bin)
        # As for one class, equal weights take the forecasts in a bin as equal.
        weight, square, rows = (x.sum(1) for x in (totals.weight, totals.square, totals.rows))
        is_unequal = square * rows > weight**2 * (1 + 1e-10)
        debiased = totals.debiased_squares(Totals.of(self.square_gaps).weight)
        debiased = np.where(is_unequal, debiased, totals.debiased_squares())
        has_labels, total = total > 0, np.where(total > 0, total, 1)
        by_class = {
            "accuracy": right / total,
            "nll": nll / total,
            "brier": brier / total,
            "ece": totals.errors("l1"),
            "l2_ece": np.sqrt(totals.errors("l2")),
            "max_ece": totals.errors("max"),
            "debiased_ece": np.sqrt(debiased.clip(0)),
            "classwise_ece": totals.errors("l1"),
            "group_y_ece": Totals.of(self.by_outcome).errors("l1").reshape(-1, 2).max(1),
        }
        return {name: float(values[has_labels].mean()) for name, values in by_class.items()}
