"""The sums behind an Accumulator and behind ``evaluate``."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor
from typing_extensions import Self

from fastcal._core import (
    Array,
    Pairs,
    Predictions,
)
from fastcal.metrics._bins import check_bins, over_sets
from fastcal.metrics._scores import hits, impossible_loss
from fastcal.metrics._totals import Totals
from fastcal.ops import class_tally, new_sums, tally


def score_terms(rows: Predictions) -> Tensor:
    """Returns [5, N]: each row's weight, then its weighted hit, NLL, infinite NLL and Brier."""
    nll = rows.stats["nll"]
    finite = torch.stack([nll, rows.stats["brier"]]).nan_to_num_(0, 0)
    table = torch.stack([torch.ones_like(nll), hits(rows), finite[0], nll.isinf(), finite[1]])
    return table if rows.weights is None else table.mul_(rows.weights)


def square_gap_pairs(rows: Predictions, pairs: Pairs) -> Pairs:
    """Returns pairs whose weights are the squares of their weighted residuals."""
    squares = pairs.outcomes.double().sub_(pairs.forecasts).square_()
    if rows.weights is not None:
        squares.mul_(rows.square_weights).nan_to_num_(0)
    return pairs._replace(weights=squares)


class Sums:
    """The base of dataclasses of tensors that add up, on their device."""

    scores: Tensor

    @property
    def classes(self) -> int:
        raise NotImplementedError

    def check_classes(self, count: int) -> None:
        if count != self.classes:
            raise ValueError(f"probs must have {self.classes} classes as before, got {count}")

    def _each(self, combine: Callable[..., Tensor], *others: Self) -> Self:
        """Applies ``combine`` to each field that this and all the others have."""
        parts = self, *others
        names = [x for x in vars(self) if all(getattr(part, x) is not None for part in parts)]
        return type(self)(**{x: combine(*(getattr(part, x) for part in parts)) for x in names})

    def to(self, device: torch.device | str) -> Self:
        return self._each(lambda sums: sums.to(device))

    def __add__(self, other: Self) -> Self:
        self.check_classes(other.classes)
        return self._each(torch.add, other.to(self.scores.device))


@dataclasses.dataclass
class Summary(Sums):
    """Sums over rows, on their device. Their size depends on classes and bins alone."""

    scores: Tensor  # These are the sums of score_terms.
    at_level: Tensor  # This and the next two are sums by bin.
    marginal: Tensor
    by_label: Tensor
    # These are sums by bin too, which debias under unequal weights.
    square_gaps: Tensor | None = None

    @staticmethod
    def empty(batch: Predictions, level: str | None, bins: int) -> "Summary":
        check_bins(bins, batch.classes)
        like, is_brief = batch.labels, batch.level(level) != "marginal"
        return Summary(
            like.new_zeros(5, dtype=torch.float64),
            new_sums(like, 1, bins),
            new_sums(like, batch.classes, bins, is_brief),
            new_sums(like, batch.classes, bins, brief=True),
            new_sums(like, 1 if is_brief else batch.classes, bins, brief=True),
        )

    @property
    def classes(self) -> int:
        return len(self.marginal)

    @property
    def total(self) -> float:
        return float(self.scores[0])

    def add_rows(self, batch: Predictions, level: str | None, is_weighted: bool) -> "Summary":
        """Adds rows with the usual statistics, in place. Those of weight 0 may hold anything."""
        (pairs,) = batch.pairs(batch.level(None if level == "marginal" else level))
        tally(self.at_level, pairs)
        tally(self.by_label, pairs, batch.labels)
        class_tally(self.marginal, batch)
        # The square gaps would take a loop over the classes here.
        if level == "marginal" and not is_weighted:
            self.square_gaps = None
        if self.square_gaps is not None:
            for index, each in enumerate(batch.pairs(level) if level == "marginal" else [pairs]):
                tally(self.square_gaps[index : index + 1], square_gap_pairs(batch, each))
        self.scores += score_terms(batch).sum(1)
        return self

    def errors_by_class(self) -> Array:
        return Totals.of(self.marginal).errors("l1")

    def metrics(self, level: str | None, zero_probability: float) -> dict[str, float]:
        total, right, nll, impossible, brier = self.scores.tolist()
        if impossible:
            nll += impossible * impossible_loss(zero_probability)
        marginal = Totals.of(self.marginal)
        at_level = marginal if level == "marginal" else Totals.of(self.at_level)
        square_gaps, weight = None, at_level.weight.sum()
        is_unequal = at_level.square.sum() / weight * at_level.rows.sum() > weight * (1 + 1e-10)
        if self.square_gaps is not None and is_unequal:
            square_gaps = Totals.of(self.square_gaps).weight
        values = {
            "accuracy": right / total,
            "nll": nll / total,
            "brier": brier / total,
            "ece": over_sets(at_level.errors("l1"), "l1"),
            "l2_ece": over_sets(at_level.errors("l2"), "l2"),
            "max_ece": over_sets(at_level.errors("max"), "max"),
            "debiased_ece": over_sets(at_level.debiased_squares(square_gaps), "l2"),
            "classwise_ece": marginal.errors("l1").mean(),
            "group_y_ece": Totals.of(self.by_label).errors("l1").max(),
        }
        return {name: float(value) for name, value in values.items()}
