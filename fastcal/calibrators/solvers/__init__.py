"""The optimisers behind the calibrators."""

from fastcal.calibrators.solvers._common_factors import common_factors
from fastcal.calibrators.solvers._descent import (
    Descent,
    Network,
    column_scales,
    random_weight,
    zeros,
)
from fastcal.calibrators.solvers._designs import Design, MatrixDesign
from fastcal.calibrators.solvers._logistic_regression import Regressed, Regressions, regress
from fastcal.calibrators.solvers._newton import Batch, minimise
from fastcal.calibrators.solvers._passes import MOST_KEPT, Passes, passes_over
from fastcal.calibrators.solvers._smoothing_spline import KNOTS, Curve, smoothing_spline
