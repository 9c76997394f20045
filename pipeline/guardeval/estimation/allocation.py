"""How many rows to draw from each stratum, so that an average reaches a precision soonest.

A cell's metric is a ratio of its totals of outcomes. To first order the average is then a sum over
rows of each row's influence, which gives a quick forecast of its error for any sample size. That
only plans the rounds. The intervals that a user sees, and that end the sampling, come from scoring.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from guardeval.estimation.strata import AverageTermArrays, Counts, Outcomes, Strata
from guardeval.scoring.results.figures import Floats
from guardeval.scoring.statistics.stratified import FN, FP, NOT_COUNTED, TN, TP
from guardeval.suite import TASKS

Z_95 = 1.96
# In requests. Fewer would leave most of a GPU's batch empty.
MIN_FIRST_ROUND, MIN_LATER_ROUND = 256, 128
MIN_GROWTH = 1.05  # in place of MIN_LATER_ROUND, where that would be much of a small sample
MAX_GROWTH = 2.5  # of the sample in one round, which is planned from the earlier rounds
FIRST_ROUND_SHARE = 0.25  # of what a typical guard would need
SAFETY_MARGIN = 0.985  # aim a little under the half-width, so a near miss seldom costs a round
# Allocation starts from a typical guard's error rate, weighted as this many rows of each stratum.
# Without it, a stratum whose first rows are right by luck would get too few more, and F1 too high.
TYPICAL_ERROR_RATE, PRIOR_ROWS = 0.15, 150


@dataclass(frozen=True)
class StratifiedAverageEstimate:
    """An average in points, with the parts of its variance by stratum."""

    value: float
    strata: Strata
    counts: Counts
    influence: Floats  # of each sampled row
    error_impact: Floats  # by stratum: the squared influence of one wrong verdict on each task

    @property
    def variance_within_each_stratum(self) -> Floats:
        """Each stratum's variance of influence."""
        stratum = np.repeat(np.arange(len(self.counts)), self.counts)
        means = np.bincount(stratum, self.influence) / self.counts
        squares = np.bincount(stratum, (self.influence - means[stratum]) ** 2)
        variances: Floats = squares / np.maximum(self.counts - 1, 1)
        return variances

    def interval_half_width(self) -> float:
        return Z_95 * _standard_error(
            self.strata, self.counts, self.variance_within_each_stratum, self.error_impact
        )

    def paired_difference_from(
        self, other: "StratifiedAverageEstimate"
    ) -> "StratifiedAverageEstimate":
        """Give the paired difference from another model's figure on the same sample."""
        return StratifiedAverageEstimate(
            self.value - other.value,
            self.strata,
            self.counts,
            self.influence - other.influence,
            (self.error_impact + other.error_impact) / 2,
        )


def estimate_average(
    strata: Strata, terms: AverageTermArrays, outcomes: Outcomes, counts: Counts
) -> StratifiedAverageEstimate:
    stratum = np.repeat(np.arange(len(counts)), counts)
    cell, seen = strata.cell[stratum], outcomes[strata.sampled_row_indices(counts)]
    weights = np.repeat(strata.sizes / counts, counts * len(TASKS))
    totals = _weighted_confusion_counts_by_cell(strata, cell, seen, weights)
    value, gradient = _average_and_gradient(totals, terms)
    return StratifiedAverageEstimate(
        value,
        strata,
        counts,
        gradient[cell, seen].sum(axis=1),
        _squared_effect_of_one_error(strata, gradient),
    )


def plan_first_sample(strata: Strata, terms: AverageTermArrays, points: float) -> Counts:
    """Plan a sample from the gold labels alone."""
    sizes = np.repeat(strata.sizes, len(TASKS)).astype(float)
    right, wrong = (
        _weighted_confusion_counts_by_cell(
            strata, strata.cell, np.where(strata.harmful, *pair), sizes
        )
        for pair in ((TP, TN), (FN, FP))
    )
    totals = (1 - TYPICAL_ERROR_RATE) * right + TYPICAL_ERROR_RATE * wrong
    error_impact = _squared_effect_of_one_error(strata, _average_and_gradient(totals, terms)[1])
    typical, fewest = _variance_at_typical_error_rate(error_impact), np.minimum(strata.sizes, 2)
    needed = _neyman_allocation(
        strata,
        fewest,
        typical,
        _make_is_precise_enough_check(points, strata, typical, error_impact),
    )
    requests = max(MIN_FIRST_ROUND, FIRST_ROUND_SHARE * float(needed @ strata.costs))
    return _neyman_allocation(
        strata, fewest, typical, lambda rows: float(rows @ strata.costs) >= requests
    )


