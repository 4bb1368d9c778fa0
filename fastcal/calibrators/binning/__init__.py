"""Calibrators that look scores up in a table."""

from fastcal.calibrators.binning._histogram import HistogramBinning
from fastcal.calibrators.binning._isotonic import Isotonic
from fastcal.calibrators.binning._one_vs_rest import log_odds, outcomes, toward_uniform
from fastcal.calibrators.binning._partitioning import IterativePartitioning
from fastcal.calibrators.binning._venn_abers import VennAbers
