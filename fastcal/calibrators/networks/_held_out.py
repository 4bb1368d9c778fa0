"""The rows that the networks train on, and those that choose their epoch."""

from numpy.random import Generator
from torch import Tensor

from fastcal._core import Predictions
from fastcal.calibrators.base import Scores, content_keys, dealt, log_floor, tallied
from fastcal.metrics import with_copies


def with_held_out(
    examples: Predictions, random: Generator, inputs: Tensor | None = None
) -> tuple[Predictions, Tensor]:
    """The rows in a fixed order, and a mask of a fifth of them, which keeps clusters whole.

    Copies of a training row among the held-out ones would reward learning it by heart, so for
    scores they become a cluster. Rows of other ``inputs`` bring their clusters.
    """
    if inputs is None:
        examples, inputs = with_copies(examples), Scores.of(examples).log_probs(log_floor(examples))
    keys = content_keys(inputs.asinh())  # A mask of -1e30 must not swamp the rest of its row.
    examples, splits = dealt(tallied(examples, keys), 5, random)
    is_held = examples.labels.new_zeros(len(examples)).bool()
    is_held[splits[0][1]] = True
    return examples, is_held
