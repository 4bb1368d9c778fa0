"""What every calibrator shares: its interface, its view of the input, its module and its file."""

from fastcal.calibrators.base._calibrator import Calibrator
from fastcal.calibrators.base._estimator import (
    CALIBRATOR_KIND,
    ESTIMATORS,
    Estimator,
    unpack_estimator,
)
from fastcal.calibrators.base._features import FeatureCalibrator
from fastcal.calibrators.base._identity import Identity
from fastcal.calibrators.base._modules import Map, finish
from fastcal.calibrators.base._scores import Examples, Scores, as_counts, as_tensor, two_columns
