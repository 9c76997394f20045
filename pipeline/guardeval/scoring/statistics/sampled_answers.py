"""Estimates for a benchmark of which `--precision` had a sample answered.

Labels are known on every row and make the strata. The estimate is of these very rows, so it has no
error once all of them are answered. A row is sampled with all its tasks, and is drawn with them.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import polars as pl

from guardeval.scoring.results.figures import OUTCOMES, Floats
from guardeval.scoring.statistics.stratified import (
    AS_COUNTS,
    DRAWS,
    NOT_COUNTED,
    EstimatedCounts,
    Integers,
    ResampledCounts,
    StratifiedResampler,
)
from guardeval.suite import TASKS


def outcome_codes(outcome: pl.Expr) -> pl.Expr:
    """Give TP, TN, FP, FN or NOT_COUNTED."""
    numbers = {name: number for number, name in enumerate(OUTCOMES)}
    return outcome.replace_strict(numbers, default=NOT_COUNTED, return_dtype=pl.Int64)


def estimate_counts_from_precision_sample(
    rows: pl.DataFrame, outcomes: Sequence[str], seed: int
) -> list[EstimatedCounts]:
    """Estimate each of the TASKS of one dataset. `outcomes` names a column for each run."""
    numbers = {
        f"{task} {column}": outcome_codes(pl.col(column).filter(task=task).first())
        for task in TASKS
        for column in outcomes
    }
    sampled = (
        rows.filter(pl.col("weight") > 0)
        .group_by("row", "stratum")
        .agg(pl.col("weight", "stratum_rows").first(), **numbers)
        .sort("row", "stratum")
    )
    return estimate_counts_by_task(
        sampled.select(*numbers).to_numpy().reshape(-1, len(TASKS), len(outcomes)),
        sampled["weight"].to_numpy(),
        sampled["stratum"].rank("dense").fill_null(0).to_numpy().astype(np.int64),
        sampled["stratum_rows"].to_numpy().astype(np.float64),
        seed=seed,
    )


def estimate_counts_by_task(
    outcomes: Integers,
    weight: Floats,
    stratum: Integers,
    stratum_rows: Floats,
    draws: int = DRAWS,
    seed: int = 0,
) -> list[EstimatedCounts]:
    """Estimate each task's counts from the sampled rows' outcomes, by row, task and run."""
    _, tasks, runs = outcomes.shape
    counts = np.tensordot(weight, AS_COUNTS[outcomes], 1)

    @cache
    def draw_counts_for_all_tasks() -> ResampledCounts:
        unseen = np.zeros((draws, *counts.shape))
        if not len(weight):
            return ResampledCounts(unseen, unseen)
        shown = outcomes.reshape(len(weight), -1) @ len(AS_COUNTS) ** np.arange(tasks * runs)
        kinds = StratifiedResampler.from_rows(shown, weight, stratum, stratum_rows)
        random, seen = np.random.RandomState(seed), outcomes[kinds.example]
        totals = kinds.resample_totals(random, draws, is_finite=True)
        for task, run in np.argwhere(counts.any(axis=2)):
            unseen[:, task, run] = kinds.draw_count_changes_from_verdict_flips(
                totals, seen[:, task, run], random, True
            )
        unseen -= unseen.mean(axis=0)  # mistakes are not rare, so this only needs to add variance
        return ResampledCounts(np.tensordot(totals, AS_COUNTS[seen], 1).astype(np.float64), unseen)

    def draw_counts_for_task(task: int) -> ResampledCounts:
        return ResampledCounts(*(each[:, task] for each in draw_counts_for_all_tasks()))

    return [
        EstimatedCounts(counts[task], partial(draw_counts_for_task, task)) for task in range(tasks)
    ]
