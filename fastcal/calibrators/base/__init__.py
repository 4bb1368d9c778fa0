"""What every calibrator shares: its interface, its view of the input, its module and its file."""

from fastcal.calibrators.base._calibrator import Calibrator
from fastcal.calibrators.base._estimator import (
    CALIBRATOR_KIND,
    ESTIMATORS,
    Estimator,
    unpack_estimator,
)
from fastcal.calibrators.base._features import FeatureCalibrator, with_finite_scores
from fastcal.calibrators.base._folds import Splits, dealt, sampled, split_by, takes_groups, tallied
from fastcal.calibrators.base._identity import Identity
from fastcal.calibrators.base._modules import (
    Calibration,
    KeepsPrecision,
    Map,
    widest_float,
    without_zeros,
)
from fastcal.calibrators.base._scores import (
    Scores,
    content_keys,
    has_label_on_zero,
    has_masks,
    in_fixed_order,
    log_floor,
    masked_classes,
)
from fastcal.calibrators.base._weights import (
    as_counts,
    typical_weights,
    with_relative_weights,
)
