"""The calibrator that changes nothing."""

from dataclasses import dataclass

from torch import Tensor

from fastcal._core import Predictions, check_number
from fastcal.calibrators.base._calibrator import Calibrator
from fastcal.calibrators.base._modules import Map
from fastcal.calibrators.base._scores import Scores, normalised


def _own(scores: Scores) -> Tensor:
    return scores.probs() if scores.from_logits else normalised(scores.raw.clamp(min=0))


def _smoothed(scores: Scores, smoothing: float) -> Tensor:
    return (1 - smoothing) * scores.probs() + smoothing / scores.raw.shape[-1]


@dataclass(kw_only=True, eq=False, repr=False)
class Identity(Calibrator, name="identity"):
    """Gives back the model's own probabilities, zeros included. Rows are scaled to add up to 1.

    Args:
        smoothing: The share of the uniform distribution in the output.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Example:
        >>> calibrator = fastcal.calibrators.Identity(smoothing=0.5).fit([0.2, 0.9], [0, 1])
        >>> calibrator.predict_proba([1.0])
        array([[0.25, 0.75]])
    """

    smoothing: float = 0.0

    _saved = ("_smoothing_",)
    _smoothing_ = 0.0  # Calibrators that were saved without a smoothing get this one.
    _fits_in_chunks = True

    def _fit(self, examples: Predictions) -> None:
        self._smoothing_ = check_number("smoothing", self.smoothing, 0, 1)

    def _map(self) -> Map:
        return Map(_smoothed, smoothing=self._smoothing_) if self._smoothing_ else Map(_own)

    def _keeps_argmax(self) -> bool:
        return self._smoothing_ < 1

    def _changes_nothing(self) -> bool:
        return not self._smoothing_
