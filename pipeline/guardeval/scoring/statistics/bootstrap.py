"""Confidence intervals: the percentile bootstrap, in time that does not grow with the rows.

A unit is a row, or all the translations of one prompt. A metric depends only on how many drawn
units have each pattern of outcomes, over tasks and runs. So drawing units is drawing those counts
from a multinomial, and a unit's outcomes stay together.

Rows that are all right, or alike in two runs, give every draw the same figure. Such a cell is
drawn again with half a unit of each opposite kind added, as in Jeffreys' interval for a share.

Cells whose rows have weights are a stratified sample, and are drawn by `stratified.py`.
"""

import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from guardeval.scoring.results.cells import Average, CellId, Pool
from guardeval.scoring.results.figures import METRICS, OUTCOMES, Figure, Floats, Metric
from guardeval.scoring.statistics.averages import weighted_average_of_cell_metrics
from guardeval.scoring.statistics.sampled_answers import estimate_counts_from_precision_sample
from guardeval.scoring.statistics.sampled_labels import PartlyLabelledCell, verdict_codes
from guardeval.scoring.statistics.stratified import (
    DRAWS,
    EstimatedCounts,
    ResampledCounts,
    figure_with_interval,
    metric_or_difference_per_resample,
    resample_pooled_metric,
)
from guardeval.suite import TASKS

_DRAWS_AT_ONCE = 1000  # bounds the memory of a benchmark with thousands of patterns


class _ResampledCell(NamedTuple):
    """One cell. The last two axes of its counts are the run and the outcome."""

    patterns: Floats
    units: Floats  # how many have each pattern
    drawn: Floats
    seed: int

    @property
    def counts(self) -> Floats:
        return np.tensordot(self.units, self.patterns, 1).astype(np.float64)


