"""The optimisers behind the calibrators."""

from fastcal.calibrators.solvers._common_factors import common_factors
from fastcal.calibrators.solvers._descent import (
    Descent,
    Network,
    column_scales,
    random_weight,
    zeros,
)
from fastcal.calibrators.solvers._designs import Diagonal, Full, Logistic
from fastcal.calibrators.solvers._newton import Solution, minimise
