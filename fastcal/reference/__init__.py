"""The pure-PyTorch twin of every op, under the same name.

Twins are written to be read. They take float32 or float64 tensors and int64 labels and check
nothing; for the checks, call the op itself under ``fastcal.backend("reference")``.
"""

from fastcal.reference._batched_sums import agreement_sums, detailed_sums, medians
from fastcal.reference._cdf import (
    ald_log_probs,
    ald_nll,
    ald_probs,
    anchor_gaps,
    anchor_penalty,
    cdf_log_probs,
    cdf_probs,
    head_nll,
    head_params,
    icald_penalty,
    nll,
    softmax_log_probs,
)
from fastcal.reference._families import FAMILIES
from fastcal.reference._kernel_sums import (
    MMCE_FLOOR,
    median_bandwidth,
    mmce_loss,
    not_probabilities,
    smmd_loss,
    smmd_of_rows,
    top_label_pairs,
    widest,
)
from fastcal.reference._quadrants import quadrant_sums
from fastcal.reference._rows import (
    LADDER,
    RowStats,
    bin_indices,
    linear_row_stats,
    row_fields,
    row_ladder,
    row_stats,
    tally,
)
from fastcal.reference._transport import Plan, transport

__all__ = [
    "ald_log_probs",
    "ald_nll",
    "ald_probs",
    "anchor_penalty",
    "cdf_log_probs",
    "cdf_probs",
    "icald_penalty",
    "linear_row_stats",
    "median_bandwidth",
    "mmce_loss",
    "row_stats",
    "smmd_loss",
]
