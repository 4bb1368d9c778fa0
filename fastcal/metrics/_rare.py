"""When a reliability diagram is of a rare event, and the axes that it then has."""

import math

import torch

from fastcal._core import Pairs

_EVENTS_TO_A_BIN, _FEWEST_BINS = 5, 5
_LEAST_TICK_GAP = 0.16  # This is a share of the axis.


def crowded_end(pairs: Pairs) -> int | None:
    """Returns 0 or 1 if most rows and events crowd into the few bins at that end, or else None."""
    forecasts, weights = pairs.forecasts, pairs.weights
    shares = forecasts.new_ones(len(forecasts)) if weights is None else weights
    shares = shares / shares.sum()
    end = int(shares @ forecasts > 0.5)
    risks = 1 - forecasts if end else forecasts
    mean = float(shares @ risks)
    # The second test fails for a model that is sure of the events that it expects.
    return end if mean < 0.1 and float(shares @ risks.square()) < mean / 2 else None


def rare_bins(pairs: Pairs, bins: int) -> int:
    """Limits the bins to as many as the events can fill, since bins without one only zigzag."""
    counts = torch.ones_like(pairs.forecasts) if pairs.counts is None else pairs.counts
    events = int(min(counts[pairs.outcomes].sum(), counts[~pairs.outcomes].sum()))
    return min(bins, max(events // _EVENTS_TO_A_BIN, _FEWEST_BINS))


def root_ticks(largest: float) -> list[float]:
    """Returns round ticks for a square-root axis. The last is its end, just past ``largest``."""
    largest = min(max(1.2 * largest, 1e-12), 1)
    power = math.ceil(math.log10(largest))
    steps = [float(f"{digit}e{k}") for k in range(power, power - 4, -1) for digit in (5, 2, 1)]
    ticks = [min(step for step in steps if step >= largest * (1 - 1e-9))]
    gap = _LEAST_TICK_GAP * math.sqrt(ticks[0])
    for step in steps:
        if gap / 1.5 <= math.sqrt(step) <= math.sqrt(ticks[-1]) - gap:
            ticks.append(step)
    return [0.0, *reversed(ticks)]
