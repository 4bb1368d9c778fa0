"""An accumulator's state as tensors of fixed shape, for a caller that stores and joins them."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from fastcal._core import plain_torch, read_multilabel
from fastcal.metrics._accumulator import Accumulator
from fastcal.metrics._multilabel_summary import MultilabelSummary
from fastcal.metrics._reading import read_batch
from fastcal.metrics._summary import Summary


class TensorAccumulator(Accumulator):
    """An :class:`Accumulator` whose state can be taken out and put back.

    The states of two sets of rows add up to that of both. The exception is ``"refusal"``, of which
    the first that is not all zero stands.
    """

    def describe(self) -> str:
        """Returns the options as text."""
        return repr(self._settings | self._reading)

    @plain_torch()
    def empty_state(self, classes: int) -> dict[str, Tensor]:
        """Returns the state of no rows."""
        row, bins = torch.zeros(1, classes), self._settings["bins"]
        if "multilabel" in self._settings:
            summary = vars(
                MultilabelSummary.empty(read_multilabel(row, row, from_logits=True), bins)
            )
        else:
            batch = read_batch(row, [0], from_logits=True)
            summary = vars(Summary.empty(batch, self._settings["level"], bins))
        return summary | {"soft_labels": torch.tensor(0), "refusal": torch.tensor([0, 0, 0])}

    @plain_torch()
    def load(self, state: Mapping[str, Tensor], batches: int) -> None:
        """Continues from a state after so many batches. ``update`` may then change it in place."""
        self._state = {name: x.clone() if x.is_inference() else x for name, x in state.items()}
        sums = dict(self._state)
        del sums["soft_labels"]
        self._refusal, self._batches, self._has_soft_labels = sums.pop("refusal"), batches, False
        self._summary = (MultilabelSummary if "multilabel" in self._settings else Summary)(**sums)

    @plain_torch()
    def state(self) -> dict[str, Tensor]:
        """Returns the state, on the device of the one that was loaded. NaN marks sums not kept."""
        old = self._state
        new = vars(self._summary) | {"refusal": self._refusal}
        new["soft_labels"] = old["soft_labels"] + int(self._has_soft_labels)
        return {
            name: torch.full_like(x, math.nan) if new[name] is None else new[name].to(x.device)
            for name, x in old.items()
        }

    def metrics(self) -> dict[str, float] | None:
        """Returns the metrics of the state that was loaded, or None if it has no rows."""
        if self._summary.total == 0 and not self._state["refusal"].any():
            return None
        self._has_soft_labels = bool(self._state["soft_labels"])
        if self._summary.square_gaps.isnan().any():
            self._summary.square_gaps = None
        return self.compute(distributed=False)
