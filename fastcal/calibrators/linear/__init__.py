"""Calibrators that are linear in the logits or in a basis of them: the scalings and the spline."""

from fastcal.calibrators.linear._ensemble_temperature import EnsembleTemperatureScaling
from fastcal.calibrators.linear._logistic import BetaCalibration, PlattScaling, QuadraticScaling
from fastcal.calibrators.linear._scaling import (
    DirichletCalibration,
    MatrixScaling,
    StructuredMatrixScaling,
    StructuredVectorScaling,
    VectorScaling,
)
from fastcal.calibrators.linear._shrunk import ShrunkPlatt, Table, design_effects, shrunk_lines
from fastcal.calibrators.linear._spline import SplineCalibration
from fastcal.calibrators.linear._temperature import TemperatureScaling
