"""Post-hoc calibrators: scikit-learn estimators from a model's scores to better probabilities."""

from fastcal._core import register_pickled_modules
from fastcal.calibrators._calibrate import calibrate
from fastcal.calibrators._prior_shift import adjust_prior, estimate_prior
from fastcal.calibrators.base import (
    CALIBRATOR_KIND,
    Calibrator,
    Identity,
    sampled,
    unpack_estimator,
)
from fastcal.calibrators.binning import HistogramBinning, Isotonic, IterativePartitioning, VennAbers
from fastcal.calibrators.brenier import BrenierIsotonic, BrenierIsotonicRegression
from fastcal.calibrators.groups import Multicalibration
from fastcal.calibrators.linear import (
    BetaCalibration,
    DirichletCalibration,
    EnsembleTemperatureScaling,
    MatrixScaling,
    PlattScaling,
    QuadraticScaling,
    SplineCalibration,
    StructuredMatrixScaling,
    StructuredVectorScaling,
    TemperatureScaling,
    VectorScaling,
)
from fastcal.calibrators.multilabel import MultilabelScaling
from fastcal.calibrators.networks import (
    FeatureClipping,
    ICALDAdapter,
    ICALDHeadAdapter,
    OrderInvariantNetwork,
    TiltAndAverage,
)
from fastcal.calibrators.selection import (
    Auto,
    CalibratedClassifier,
    cross_validate,
    make,
    names,
    rare_event,
    sample_size,
)

__all__ = [
    "Auto",
    "BetaCalibration",
    "BrenierIsotonic",
    "BrenierIsotonicRegression",
    "CalibratedClassifier",
    "Calibrator",
    "DirichletCalibration",
    "EnsembleTemperatureScaling",
    "FeatureClipping",
    "HistogramBinning",
    "ICALDAdapter",
    "ICALDHeadAdapter",
    "Identity",
    "Isotonic",
    "IterativePartitioning",
    "MatrixScaling",
    "Multicalibration",
    "MultilabelScaling",
    "OrderInvariantNetwork",
    "PlattScaling",
    "QuadraticScaling",
    "SplineCalibration",
    "StructuredMatrixScaling",
    "StructuredVectorScaling",
    "TemperatureScaling",
    "TiltAndAverage",
    "VectorScaling",
    "VennAbers",
    "names",
]

register_pickled_modules()
