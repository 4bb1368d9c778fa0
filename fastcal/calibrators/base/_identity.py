"""The calibrator that changes nothing."""

from fastcal._core import Predictions
from fastcal.calibrators.base._calibrator import Calibrator
from fastcal.calibrators.base._modules import Map
from fastcal.calibrators.base._scores import Scores


class Identity(Calibrator, name="identity"):
    """Gives back the model's own probabilities, with each row scaled to add up to 1.

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
    """

    _fits_in_chunks = True

    def _fit(self, examples: Predictions) -> None:
        pass

    def _map(self) -> Map:
        return Map(Scores.probs)

    def _keeps_argmax(self) -> bool:
        return True