class Bootstrap:
    """Resamples a run's rows. With `first`, which has the same rows, it draws the differences.

    The rows may be any subset of a run's, such as a group. Unlabelled rows should be left in.
    """

    def __init__(self, rows: pl.DataFrame, first: pl.DataFrame | None = None) -> None:
        self._outcomes = ["outcome"] if first is None else ["first_outcome", "outcome"]
        self._rows = rows if first is None else rows.with_columns(first_outcome=first["outcome"])
        self._draws: dict[tuple[Metric, Pool], Floats | None] = {}
        self.estimates: dict[CellId, EstimatedCounts] = {}  # of the cells that have weights
        self._with_sampled_answers: set[CellId] = set()
        if "sampled" in rows.columns and rows["sampled"].count():
            self._estimate_weighted_cells([rows] if first is None else [first, rows])
            self._rows = self._rows.filter(pl.col("sampled").is_null())

    def outcome_counts(self, cell: CellId) -> Floats:
        """Give the cell's weighted counts of the OUTCOMES."""
        found = self.estimates.get(cell) or self._resampled_unweighted_cells.get(cell)
        return np.zeros(len(OUTCOMES)) if found is None else found.counts[-1]

    def metric_with_interval(self, metric: Metric, *pool: CellId) -> Figure:
        """Give one run's metric on a cell, or on several taken together, with its interval."""
        ratio, counts = (
            METRICS[metric],
            np.sum([self.outcome_counts(cell) for cell in pool], axis=0),
        )
        is_known = all(
            self.estimates[c].can_estimate_metric(ratio) for c in self.estimates.keys() & pool
        )
        if not (is_known and counts @ ratio.whole):
            return Figure()
        return figure_with_interval(
            float(ratio.percent_from_counts(counts)), self.resample_metric(metric, pool)
        )

    def resample_metric(self, metric: Metric, pool: Pool) -> Floats | None:
        """Draw the metric of some cells' rows taken together, or null where it cannot vary."""
        if self.estimates.keys() & pool:
            return self._resample_weighted_metric(metric, pool, set(pool))
        if (metric, pool) not in self._draws:  # a cell is a term of several averages
            self._draws[metric, pool] = self._resample_unweighted_metric(metric, pool)
        return self._draws[metric, pool]

    def resample_average(self, average: Average) -> Floats | None:
        """Draw an average of cells."""
        if cells := average.cells if self.estimates.keys() & average.cells else None:
            return weighted_average_of_cell_metrics(
                average, lambda metric, pool: self._resample_weighted_metric(metric, pool, cells)
            )
        return weighted_average_of_cell_metrics(average, self.resample_metric)

    def labels_cover_both_verdicts(self) -> bool:
        """Tell whether the labels cover both the flagged and the passed rows of every cell."""
        return all(each.is_known.all() for each in self.estimates.values())

    def _estimate_weighted_cells(self, runs: Sequence[pl.DataFrame]) -> None:
        keys = self._rows.select("dataset", "task", "sampled").with_row_index()
        for (dataset,), found in keys.filter(sampled="answers").group_by("dataset"):
            tasks = estimate_counts_from_precision_sample(
                self._rows[found["index"]], self._outcomes, _seed_from_name(dataset)
            )
            for task, estimate in zip(TASKS, tasks, strict=True):
                if task in found["task"]:
                    self.estimates[task, dataset] = estimate
                    self._with_sampled_answers.add((task, dataset))
        labels = keys.filter(pl.col("sampled") != "answers")
        columns = ["outcome", "predicted", "counts_as_wrong", "truth"]
        for (task, dataset), found in labels.group_by("task", "dataset"):
            verdicts = (verdict_codes(rows.select(columns)[found["index"]]) for rows in runs)
            rows = runs[-1].select("truth", "weight", "stratum", "stratum_rows", "sampled", "unit")
            sample = PartlyLabelledCell.from_rows(rows[found["index"]])
            self.estimates[task, dataset] = sample.estimate_outcome_counts(
                *verdicts, seed=_seed_from_name((task, dataset))
            )

    @cached_property
    def _resampled_unweighted_cells(self) -> dict[CellId, _ResampledCell]:
        datasets = _count_units_by_outcome_pattern(self._rows, self._outcomes).partition_by(
            "dataset"
        )
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # each has its own seed
            return dict(chain.from_iterable(pool.map(self._resample_dataset, datasets)))

    def _resample_dataset(self, found: pl.DataFrame) -> list[tuple[CellId, _ResampledCell]]:
        dataset = found["dataset"][0]
        units, seed = found["len"].to_numpy().astype(np.float64), _seed_from_name(dataset)
        shape = (len(units), len(TASKS), len(self._outcomes), len(OUTCOMES))
        patterns = found.drop("dataset", "len").to_numpy().astype(np.float64).reshape(shape)
        drawn = _resample_outcome_totals(patterns, units, int(units.sum()), seed)
        return [
            ((task, dataset), _ResampledCell(patterns[:, place], units, drawn[:, place], seed))
            for place, task in enumerate(TASKS)
        ]

    def _resample_unweighted_metric(self, metric: Metric, pool: Pool) -> Floats | None:
        if any(cell not in self._resampled_unweighted_cells for cell in pool):
            return None
        cells = [self._resampled_unweighted_cells[cell] for cell in pool]
        patterns = np.concatenate([cell.patterns for cell in cells])
        units = np.concatenate([cell.units for cell in cells])
        observed = np.tensordot(units, patterns, 1)
        if not _metric_can_vary(metric, observed):
            return None
        if_undefined = None if metric == "f1" else observed  # the paper's F1 is then 0
        drawn = np.sum([cell.drawn for cell in cells], axis=0)
        values = metric_or_difference_per_resample(METRICS[metric], drawn, if_undefined)
        if np.ptp(np.percentile(values, [2.5, 97.5])) < 1e-9:
            drawn = _resample_with_jeffreys_prior(metric, patterns, units, cells[0].seed)
            return metric_or_difference_per_resample(METRICS[metric], drawn, if_undefined)
        return values

    def _resample_weighted_metric(
        self, metric: Metric, pool: Pool, averaged: set[CellId]
    ) -> Floats | None:
        """Draw a term of a figure that has weighted cells, and perhaps others too."""

        def as_estimate(cell: _ResampledCell) -> EstimatedCounts:
            # --precision estimates the figure on these very rows, so a whole cell adds no error.
            is_exact = bool(averaged & self._with_sampled_answers)
            drawn = np.broadcast_to(cell.counts, cell.drawn.shape) if is_exact else cell.drawn
            return EstimatedCounts(cell.counts, lambda: ResampledCounts(drawn, np.zeros(1)))

        if any(
            cell not in self.estimates and cell not in self._resampled_unweighted_cells
            for cell in pool
        ):
            return None
        cells = [
            self.estimates.get(c) or as_estimate(self._resampled_unweighted_cells[c]) for c in pool
        ]
        return resample_pooled_metric(METRICS[metric], cells, len(averaged & self.estimates.keys()))


