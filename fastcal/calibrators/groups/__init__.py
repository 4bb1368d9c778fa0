"""The calibrator that also reads features, and so can repair the errors of single groups."""

from fastcal.calibrators.groups._calibrator import Multicalibration
