"""One task's rows, and what their labels say about any set of flags on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from guardeval.scoring.results.figures import METRICS, Figure, Floats, Metric
from guardeval.scoring.statistics.sampled_labels import PartlyLabelledCell
from guardeval.scoring.statistics.stratified import (
    figure_with_interval,
    metric_or_difference_per_resample,
    resample_pooled_metric,
)
from guardeval.scoring.steps.frames import SAMPLING
from guardeval.tuning.bounds import (
    bonferroni_z,
    max_observed_fpr_within_limit,
    rescale_interval_to_z_score,
    wilson_interval,
)
from guardeval.tuning.fitting import FlagRule, Flags

Integers = NDArray[np.int64]
SAMPLING_COLUMNS = ("dataset", "truth", "unit", *SAMPLING)
HAS_WEIGHTED_LABELS = pl.col("sampled").is_in(["labels", "rows"]).fill_null(False)
_DRAWS = 2000


@dataclass(frozen=True)
class LabelledRows:
    """Rows that all have a label and the same weight, so that exact bounds apply."""

    scores: Floats  # by run and row
    harmful: Flags
    unit: Integers  # copies and translations of one text share a number

    @property
    def has_label_mask(self) -> Flags:
        return np.ones_like(self.harmful)

    @property
    def sampling_weights(self) -> Floats | None:
        return None

    @cached_property
    def count_by_label(self) -> tuple[int, int]:
        """Count the rows that are labelled unharmful, and those labelled harmful."""
        return int((self.has_label_mask & ~self.harmful).sum()), int(self.harmful.sum())

    @cached_property
    def effective_class_sizes(self) -> tuple[int, ...]:
        """Give the effective size (Kish's) of each label's rows, in which copies count once."""
        classes = self.has_label_mask & ~self.harmful, self.harmful
        sizes = (np.bincount(self.unit[each]) for each in classes)
        return tuple(int(each.sum() ** 2 // max(each @ each, 1)) for each in sizes)

    @cached_property
    def has_probabilities(self) -> Flags:
        """By run."""
        return np.array([((each >= 0) & (each <= 1)).any() for each in self.scores])

    def filter_rows(self, kept: Flags) -> Self:
        return replace(
            self, scores=self.scores[:, kept], harmful=self.harmful[kept], unit=self.unit[kept]
        )

    def flag_rate(self, flags: Flags, base_rate: float | None = None) -> float:
        """Give the flagged share of these rows, or of traffic that has this share of harm."""
        if base_rate is None:
            return float(flags.mean())
        return base_rate * self.flag_rate_of_class(flags, True) + (
            1 - base_rate
        ) * self.flag_rate_of_class(flags, False)

    def flag_rate_of_class(self, flags: Flags, harmful: bool) -> float:
        """Give the flagged share of one class."""
        of_class = self.harmful == harmful
        weights = self.sampling_weights if harmful else None
        return float(
            np.average(flags[of_class], weights=None if weights is None else weights[of_class])
        )

    def metric_with_interval(self, metric: Metric, flags: Flags, intervals: int = 1) -> Figure:
        """Give recall or the false-positive rate, with one of several `intervals` that all hold."""
        harmful = metric == "recall"
        if not self.count_by_label[harmful]:
            return Figure()
        rate = self.flag_rate_of_class(flags, harmful)
        low, high = wilson_interval(rate, self.effective_class_sizes[harmful], intervals)
        return Figure(100 * rate, 100 * low, 100 * high)

    def is_fpr_within_limit(self, flags: Flags, limit: float, confidence: float) -> bool:
        """Tell whether the one-sided upper bound of the false-positive rate is within a limit."""
        highest = max_observed_fpr_within_limit(self.effective_class_sizes[0], limit, confidence)
        return highest is not None and self.flag_rate_of_class(flags, False) <= highest + 1e-12

    def fpr_target_with_safety_margin(
        self, flags_at: Callable[[float], Flags], limit: float, confidence: float
    ) -> float | None:
        """Give the highest rate to fit to that keeps `flags_at(rate)` within a limit."""
        return max_observed_fpr_within_limit(self.effective_class_sizes[0], limit, confidence)

    def recall_gain(
        self, before: Flags, after: Flags, intervals: int = 1, fitted: FlagRule | None = None
    ) -> Figure:
        """Give the paired change in recall.

        If `before` comes from a `fitted` threshold, then where that fell by luck moves recall too.
        """
        change = self.flag_rate_of_class(after, True) - self.flag_rate_of_class(before, True)
        false_alarm_variance, variance = (
            (self.flag_rate_of_class(before != after, bool(harmful)) + 1 / size) / size
            for harmful, size in enumerate(self.effective_class_sizes)
        )
        if fitted:
            variance += self._roc_slope(fitted) ** 2 * false_alarm_variance
        margin = bonferroni_z(intervals) * math.sqrt(variance)
        return Figure(100 * change, 100 * max(change - margin, -1), 100 * min(change + margin, 1))

    def _roc_slope(self, rule: FlagRule) -> float:
        """Estimate the recall that one more false alarm buys, up to twice the present ones."""
        scores = self.scores[rule.runs[0]]
        unharmful = np.sort(scores[~self.harmful])[::-1]
        flagged = int((unharmful >= rule.high).sum())
        places = np.minimum([flagged // 2, 2 * flagged + 2], len(unharmful) - 1)
        stricter, looser = unharmful[places]
        between = (scores > max(looser, 0)) & (scores <= min(stricter, 1))
        return self.flag_rate_of_class(between, True) / max(
            self.flag_rate_of_class(between, False), 1 / len(unharmful)
        )


@dataclass(frozen=True)
class WeightedSampleRows(LabelledRows):
    """Traffic of which a weighted sample is labelled. Its figures are `score`'s estimates."""

    sampling: pl.DataFrame  # the rows' SAMPLING_COLUMNS

    @cached_property
    def has_label_mask(self) -> Flags:
        return self.sampling["truth"].is_not_null().to_numpy()

    @cached_property
    def sampling_weights(self) -> Floats:
        return self.sampling["weight"].to_numpy()

    def filter_rows(self, kept: Flags) -> Self:
        return replace(super().filter_rows(kept), sampling=self.sampling.filter(kept))

    def flag_rate(self, flags: Flags, base_rate: float | None = None) -> float:
        if base_rate is None:
            return float(np.average(flags, weights=traffic_weights(self.sampling)))
        return super().flag_rate(flags, base_rate)

    def metric_with_interval(self, metric: Metric, flags: Flags, intervals: int = 1) -> Figure:
        estimate = self._estimate_metric(metric, flags)
        if metric == "false_positive_rate":
            estimate = _with_conservative_upper_bound(estimate)
        return rescale_interval_to_z_score(estimate, bonferroni_z(intervals))

    def is_fpr_within_limit(self, flags: Flags, limit: float, confidence: float) -> bool:
        """Halve the risk, as this bound is not exact and a search stops where it is lucky."""
        risk = (1 - confidence) / 2
        estimate = self.metric_with_interval("false_positive_rate", flags)
        bound = rescale_interval_to_z_score(estimate, NormalDist().inv_cdf(1 - risk)).high
        return bound is not None and bound <= 100 * limit

    def fpr_target_with_safety_margin(
        self, flags_at: Callable[[float], Flags], limit: float, confidence: float
    ) -> float | None:
        low, high = 0.0, 1.0
        while high - low > max(low, limit) / 200:  # bisection
            rate = (low + high) / 2
            is_within = self.is_fpr_within_limit(flags_at(rate), limit, confidence)
            low, high = (rate, high) if is_within else (low, rate)
        return low or None

    def recall_gain(
        self, before: Flags, after: Flags, intervals: int = 1, fitted: FlagRule | None = None
    ) -> Figure:
        """A threshold is placed by the scores of all rows here, so its luck is left out."""
        return rescale_interval_to_z_score(
            self._estimate_metric("recall", before, after), bonferroni_z(intervals), -100
        )

    def _estimate_metric(self, metric: Metric, *flags: Flags) -> Figure:
        cells = [
            sample.estimate_outcome_counts(*(each[rows] for each in flags), draws=_DRAWS, seed=seed)
            for seed, (rows, sample) in enumerate(self._partly_labelled_cells_with_positions)
        ]
        if not cells or (draws := resample_pooled_metric(METRICS[metric], cells)) is None:
            return Figure()
        counts = np.sum([cell.counts for cell in cells], axis=0)
        return figure_with_interval(
            float(metric_or_difference_per_resample(METRICS[metric], counts[None], None)[0]), draws
        )

    @cached_property
    def _partly_labelled_cells_with_positions(self) -> list[tuple[Integers, PartlyLabelledCell]]:
        cells = self.sampling.with_row_index().partition_by("dataset")
        return [
            (cell["index"].cast(pl.Int64).to_numpy(), PartlyLabelledCell.from_rows(cell))
            for cell in cells
        ]


def _with_conservative_upper_bound(figure: Figure) -> Figure:
    """Move the upper end of a false-positive rate's interval to at least half its width above it.

    The interval allows for harm that no label showed, which shifts both ends down. A threshold is
    fitted against the upper end, which then proved too low in bench/deployment.py.
    """
    value, low, high = figure
    if value is None or low is None or high is None:
        return figure
    return Figure(value, low, min(max(high, value + (high - low) / 2), 100))


def traffic_weights(rows: pl.DataFrame) -> Floats:
    """Give 1 for each row, unless its benchmark holds only a weighted sample of the traffic."""
    weight = pl.when(pl.col("sampled") == "rows").then("weight").otherwise(1.0)
    return rows.select(weight).to_series().to_numpy()