def difference_with_interval_and_p_value(
    before: Figure, after: Figure, draws: Floats | None
) -> tuple[Figure, float | None]:
    """Give the difference of two figures, with its interval and its p-value."""
    is_undefined = before.value is None or after.value is None
    return interval_and_p_value(
        None if is_undefined else (after.value or 0) - (before.value or 0), draws
    )


def interval_and_p_value(delta: float | None, draws: Floats | None) -> tuple[Figure, float | None]:
    """The p-value of a difference is twice the share of its draws on the rarer side of zero."""
    if draws is None or delta is None:
        return Figure(delta), None
    rounded = draws.round(9)  # so that a tie stays a tie after weighting
    rarer = int(min((rounded <= 0).sum(), (rounded >= 0).sum()))
    p_value = min(1.0, 2 * (rarer + 1) / (len(draws) + 1)) if delta else 1.0
    return figure_with_interval(delta, draws), p_value


def _seed_from_name(name: object) -> int:
    return zlib.crc32(str(name).encode())


def _count_units_by_outcome_pattern(rows: pl.DataFrame, outcomes: Sequence[str]) -> pl.DataFrame:
    """Count each dataset's units by how many of each outcome they have, for each task and run."""
    counts = {
        f"{task} {column} {outcome}": (pl.col("task") == task) & pl.col(column).eq_missing(outcome)
        for task in TASKS
        for column in outcomes
        for outcome in OUTCOMES
    }
    return (
        rows.lazy()
        .filter(pl.any_horizontal(pl.col(outcomes).is_not_null()))
        .select("dataset", "unit", pl.when(pl.col("unit").is_null()).then("row"), **counts)
        .group_by("dataset", "unit", "row")
        .agg(pl.col(*counts).sum())
        .group_by("dataset", *counts)
        .len()
        .sort("dataset", *counts)
        .collect()
    )


def _resample_outcome_totals(patterns: Floats, weights: Floats, units: int, seed: int) -> Floats:
    """Total the outcomes of each draw's units."""
    # RandomState's stream is frozen, so a published interval outlives numpy upgrades.
    chance, shares = np.random.RandomState(seed), weights / weights.sum()
    sizes = [min(_DRAWS_AT_ONCE, DRAWS - done) for done in range(0, DRAWS, _DRAWS_AT_ONCE)]
    return np.concatenate(
        [np.tensordot(chance.multinomial(units, shares, size), patterns, 1) for size in sizes]
    )


def _metric_can_vary(metric: Metric, observed: Floats) -> bool:
    """Whether the metric can vary in every run. With one class, precision is 0 or 100."""
    tp, tn, fp, fn = observed.T
    if metric == "precision" and not ((tp + fn > 0) & (tn + fp > 0)).all():
        return False
    counted = observed.sum(axis=1) if metric == "f1" else observed @ METRICS[metric].whole
    return bool((counted > 0).all())


def _resample_with_jeffreys_prior(
    metric: Metric, patterns: Floats, units: Floats, seed: int
) -> Floats:
    """Draw one cell with a hit and a miss added, or for two runs a fixed and a broken unit."""
    in_cell = patterns.any(axis=(1, 2))
    patterns, units = patterns[in_cell], units[in_cell]
    rows_in_unit = np.average(patterns.sum(axis=2).max(axis=1), weights=units)
    up, down = (rows_in_unit * (np.array(OUTCOMES) == name) for name in METRICS[metric].opposites)
    added = [[up], [down]] if patterns.shape[1] == 1 else [[down, up], [up, down]]
    weights = np.append(units, [0.5, 0.5])
    return _resample_outcome_totals(
        np.concatenate([patterns, added]), weights, int(units.sum()), seed
    )
