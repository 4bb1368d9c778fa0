"""The ICALD adapter over logits or probabilities."""

import math

from torch import Tensor

from fastcal._core import Predictions, generator
from fastcal.calibrators.base import Map, Scores, log_floor, masked_classes
from fastcal.calibrators.networks._held_out import with_held_out
from fastcal.calibrators.networks._icald_fit import AnchoredAdapter


def _read(scores: Scores, floor: float, masks: bool) -> tuple[Tensor, None, Tensor | None]:
    return scores.log_probs(floor), None, scores.raw == -math.inf if masks else None


class ICALDAdapter(AnchoredAdapter, name="icald"):
    """Multiplies each row's centred logits by positive factors from a small network.

    The network reads the scores and an anchor q in [0, 1], and its factors start at exactly 1.
    One factor for all rows is fitted first, which is temperature scaling. The network then trains
    on the NLL at q = 1 plus ``beta`` times the gap between confidence and random anchors. A fifth
    of the rows is held out to choose the epoch and the anchor, and if no epoch helps there, or
    under 50 rows are wrong, the result is temperature scaling.

    Use it with thousands of rows, when the right temperature varies between rows or classes. It can
    change the predicted class. For a head's parameters or a model's features, see
    :class:`ICALDHeadAdapter`. From Sheng and Henao, "From Individual Calibration to Reliable
    Classifiers: ALD Parameterization with mPAIC Guarantees". The network's design is fastcal's.

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        beta: The weight of the anchor penalty.
        anchors: How many anchors to draw for each batch.
        anchor: ``"best"`` predicts at the one of 1, 0.95, ..., 0 with the least held-out NLL.
            ``"mean"`` averages over all anchors. That gets worse as the penalty takes hold, so
            unless ``beta`` is 0 it is likely that no epoch helps.
        hidden_features: The width of the hidden layer.
        learning_rate: Of Adam.
        max_epochs: Training stops sooner, after 8 epochs without a gain.
        random_state: For the held-out rows, the first weights, the batches and the anchors.

    Attributes:
        anchor_: Where it predicts: a number, or ``"mean"``.
        n_epochs_: How long the network that was kept had trained; 0 if training did not help.

    Example:
        >>> adapter = fastcal.calibrators.ICALDAdapter(random_state=0)
        >>> adapter.fit([0.99] * 4, [1, 1, 1, 0]).predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """

    _saved = ("_floor_",)

    def _fit(self, examples: Predictions) -> list[Warning]:
        random = generator(self.random_state)
        examples, is_held = with_held_out(examples, random)
        self._floor_ = log_floor(examples)
        logs = Scores.of(examples).log_probs(self._floor_)
        return self._train(
            examples,
            "softmax",
            None,
            logs,
            None,
            masked_classes(examples),
            is_held=is_held,
            random=random,
        )

    def _map(self) -> Map:
        return self._adapter_map(Map(_read, floor=self._floor_, masks=self._masks_))
