"""Calibrators that train a small network, or that rework the last layer of the model."""

from fastcal.calibrators.networks._feature_clipping import FeatureClipping
from fastcal.calibrators.networks._icald import ICALDAdapter
from fastcal.calibrators.networks._icald_head import ICALDHeadAdapter
from fastcal.calibrators.networks._order_invariant import OrderInvariantNetwork
from fastcal.calibrators.networks._tilt_and_average import TiltAndAverage
