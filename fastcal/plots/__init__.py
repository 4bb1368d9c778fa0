"""Plots. Each takes ``ax``, or makes a figure, and returns what it drew. Needs the extra ``plot``.

matplotlib is imported when the first plot is drawn.
"""

from fastcal.plots._distortion import DistortionCurve, distortion_curve
from fastcal.plots._history import TrainingHistory, training_history
from fastcal.plots._map import CalibrationMap, calibration_map
from fastcal.plots._reliability import ReliabilityCurve, ReliabilityDiagram, reliability_diagram

__all__ = [
    "CalibrationMap",
    "DistortionCurve",
    "ReliabilityCurve",
    "ReliabilityDiagram",
    "TrainingHistory",
    "calibration_map",
    "distortion_curve",
    "reliability_diagram",
    "training_history",
]
