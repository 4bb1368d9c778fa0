"""What `Auto` starts from when, among many classes, only a few are rare and one of those is off."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fastcal._core import Predictions
from fastcal.calibrators.base import Calibrator, Map, Scores
from fastcal.calibrators.selection._rare_classes import (
    rare_classes,
    rare_lines,
    rare_tables,
    rescaled,
)


def _with_lines(scores: Scores, lines: Tensor) -> Tensor:
    return rescaled(scores.probs(), lines)


@dataclass(kw_only=True, eq=False, repr=False)
class RareLines(Calibrator, name="rare_lines"):
    """A map that gives each rare class that is clearly off a line, and changes nothing else."""

    _saved = ("lines_",)
    _is_method = False
    _fits_in_chunks = True

    def _fit(self, examples: Predictions) -> None:
        lines = None
        if len(classes := rare_classes(examples)):
            tables = rare_tables(examples, lambda x: [Scores.of(examples.take(x)).probs()], classes)
            lines = rare_lines(tables, classes, examples.classes)
        self.lines_ = (
            np.array([[1.0], [0.0]]).repeat(examples.classes, 1) if lines is None else lines
        )

    def _map(self) -> Map:
        return Map(_with_lines, lines=self.lines_)
