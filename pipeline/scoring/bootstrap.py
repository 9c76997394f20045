"""The percentile bootstrap over rows, in time that does not grow with their number.

F1 depends only on how many drawn rows have each pattern of outcomes, over tasks and runs. So
drawing rows is drawing those counts from a multinomial, and a row's outcomes stay together.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.suite import TASKS, Task

DRAWS = 10_000
Draws = NDArray[np.float64]
CellId = tuple[Task, str]  # task and dataset


def f1_draws(lines: pl.DataFrame, outcomes: Sequence[str]) -> list[dict[CellId, Draws]]:
    """For each column of outcomes, each cell's F1 on the same resampled rows."""
    counted = lines.select("dataset", "row", "task", *outcomes).filter(
        pl.any_horizontal(pl.col(outcomes).is_not_null())
    )
    prompts, responses = (
        counted.filter(task=task).select("dataset", "row", pl.col(outcomes).name.suffix(task))
        for task in TASKS
    )
    rows = prompts.join(responses, on=["dataset", "row"], how="full", coalesce=True).drop("row")
    patterns = rows.group_by(rows.columns).len().sort(rows.columns).fill_null("")
    draws: list[dict[CellId, Draws]] = [{} for _ in outcomes]
    for (dataset,), found in patterns.group_by("dataset"):
        counts = _resampled(found["len"], seed=zlib.crc32(str(dataset).encode()))
        for of_run, column in zip(draws, outcomes, strict=True):
            for task in TASKS:
                if (found[column + task] != "").any():
                    of_run[task, str(dataset)] = _f1(counts, found[column + task])
    return draws


def interval(draws: Draws | None) -> tuple[float | None, float | None]:
    if draws is None:
        return None, None
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)


def p_value(differences: Draws) -> float:
    """Two-sided: twice the share of draws on the rarer side of zero, and never 0."""
    rounded = differences.round(9)  # so that a tie stays a tie after weighting
    rarer = int(min((rounded <= 0).sum(), (rounded >= 0).sum()))
    return min(1.0, 2 * (rarer + 1) / (len(differences) + 1))


def _resampled(counts: pl.Series, seed: int) -> NDArray[np.int64]:
    observed = np.array(counts.to_list())
    # RandomState's stream is frozen, so a published interval outlives numpy upgrades.
    return np.random.RandomState(seed).multinomial(observed.sum(), observed / observed.sum(), DRAWS)


def _f1(counts: NDArray[np.int64], outcomes: pl.Series) -> Draws:
    names = np.array(outcomes.to_list())
    hits = 2 * counts[:, names == "tp"].sum(axis=1)
    mistakes = counts[:, (names == "fp") | (names == "fn")].sum(axis=1)
    f1: Draws = 100.0 * hits / np.maximum(hits + mistakes, 1)
    return f1
