"""Calibration of scores in which each class is a binary problem of its own."""

from fastcal.calibrators.multilabel._scaling import MultilabelScaling
