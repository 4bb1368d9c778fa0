"""The bins of the reliability diagram, which for a rare event are of equal mass."""

from typing import Any

from fastcal import metrics
from fastcal._core import Predictions
from fastcal._report._rows import measure
from fastcal.metrics import crowded_end, rare_bins


def suited_binning(rows: Predictions) -> str:
    is_rare = rows.classes == 2 and crowded_end(next(rows.pairs("positive"))) is not None
    return "mass" if is_rare else "width"


def reliability(rows: Predictions, bins: int, binning: str) -> list[dict[str, Any]]:
    bins = rare_bins(next(rows.pairs("positive")), bins) if binning == "mass" else bins
    table = measure(metrics.reliability_bins, rows, bins=bins, binning=binning)
    entries = zip(*(column.tolist() for column in table), strict=True)
    return [dict(zip(table._fields, entry, strict=True)) for entry in entries]
