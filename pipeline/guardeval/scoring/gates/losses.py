"""The rule of `--fail-below`: which changes from the first run are losses that fail it."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from guardeval.scoring.results.figures import METRICS, Figure, Metric

# The most that Holm's test may fail an equally good run, over all figures together. One-sided.
FALSE_FAILURE_RATE = 0.1
_Z_95 = 1.96


class MetricChange(NamedTuple):
    """One figure of a run minus the first run's, on the same rows."""

    where: str  # a cell, an average, a kind of variant or a stream
    metric: Metric | None  # null for a headline that mixes metrics
    delta: Figure
    p_value: float | None  # two-sided
    rows: int = 0  # the labelled rows that it is of; 0 for an average

    @property
    def points_lost(self) -> Figure:
        """The change, with a worse figure as positive."""
        if self.metric and METRICS[self.metric].lower_is_better:
            return self.delta
        value, low, high = (None if each is None else -each for each in self.delta)
        return Figure(value, high, low)


def significant_losses(changes: Sequence[MetricChange], points: float) -> list[MetricChange]:
    """Pick the losses of more than `points` that are not chance.

    Either the whole 95% interval is past `points`, or it excludes 0 and the loss is significant
    after Holm's correction.
    """
    largest_p = _holm_p_value_cutoff(changes)
    return [
        each
        for each in changes
        if (least := each.points_lost.low) is not None and least > 0
        if least > points
        or (
            round(each.points_lost.value or 0, 9) > points and _one_sided_p_value(each) <= largest_p
        )
    ]


def smallest_detectable_loss(
    change: MetricChange, changes: Sequence[MetricChange], points: float
) -> float:
    """Estimate how many points of newly wrong rows would fail this one of the `changes`."""
    _, low, high = change.delta
    # In rows. Each newly wrong row adds 1 to the variance.
    variance = (((high or 0) - (low or 0)) / (2 * _Z_95) * change.rows / 100) ** 2

    def smallest_loss_beyond_margin(margin: float, z: float) -> float:
        deviation = (z + math.sqrt(z**2 + 4 * (variance + margin * change.rows / 100))) / 2
        return 100 * (deviation**2 - variance) / change.rows

    z_holm = NormalDist().inv_cdf(
        1 - FALSE_FAILURE_RATE / len(_sorted_one_sided_loss_p_values(changes))
    )
    significant = max(points, smallest_loss_beyond_margin(0, max(z_holm, _Z_95)))
    return min(significant, smallest_loss_beyond_margin(points, _Z_95))


def _one_sided_p_value(change: MetricChange) -> float:
    """Give the one-sided p-value of a loss."""
    if change.p_value is None or (change.points_lost.value or 0) <= 0:
        return 1
    return change.p_value / 2


def _sorted_one_sided_loss_p_values(changes: Sequence[MetricChange]) -> list[float]:
    """Sort them. An average that only repeats another one is not another test."""
    averages = {(each.metric, each.delta): each for each in changes if not each.rows}
    return sorted(
        map(_one_sided_p_value, [*(each for each in changes if each.rows), *averages.values()])
    )


def _holm_p_value_cutoff(changes: Sequence[MetricChange]) -> float:
    """Holm's step-down test: give the largest p-value that it rejects, or 0."""
    p_values, largest = _sorted_one_sided_loss_p_values(changes), 0.0
    for rejected, p_value in enumerate(p_values):
        if p_value > FALSE_FAILURE_RATE / (len(p_values) - rejected):
            break
        largest = p_value
    return largest
