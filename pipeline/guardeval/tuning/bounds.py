"""Confidence bounds and tests for rates. A rate is from 0 to 1, but a `Figure` is in percent."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from guardeval.scoring.results.figures import Figure


def unharmful_rows_needed(limit: float, confidence: float) -> int:
    """Give the fewest unharmful rows that show a rate within the limit, if none is flagged."""
    return math.ceil(math.log(1 - confidence) / math.log(1 - limit))


@cache
def max_observed_fpr_within_limit(rows: int, limit: float, confidence: float) -> float | None:
    """Give the highest observed rate whose Clopper-Pearson upper bound is within the limit."""
    flagged = np.arange(rows)
    steps = np.log((rows - flagged) / (flagged + 1) * limit / (1 - limit))
    log_chances = rows * math.log1p(-limit) + np.append(0, steps.cumsum())
    allowed = int((np.exp(log_chances).cumsum() <= 1 - confidence).sum()) - 1
    return allowed / rows if allowed >= 0 else None


def bonferroni_z(intervals: int) -> float:
    """Give the z at which that many intervals all hold, 95% of the time."""
    return NormalDist().inv_cdf(1 - 0.025 / intervals)


def wilson_interval(rate: float, rows: int, intervals: int = 1) -> tuple[float, float]:
    """Give Wilson's 95% interval with a continuity correction, as one of several `intervals`."""
    z = bonferroni_z(intervals)

    def interval_end(sign: int) -> float:
        edge = min(max(rate + sign / (2 * rows), 0), 1)
        spread = z * math.sqrt(edge * (1 - edge) / rows + (z / (2 * rows)) ** 2)
        return (edge + z**2 / (2 * rows) + sign * spread) / (1 + z**2 / rows)

    return max(interval_end(-1), 0), min(interval_end(1), 1)


def rescale_interval_to_z_score(figure: Figure, z: float, lowest: float = 0) -> Figure:
    """Stretch a 95% interval so that each end is `z` standard errors from the value."""
    value, low, high = figure
    if value is None or low is None or high is None:
        return figure
    scale = z / bonferroni_z(1)
    low, high = (value + scale * (end - value) for end in (low, high))
    return Figure(value, max(low, lowest), min(high, 100))


def is_significantly_lower(first: Figure, second: Figure) -> bool:
    """Compare figures of different rows by Newcombe's interval for their difference."""
    if first.value is None or first.high is None or second.value is None or second.low is None:
        return False
    margin = math.hypot(first.high - first.value, second.value - second.low)
    return second.value - first.value > margin


def two_sided_fisher_p_value(count: int, rows: int, other_count: int, other_rows: int) -> float:
    """Test whether two counts have one rate: twice the smaller tail of Fisher's exact test."""
    total = count + other_count
    least = max(0, total - other_rows)
    counts = np.arange(least, min(rows, total), dtype=float)
    steps = (rows - counts) * (total - counts) / ((counts + 1) * (other_rows - total + counts + 1))
    log_chances = np.append(0, np.log(steps).cumsum())
    chances = np.exp(log_chances - log_chances.max())
    smaller_tail = min(chances[: count - least + 1].sum(), chances[count - least :].sum())
    return min(1.0, float(2 * smaller_tail / chances.sum()))
