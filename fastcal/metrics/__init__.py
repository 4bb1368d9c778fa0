"""Measures of calibration, with tests and intervals.

A metric is ``f(probs, labels, **options)`` and gives a float. It takes tensors, arrays, pandas
objects, memory maps and lists, and reads them where they lie. ``probs`` is [..., C], or a vector or
single column of P(class 1), and ``labels`` is [...]. Besides its own, each takes these options:

from_logits:
    Whether the scores are logits or log-probabilities. This is never guessed.
sample_weight:
    How much each row counts. Only ratios matter, and a row is still one observation.
counts:
    How many observations each row stands for. The result is that of repeating the rows.
clusters:
    A name for each row, shared by rows that are not independent, such as those of one patient.
multilabel:
    Whether each class has its own probability and label, 0 or 1. The mean over classes is taken.
class_dim:
    The axis of the classes, such as 1 for [B, C, H, W]. By default it is the last.
classes:
    The label of each column, if labels are not 0 to C - 1; or a mapping of those to names.
ignore_index:
    Rows with this label, by default -100, are left out.
"""

from fastcal.metrics._accumulator import Accumulator
from fastcal.metrics._bins import (
    bin_totals,
    check_bins,
    group_totals,
    width_bins,
    width_edges,
)
from fastcal.metrics._calibration_test import (
    FEWEST_TEST_DRAWS,
    TEST_DRAWS,
    CalibrationTest,
    calibration_test,
)
from fastcal.metrics._chance import noise_floors, pvalues
from fastcal.metrics._compare import compare
from fastcal.metrics._copies import with_copies, with_multilabel_copies
from fastcal.metrics._ece import (
    ReliabilityBins,
    classwise_ece,
    ece,
    ece_by_class,
    reliability_bins,
    simplex_ece,
    squared_ece,
)
from fastcal.metrics._error_intervals import ece_interval, skce_interval
from fastcal.metrics._evaluate import evaluate
from fastcal.metrics._feature_groups import FeatureGroup, group_x_ece, worst_feature_group
from fastcal.metrics._fisher import fisher_ratio
from fastcal.metrics._groups import ece_by_group, group_ece, group_y_ece, read_grouping
from fastcal.metrics._individual import mpaic_delta, mpaic_error, pacc_bound, paic_bound
from fastcal.metrics._kce import kce, kce_upper_bound, skce
from fastcal.metrics._kernel_problem import MOST_WIDENED, Bandwidth, kernel_problem, sampled
from fastcal.metrics._mean_interval import Interval, mean_interval
from fastcal.metrics._multicalibration import MulticalibrationTest, Segment, multicalibration_test
from fastcal.metrics._multilabel import each_class, pooled_evenly
from fastcal.metrics._noise_floor import ece_noise_floor
from fastcal.metrics._plugin_kce import plugin_kce
from fastcal.metrics._ranking import auc, auc_and_average_precision, average_precision
from fastcal.metrics._rare import crowded_end, rare_bins, root_ticks
from fastcal.metrics._reading import (
    USUAL_STATS,
    Options,
    bad_rows,
    check_scores,
    read,
    read_batch,
    with_stats,
)
from fastcal.metrics._redraw import redraw_work
from fastcal.metrics._score_intervals import (
    accuracy_interval,
    brier_interval,
    nll_interval,
)
from fastcal.metrics._scores import (
    ZERO_PROBABILITY,
    Decomposition,
    accuracy,
    brier,
    brier_decomposition,
    nll,
)
from fastcal.metrics._smooth import smooth_ece
from fastcal.metrics._tensor_state import TensorAccumulator
from fastcal.metrics._totals import Totals, binomial_interval

__all__ = [
    "Accumulator",
    "CalibrationTest",
    "Decomposition",
    "FeatureGroup",
    "Interval",
    "MulticalibrationTest",
    "ReliabilityBins",
    "Segment",
    "accuracy",
    "accuracy_interval",
    "auc",
    "average_precision",
    "brier",
    "brier_decomposition",
    "brier_interval",
    "calibration_test",
    "classwise_ece",
    "compare",
    "ece",
    "ece_by_class",
    "ece_by_group",
    "ece_interval",
    "ece_noise_floor",
    "evaluate",
    "fisher_ratio",
    "group_ece",
    "group_x_ece",
    "group_y_ece",
    "kce",
    "kce_upper_bound",
    "mpaic_delta",
    "mpaic_error",
    "multicalibration_test",
    "nll",
    "nll_interval",
    "pacc_bound",
    "paic_bound",
    "plugin_kce",
    "reliability_bins",
    "simplex_ece",
    "skce",
    "skce_interval",
    "smooth_ece",
    "squared_ece",
    "worst_feature_group",
]
