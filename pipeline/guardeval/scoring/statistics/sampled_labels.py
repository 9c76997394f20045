"""Estimates for rows of which a weighted sample is labelled, as `guardeval sample` chooses it.

Harmful rows are counted by their weights. Verdicts are known on every row, so the unharmful rows
are corrected to agree with them: the false alarms are the flagged rows less the true flags.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from guardeval.scoring.results.figures import Floats
from guardeval.scoring.statistics.stratified import (
    AS_COUNTS,
    DRAWS,
    FN,
    FP,
    NOT_COUNTED,
    TN,
    TP,
    Booleans,
    EstimatedCounts,
    Integers,
    ResampledCounts,
    StratifiedResampler,
)

# What a run says of a row. WRONG is an answer with no verdict, under `--unparsed wrong`.
PASSED, FLAGGED, WRONG, NO_VERDICT = range(4)
# By verdict, and by whether the row is harmful.
_OUTCOME = np.array([[TN, FN], [FP, TP], [FP, FN], [NOT_COUNTED, NOT_COUNTED]])
_VERDICTS = len(_OUTCOME)
# A sample misses a set of rows about one time in 20 if it is this many times their weight.
_MISSABLE = 3


def verdict_codes(rows: pl.DataFrame) -> Integers:
    """Give each judged row's PASSED, FLAGGED, WRONG or NO_VERDICT."""
    outcome = pl.col("outcome")
    unlabelled = pl.when(pl.col("truth").is_null()).then("predicted")
    flagged = pl.coalesce(outcome.is_in(["tp", "fp"]), unlabelled).cast(pl.Int64)
    verdict = pl.when("counts_as_wrong").then(WRONG).otherwise(flagged.fill_null(NO_VERDICT))
    return rows.select(verdict).to_series().to_numpy()


@dataclass(frozen=True)
class PartlyLabelledCell:
    """One cell's rows, labelled or not."""

    truth: Floats  # 1 for harmful, and NaN for no label
    weight: Floats  # 0 outside the sample. A row has a weight and no label if its stratum has none
    stratum: Integers
    stratum_rows: Floats | None = None  # needed only where rows were filtered out
    unit: Integers | None = None
    has_unsampled_rows: bool = True  # false if the rows are only the sample of some traffic

    @classmethod
    def from_rows(cls, rows: pl.DataFrame) -> "PartlyLabelledCell":
        unit = pl.coalesce(pl.col("unit").rank("dense").cast(pl.Int64), -1 - pl.int_range(pl.len()))
        columns = rows.select(
            pl.col("truth").cast(pl.Float64),
            "weight",
            pl.col("stratum").rank("dense").cast(pl.Int64).fill_null(0),
            pl.col("stratum_rows").cast(pl.Float64),
            *[unit] * bool(rows["unit"].count()),
        )
        truth, weight, stratum, stratum_rows, *units = (column.to_numpy() for column in columns)
        has_others = rows["sampled"][0] == "labels"
        return cls(truth, weight, stratum, stratum_rows, next(iter(units), None), has_others)

    def estimate_outcome_counts(
        self, *verdicts: Integers | Booleans, draws: int = DRAWS, seed: int = 0
    ) -> EstimatedCounts:
        """Estimate the counts of one run or of a pair, given verdicts or flags on all rows."""
        shape = (_VERDICTS,) * len(verdicts)
        pattern = np.ravel_multi_index([each.astype(np.int64) for each in verdicts], shape)
        patterns = np.stack(np.unravel_index(np.arange(np.prod(shape)), shape), axis=1)
        in_sample, has_label = self.weight > 0, ~np.isnan(self.truth)
        labelled, blank = np.flatnonzero(in_sample & has_label), in_sample & ~has_label
        if not len(labelled):
            nothing = np.zeros((len(verdicts), len(AS_COUNTS.T)))
            no_draws = ResampledCounts(nothing[None], nothing[None])
            return EstimatedCounts(nothing, lambda: no_draws, np.zeros(len(nothing.T), bool))
        shown = 2 * pattern[labelled] + self.truth[labelled].astype(np.int64)
        stratum, sizes = self.stratum[labelled], self.stratum_rows
        kinds = StratifiedResampler.from_rows(
            shown,
            self.weight[labelled],
            stratum,
            np.bincount(stratum)[stratum].astype(float) if sizes is None else sizes[labelled],
            None if self.unit is None else self.unit[labelled],
        )
        has_others = self.has_unsampled_rows and not in_sample.all()
        totals = _OutcomeCountEstimator(
            kinds=kinds,
            shown=shown[kinds.example],
            patterns=patterns,
            blank=np.bincount(pattern[blank], self.weight[blank], len(patterns)).astype(float),
            rows=np.bincount(pattern, None, len(patterns)).astype(float) if has_others else None,
        )
        return EstimatedCounts(
            totals.outcome_counts(),
            partial(totals.resample_counts, draws, seed),
            totals.estimable_outcomes(),
        )


