"""Choosing a calibrator: by name, by cross-validation, and around a scikit-learn classifier."""

from fastcal.calibrators.selection._auto import Auto
from fastcal.calibrators.selection._by_name import make, names
from fastcal.calibrators.selection._candidates import rare_event
from fastcal.calibrators.selection._cross_validation import sample_size
from fastcal.calibrators.selection._held_out import cross_validate
from fastcal.calibrators.selection._wrapper import CalibratedClassifier
