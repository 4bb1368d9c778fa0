"""One pass that counts and sums forecasts in bins of equal width."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcal.ops._fused import kernels_for_arrays

_MOST_BINS = 4096  # each run of rows has its own totals


def tally_widths(
    forecasts: NDArray[Any], outcomes: NDArray[Any], edges: NDArray[Any]
) -> NDArray[Any] | None:
    """[bins, outcome, (count, sum)], or None where the metrics' own NumPy form has to serve.

    A row of ``edges`` holds the most that counts as its bin's lower edge, and two aliases of that.
    """
    native = kernels_for_arrays()
    if native is None or len(edges) > _MOST_BINS:
        return None
    totals = np.empty((len(edges), 2, 2))
    given = zip((forecasts, outcomes, edges), (np.float64, np.bool_, np.float64), strict=True)
    alive = [np.require(array, dtype, ["C", "A"]) for array, dtype in given]
    kernels, context = native
    kernels.tally(context, len(forecasts), len(edges), *(x.ctypes.data for x in (*alive, totals)))
    return totals