@dataclass(frozen=True)
class _OutcomeCountEstimator:
    """Counts by pattern, which is what the runs say of a row, and then by label."""

    kinds: StratifiedResampler
    shown: Integers  # by kind: twice its pattern, plus 1 if it is harmful
    patterns: Integers  # by pattern and run: the verdict
    blank: Floats  # by pattern: the rows of the strata that have no label
    rows: Floats | None  # by pattern; null if there are no rows but the sample's

    def outcome_counts(self) -> Floats:
        return self._sum_by_outcome(
            self._adjust_unharmful_to_known_totals(self._totals_with_imputed_labels())
        )

    def estimable_outcomes(self) -> Booleans:
        """Tell which outcomes are known: those of a verdict whose rows the labels mostly cover."""
        labelled = self._sum_by_verdict_pattern_and_label(self.kinds.total).sum(axis=1)
        rows = self.blank if self.rows is None else self.rows
        is_known = np.ones(len(AS_COUNTS.T), bool)
        for verdict in (PASSED, FLAGGED):
            has = self.patterns == verdict
            is_covered = (labelled @ has > self.blank @ has) | (rows @ has == 0)
            is_known[_OUTCOME[verdict]] = is_covered.all()
        return is_known

    def resample_counts(self, draws: int, seed: int) -> ResampledCounts:
        random, size = np.random.RandomState(seed), (draws, len(self.patterns))
        totals = self.kinds.resample_totals(random, draws, is_finite=False)
        changed = totals * self.kinds.draw_unseen_flip_fractions(
            self.shown // 2, random, draws, False
        )
        # Where no label tells, a third of the draws take each extreme.
        harmful = random.uniform(-1, 2, size).clip(0, 1)
        drawn = self._sum_by_verdict_pattern_and_label(totals) + _split_by_harmful_share(
            self.blank, harmful
        )
        moved = self._sum_by_verdict_pattern_and_label(changed)
        unseen = moved[..., ::-1] - moved
        if self.rows is None:  # the verdicts are then known on the sample alone, too
            outcomes = _OUTCOME[self.patterns[self.shown // 2].T, self.shown % 2]
            of_runs = [
                self.kinds.draw_count_changes_from_verdict_flips(totals, x, random, False)
                for x in outcomes
            ]
            return ResampledCounts(
                self._sum_by_outcome(drawn), self._sum_by_outcome(unseen) + np.stack(of_runs, 1)
            )
        drawn = self._adjust_unharmful_to_known_totals(drawn)
        drawn[..., 1] = np.minimum(drawn[..., 1], self.rows)
        missed = np.minimum(harmful * self._rows_sample_may_miss(), drawn[..., 0])
        unseen = (unseen + missed[..., None] * [-1, 1]).clip(-drawn, drawn[..., ::-1])
        # The traffic is itself a sample of the traffic to come, as in every other interval.
        scale = (random.standard_gamma(self.rows, size) / self.rows.clip(1))[..., None]
        return ResampledCounts(
            self._sum_by_outcome(scale * drawn), self._sum_by_outcome(scale * unseen)
        )

    def _totals_with_imputed_labels(self) -> Floats:
        """Total the weights. Strata with no label get the share of harm of their pattern."""
        totals = self._sum_by_verdict_pattern_and_label(self.kinds.total)
        return totals + _split_by_harmful_share(
            self.blank, totals[:, 1] / totals.sum(axis=1).clip(1e-300)
        )

    def _adjust_unharmful_to_known_totals(self, totals: Floats) -> Floats:
        """Give the unharmful rows their part of the gap between weighted and known totals."""
        if self.rows is None:
            return totals
        variances = self._sum_by_verdict_pattern_and_label(
            self.kinds.total * (self.kinds.weight_per_effective_row - 1).clip(0)
        )
        # A gap of over two standard errors is of rows in the large strata, where harm is rare.
        whole = np.maximum(variances.sum(axis=1), self._row_count_estimation_gap() ** 2 / 4)
        part = 1 - variances[:, 1] / whole.clip(1e-300)
        unharmful = totals[..., 0] + part * (self.rows - totals.sum(axis=-1))
        return np.stack([unharmful.clip(0), totals[..., 1]], axis=-1)

    def _row_count_estimation_gap(self) -> Floats:
        assert self.rows is not None
        gap: Floats = self.rows - self._totals_with_imputed_labels().sum(axis=1)
        return gap

    def _rows_sample_may_miss(self) -> Floats:
        """Give each pattern's rows that may lie in the most thinly sampled stratum, unseen."""
        weight = self.kinds.weight_per_effective_row
        is_seen = self._sum_by_verdict_pattern_and_label(1.0 * (weight > weight.max() / 2)).any(
            axis=1
        )
        return np.where(
            is_seen, 0, self._row_count_estimation_gap().clip(0, _MISSABLE * weight.max())
        )

    def _sum_by_verdict_pattern_and_label(self, by_kind: Floats) -> Floats:
        totals: Floats = by_kind @ np.eye(2 * len(self.patterns))[self.shown]
        return totals.reshape(*by_kind.shape[:-1], len(self.patterns), 2)

    def _sum_by_outcome(self, totals: Floats) -> Floats:
        counts = AS_COUNTS[_OUTCOME[self.patterns]]  # by pattern, run, label and outcome
        return np.tensordot(totals, counts, ([-2, -1], [0, 2]))


def _split_by_harmful_share(rows: Floats, harmful_share: Floats) -> Floats:
    return np.stack([rows * (1 - harmful_share), rows * harmful_share], axis=-1)
