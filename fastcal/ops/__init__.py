"""The fused ops. Private: their public names are in ``fastcal`` itself."""

from fastcal.ops._backend import FallbackWarning, backend, build_info
from fastcal.ops._cdf import (
    HEAD_PARAMS,
    ald_log_probs,
    ald_nll,
    ald_probs,
    anchor_penalty,
    cdf_log_probs,
    cdf_probs,
    head_gaps,
    head_log_probs,
    head_nll,
    head_widths,
    icald_penalty,
    threshold,
)
from fastcal.ops._constants import constant
from fastcal.ops._diagnosis import describe_installation
from fastcal.ops._fused import is_readable
from fastcal.ops._kernel_sums import agreement_sums, detailed_sums, kernel_sums, median_distances
from fastcal.ops._labels import check_probabilities, checked_nll, class_indices, classes_last
from fastcal.ops._linear_row_stats import linear_row_stats
from fastcal.ops._median import median_bandwidth
from fastcal.ops._mmce import mmce_loss
from fastcal.ops._pair_options import (
    LEVELS,
    LOSS_KERNELS,
    MAX_WORK,
    check_bandwidth,
    check_work,
    work_limit,
)
from fastcal.ops._quadrants import quadrant_sums
from fastcal.ops._row_ladder import row_ladder
from fastcal.ops._row_pass import row_pass
from fastcal.ops._row_stats import row_stats
from fastcal.ops._smmd import smmd_loss
from fastcal.ops._tally import BIN_FIELDS, class_tally, new_sums, tally
from fastcal.ops._transport import transport
from fastcal.ops._uniform import draw_uniform
