"""One pass over scores for each row's largest, and its softmax denominator."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastcal import reference
from fastcal.ops._fused import kernels_for_arrays

_COPIED_SCORES = 2**18  # at a time, where they cannot be read as they lie


class Peaks(NamedTuple):
    values: NDArray[Any]  # NaN for a row that holds one
    places: NDArray[Any]  # the first column that holds the value
    sums: NDArray[Any]  # of exp(score - value), in float64; empty unless asked for


def row_peaks(scores: NDArray[Any], with_sums: bool = False) -> Peaks:
    """Takes float32 or float64 [N, C], in any layout."""
    rows, classes = scores.shape
    peaks = Peaks(np.empty(rows), np.empty(rows, np.int64), np.empty(rows if with_sums else 0))
    native = kernels_for_arrays()
    in_place = scores.flags.c_contiguous and scores.flags.aligned and native is not None
    step = max(rows if in_place else _COPIED_SCORES // classes, 1)
    for start in range(0, rows, step):
        part = scores if in_place else np.array(scores[start : start + step], order="C")
        outputs = [array[start : start + step] for array in peaks]
        if native is None:
            found = reference.row_peaks(torch.from_numpy(part), with_sums)
            for output, values in zip(outputs, found, strict=True):
                output[:] = values.numpy()
            continue
        kernels, context = native
        addresses = (array.ctypes.data if array.size else 0 for array in (part, *outputs))
        kernels.row_peaks(context, part.dtype == np.float64, *part.shape, *addresses)
    return peaks