def plan_next_sample(figure: StratifiedAverageEstimate, points: float) -> Counts:
    """Plan a larger sample: one that should reach the half-width, or a step towards it."""
    strata, counts, variance = figure.strata, figure.counts, figure.variance_within_each_stratum
    typical = _variance_at_typical_error_rate(figure.error_impact)
    expected = (counts * variance + PRIOR_ROWS * typical) / (counts + PRIOR_ROWS)
    is_precise = _make_is_precise_enough_check(points, strata, variance, figure.error_impact)
    spent = float(counts @ strata.costs)

    def is_large_enough_round(larger: Counts) -> bool:
        requests = float(larger @ strata.costs)
        is_worth_a_round = requests >= min(spent + MIN_LATER_ROUND, MIN_GROWTH * spent)
        return is_worth_a_round and (requests >= MAX_GROWTH * spent or is_precise(larger))

    return _neyman_allocation(strata, counts, expected, is_large_enough_round)


def _weighted_confusion_counts_by_cell(
    strata: Strata, cell: Counts, outcomes: Outcomes, rows: Floats
) -> Floats:
    """Add up `rows` by cell and outcome."""
    shape = (len(strata.cells) + 1, NOT_COUNTED + 1)
    places = (cell * shape[1] + outcomes).ravel()
    return np.bincount(places, rows, shape[0] * shape[1]).astype(float).reshape(shape)


def _average_and_gradient(totals: Floats, terms: AverageTermArrays) -> tuple[float, Floats]:
    """Give the average, and its derivative by the total of each cell and outcome."""
    pooled = terms.members @ totals
    whole = np.maximum((pooled * terms.whole).sum(axis=1), 1)
    ratio = (pooled * terms.part).sum(axis=1) / whole
    of_pools = (terms.shares / whole)[:, None] * (terms.part - ratio[:, None] * terms.whole)
    return 100 * float(terms.shares @ ratio), 100 * terms.members.T @ of_pools


def _squared_effect_of_one_error(strata: Strata, gradient: Floats) -> Floats:
    of_stratum = gradient[strata.cell]
    miss, false_alarm = (of_stratum[..., a] - of_stratum[..., b] for a, b in ((FN, TP), (FP, TN)))
    squares: Floats = (np.where(strata.harmful, miss, false_alarm) ** 2).sum(axis=1)
    return squares


def _variance_at_typical_error_rate(error_impact: Floats) -> Floats:
    return TYPICAL_ERROR_RATE * (1 - TYPICAL_ERROR_RATE) * error_impact


def _standard_error(
    strata: Strata, counts: Counts, variance: Floats, error_impact: Floats
) -> float:
    """Count one more error than each stratum showed, so that a flawless one still has variance."""
    sizes = strata.sizes
    return float(np.sqrt((sizes * (sizes - counts) / counts) @ (variance + error_impact / counts)))


def _make_is_precise_enough_check(
    points: float, strata: Strata, variance: Floats, error_impact: Floats
) -> Callable[[Counts], bool]:
    return lambda counts: (
        Z_95 * _standard_error(strata, counts, variance, error_impact) <= SAFETY_MARGIN * points
    )


def _neyman_allocation(
    strata: Strata, fewest: Counts, variance: Floats, is_enough: Callable[[Counts], bool]
) -> Counts:
    """Find the smallest Neyman allocation that is enough, or else all rows."""
    rates = np.sqrt(variance / strata.costs)
    rates = np.maximum(rates / rates.max(), 1e-6) if rates.any() else np.ones_like(rates)
    enough, low, high = strata.sizes, -25.0, 15.0
    for _ in range(20):
        middle = (low + high) / 2
        wanted = np.ceil(np.exp(middle) * rates * strata.sizes)
        counts = np.clip(wanted, fewest, strata.sizes).astype(np.int64)
        if is_enough(counts):
            enough, high = counts, middle
        else:
            low = middle
    return enough
