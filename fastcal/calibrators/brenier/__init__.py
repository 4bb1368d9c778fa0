"""Isotonic regression of vectors, by optimal transport."""

from fastcal.calibrators.brenier._calibrator import BrenierIsotonic
from fastcal.calibrators.brenier._regression import BrenierIsotonicRegression
