"""Division for sums that may be empty."""

import numpy as np

from fastcal._core import Array


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divides, and gives 0 where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
