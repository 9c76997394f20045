"""The estimator for every stratified sample: weighted counts, and draws of what they could be.

The draws are a Bayesian bootstrap within each stratum. Resampling alone would take a stratum that
shows no harm, or no mistake, to have none. So each draw also changes the sampled value of about
half a row, as Jeffreys' interval does for a share, mostly where rows have the largest weights.

`sampled_labels.py` and `sampled_answers.py` say what was sampled. docs/reference/statistics.md has
the method and its measured coverage.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guardeval.scoring.results.figures import OUTCOMES, Figure, Floats, MetricFormula

Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
DRAWS = 10_000
TP, TN, FP, FN, NOT_COUNTED = range(5)  # the first four are in the order of OUTCOMES
AS_COUNTS = np.eye(NOT_COUNTED + 1)[:, :NOT_COUNTED]  # by outcome: what one row adds to the counts
# By outcome: the one that the opposite verdict has, and a number for its label.
_OPPOSITE = np.array([FN, FP, TN, TP, NOT_COUNTED])
_LABEL = np.array([1, 0, 0, 1, 2])
_UNSEEN_ROWS = 0.5
# --precision stops once its sample looks precise enough, which favours samples with few mistakes.
_UNSEEN_ROWS_OF_PRECISION = 2.0


class ResampledCounts(NamedTuple):
    """Both are by draw, run and outcome."""

    resampled: Floats
    unseen: Floats  # what to add for the kinds of row that the sample may have missed


@dataclass(frozen=True)
class EstimatedCounts:
    """One cell's counts of the OUTCOMES over all its rows, for one run or for a pair."""

    counts: Floats  # by run and outcome
    draw: Callable[[], ResampledCounts]  # called only if an interval is wanted
    # By outcome. With labels on flagged rows alone, say, nothing is known of tn and fn.
    is_known: Booleans = field(default_factory=lambda: np.ones(len(OUTCOMES), bool))

    @cached_property
    def resampled_counts(self) -> ResampledCounts:
        return self.draw()

    def can_estimate_metric(self, ratio: MetricFormula) -> bool:
        return bool(self.is_known[np.array(ratio.whole) > 0].all())

    def metric_or_paired_difference(self, ratio: MetricFormula) -> float | None:
        """Give the figure in percent, or for a pair the second run's minus the first's."""
        if not self.can_estimate_metric(ratio) or not (self.counts @ ratio.whole).all():
            return None
        return float(metric_or_difference_per_resample(ratio, self.counts[None], self.counts)[0])

    def resample_metric(self, ratio: MetricFormula) -> Floats | None:
        return resample_pooled_metric(ratio, [self])

    def metric_with_interval(self, ratio: MetricFormula) -> Figure:
        return figure_with_interval(
            self.metric_or_paired_difference(ratio), self.resample_metric(ratio)
        )


def resample_pooled_metric(
    ratio: MetricFormula, cells: Sequence[EstimatedCounts], cells_in_average: int = 1
) -> Floats | None:
    """Draw a figure of some cells' rows taken together, or null where it is undefined."""
    counts = np.sum([cell.counts for cell in cells], axis=0)
    if (
        not all(cell.can_estimate_metric(ratio) for cell in cells)
        or not (counts @ ratio.whole).all()
    ):
        return None
    resampled, unseen = (
        sum(each) for each in zip(*(cell.resampled_counts for cell in cells), strict=True)
    )
    # Over many cells, the unseen rows would shift the draws further than they widen them.
    excess = 1 - max(cells_in_average, len(cells)) ** -0.5
    drawn = np.asarray(resampled + unseen - excess * np.mean(unseen, axis=0))
    return metric_or_difference_per_resample(ratio, drawn.clip(0), counts)


def metric_or_difference_per_resample(
    ratio: MetricFormula, drawn: Floats, observed: Floats | None
) -> Floats:
    """Compute each draw's figure, or a pair's difference. An undefined one is the `observed`."""
    if observed is not None:
        drawn = np.where((drawn @ ratio.whole > 0)[..., None], drawn, observed)
    values = ratio.percent_from_counts(drawn)
    return values[:, 1] - values[:, 0] if values.shape[1] == 2 else values[:, 0]


def figure_with_interval(value: float | None, draws: Floats | None) -> Figure:
    """Take the middle 95% of the draws, widened where it would leave out the value itself."""
    if draws is None or value is None:
        return Figure(value)
    ends = [*np.percentile(draws, [2.5, 97.5]), value]
    return Figure(value, float(min(ends)), float(max(ends)))


