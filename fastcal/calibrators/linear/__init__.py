"""Calibrators that are linear in the logits: a temperature, and the other scalings."""

from fastcal.calibrators.linear._logistic import BetaCalibration, PlattScaling, QuadraticScaling
from fastcal.calibrators.linear._scaling import (
    DirichletCalibration,
    MatrixScaling,
    StructuredMatrixScaling,
    StructuredVectorScaling,
    VectorScaling,
)
from fastcal.calibrators.linear._shrunk import ShrunkPlatt, Table, design_effects, shrunk_lines
from fastcal.calibrators.linear._temperature import TemperatureScaling
