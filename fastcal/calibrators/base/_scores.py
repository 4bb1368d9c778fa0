"""The views of a model's scores that calibrators read, the same when fitting and predicting."""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Predictions, to_host, two_columns
from fastcal.metrics import with_stats
from fastcal.ops import is_readable


def normalised(shares: Tensor) -> Tensor:
    """Scales rows to add up to 1. One that does is kept, lest rounding cross a bin's edge."""
    sums = shares.sum(-1, keepdim=True)
    return shares / (sums - (sums.detach() - 1).where((sums - 1).abs() < 1e-14, 0))


@dataclasses.dataclass(frozen=True)
class Scores:
    """A map's input. Each view but ``raw`` is the same for logits and for their probabilities."""

    raw: Tensor  # [N, C] as given, in float64
    from_logits: bool

    @staticmethod
    def of(rows: Predictions) -> "Scores":
        """Widens all the rows at once, so a method for large inputs gives it a chunk."""
        raw = rows.gather().double()
        return Scores(two_columns(raw[:, 0], False) if raw.shape[1] == 1 else raw, rows.from_logits)

    def probs(self) -> Tensor:
        if self.from_logits:
            return self.raw.softmax(-1)
        shares = self.raw.clamp(min=0)
        return shares / shares.sum(-1, keepdim=True)

    def _logs(self) -> Tensor:
        if self.from_logits:
            return self.raw.log_softmax(-1)
        probs = self.probs()
        if not probs.requires_grad:
            return probs.log_()
        is_zero = probs == 0  # The gradient of a zero's logarithm would be 0 / 0.
        return probs.masked_fill(is_zero, 1).log().masked_fill(is_zero, -math.inf)

    def log_probs(self, floor: float | None = None) -> Tensor:
        """Returns log-probabilities, with -inf raised to at most ``floor``, and still the least."""
        logs = self._logs()
        if floor is None or (is_readable(logs) and logs.numel() and logs.min() > -math.inf):
            return logs
        is_zero = logs == -math.inf
        least = (logs.masked_fill(is_zero, 0).amin(-1, keepdim=True) - math.log(2)).clamp(max=floor)
        return torch.where(is_zero, least, logs)


def has_label_on_zero(rows: Predictions) -> bool:
    """Whether some label has the probability 0 exactly."""
    return bool(with_stats(rows, ["nll"]).stats["nll"].max() == math.inf)


def has_masks(rows: Predictions) -> bool:
    """Whether a logit of -inf rules its class out, and is not just the log of a rounded zero."""
    return rows.from_logits and not has_label_on_zero(rows)


def masked_classes(rows: Predictions) -> Tensor | None:
    """Returns where the output [N, C] is 0 whatever the map says, or None if nowhere."""
    masked = rows.gather() == -math.inf if has_masks(rows) else None
    return masked if masked is not None and masked.any() else None


def log_floor(rows: Predictions) -> float:
    """Returns a log-probability for zeros, which were rounded from less than all else seen."""
    logs = (Scores.of(chunk).log_probs().nan_to_num_(neginf=0) for chunk in rows.chunks())
    return float(torch.stack([chunk.min() for chunk in logs]).min()) - math.log(2)


def content_keys(values: Tensor) -> Tensor:
    """Returns a number for each row of values [N, D], which almost surely tells rows apart."""
    direction = torch.arange(1, values.shape[1] + 1, dtype=torch.float64, device=values.device)
    return (values * direction.sin()).sum(1)


def row_keys(rows: Predictions) -> Tensor:
    """Returns the keys of the log-probabilities, squashed so that no mask swamps them."""
    floor = log_floor(rows)
    return torch.cat([content_keys(Scores.of(x).log_probs(floor).asinh()) for x in rows.chunks()])


def in_fixed_order(rows: Predictions, keys: Tensor | None = None) -> Predictions:
    """Sorts by label and then by content, so that folds and batches ignore the order given.

    The content is ``keys`` [N], by default those of the log-probabilities.
    """
    keys = row_keys(rows) if keys is None else keys
    return rows.take(np.lexsort([*map(to_host, (rows.row_weights, keys, rows.labels))]))