@dataclass(frozen=True)
class StratifiedResampler:
    """Sampled rows, grouped by stratum, by what they show, and by the size of their weight.

    Drawing takes time in proportion to the kinds, however many rows there are.
    """

    example: Integers  # the position of one of the kind's rows
    stratum: Integers  # numbered from 0, in ascending order
    band: Integers  # shared by the kinds of one stratum whose weights are within a factor of two
    rows: Floats
    total: Floats  # of the weights
    effective_rows: Floats  # Kish's: fewer than `rows` if weights differ, or rows share a unit
    stratum_rows: Floats  # by stratum: its sampled rows, also those that were filtered out

    @classmethod
    def from_rows(
        cls,
        shown: Integers,
        weight: Floats,
        stratum: Integers,
        stratum_rows: Floats,
        unit: Integers | None = None,
    ) -> "StratifiedResampler":
        """Group rows. `shown` numbers what each row shows, such as its verdicts and its label."""
        band = _number_distinct_pairs(stratum, np.frexp(weight)[1])
        kind = _number_distinct_pairs(band, shown)
        example = np.unique(kind, return_index=True)[1]
        cluster = np.arange(len(kind)) if unit is None else _number_distinct_pairs(kind, unit)
        total = _sum_by_group(kind, weight)
        squares = _sum_by_group(kind, weight * _sum_by_group(cluster, weight)[cluster])
        _, first, strata = np.unique(stratum[example], return_index=True, return_inverse=True)
        return cls(
            example=example,
            stratum=strata,
            band=band[example],
            rows=_sum_by_group(kind, np.ones(len(kind))),
            total=total,
            effective_rows=total**2 / squares,
            stratum_rows=stratum_rows[example][first],
        )

    @property
    def weight_per_effective_row(self) -> Floats:
        return self.total / self.effective_rows

    def resample_totals(self, random: np.random.RandomState, draws: int, is_finite: bool) -> Floats:
        """Draw each kind's total. If `is_finite`, rows that were sampled add no uncertainty."""
        rows, total = (_sum_by_group(self.stratum, each) for each in (self.rows, self.total))
        weight, size = total / rows, self.stratum_rows
        # A group has only some of a stratum's rows, and how many it has is itself uncertain.
        others = (size - rows).clip(0)
        drawn = self.weight_per_effective_row * random.standard_gamma(
            self.effective_rows, (draws, len(self.rows))
        )
        drawn_others = weight * random.standard_gamma(others, (draws, len(rows)))
        starts = np.searchsorted(self.stratum, np.arange(len(rows)))
        drawn_total = np.add.reduceat(drawn, starts, axis=1) + drawn_others
        # One row cannot show a stratum's variance, so its total is left free to vary.
        drawn *= np.where(size > 1, (total + weight * others) / drawn_total, 1)[:, self.stratum]
        # The Bayesian bootstrap divides a variance by n + 1, where n - 1 is unbiased.
        variance = np.where(size > 1, (size + 1) / (size - 1).clip(1), 1)
        variance *= (1 - 1 / weight).clip(0) if is_finite else 1
        totals: Floats = self.total + np.sqrt(variance)[self.stratum] * (drawn - self.total)
        return totals.clip(0)

    def draw_unseen_flip_fractions(
        self, group: Integers, random: np.random.RandomState, draws: int, is_finite: bool
    ) -> Floats:
        """Draw the share of each kind that has the other value: the unseen rows of each `group`."""
        unsampled = (
            (1 - 1 / self.weight_per_effective_row).clip(0)
            if is_finite
            else np.ones(len(self.rows))
        )
        alike = _number_distinct_pairs(self.band, group)
        impact = (
            self.rows
            / _sum_by_group(alike, self.rows)[alike]
            * (self.weight_per_effective_row * unsampled) ** 2
        )
        rows = _UNSEEN_ROWS_OF_PRECISION if is_finite else _UNSEEN_ROWS
        shape = rows * impact / _sum_by_group(group, impact)[group].clip(1e-300)
        unseen = random.standard_gamma(shape, (draws, len(shape)))
        shares: Floats = unsampled * unseen / (unseen + self.effective_rows)
        return shares

    def draw_count_changes_from_verdict_flips(
        self, totals: Floats, outcome: Integers, random: np.random.RandomState, is_finite: bool
    ) -> Floats:
        """Draw what the counts gain if unseen rows of each label have the opposite verdict."""
        changed = totals * self.draw_unseen_flip_fractions(
            _LABEL[outcome], random, len(totals), is_finite
        )
        gains: Floats = changed @ (AS_COUNTS[_OPPOSITE[outcome]] - AS_COUNTS[outcome])
        return gains


def _number_distinct_pairs(first: Integers, second: NDArray[np.integer]) -> Integers:
    """Number the distinct pairs from 0, in ascending order."""
    second = second - second.min()
    return np.unique(first * (int(second.max()) + 1) + second, return_inverse=True)[1]


def _sum_by_group(group: Integers, values: Floats) -> Floats:
    return np.bincount(group, values).astype(np.float64)
