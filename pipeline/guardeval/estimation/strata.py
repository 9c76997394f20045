"""All rows in strata, by benchmark file and gold labels, and each stratum in a seeded order.

A sample is the first rows of each stratum, so it is fully described by a count for each.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from guardeval.scoring.results.cells import CellId, Terms
from guardeval.scoring.results.figures import METRICS, Floats
from guardeval.scoring.statistics.sampled_answers import outcome_codes
from guardeval.scoring.statistics.stratified import NOT_COUNTED
from guardeval.suite import TASKS

Counts = NDArray[np.int64]
Outcomes = NDArray[np.int64]  # by row and task: TP, TN, FP, FN or NOT_COUNTED
ROW = ["dataset", "row"]


@dataclass(frozen=True)
class AverageTermArrays:
    """An average's terms, along the first axis of each array."""

    shares: Floats
    members: Floats  # by cell: 1 for those in the term's pool
    part: Floats  # by outcome: what it adds to the metric's numerator
    whole: Floats


@dataclass(frozen=True)
class Strata:
    rows: pl.DataFrame  # dataset and row, one stratum after another
    cells: list[CellId]
    sizes: Counts
    costs: Floats  # the mean requests for one row
    cell: NDArray[np.int64]  # by stratum and task: its place in `cells`, or len(cells) for none
    harmful: NDArray[np.bool_]  # by stratum and task

    @classmethod
    def from_task_rows(cls, task_rows: pl.DataFrame) -> "Strata":
        """Stratify a frame of dataset, row, task, truth and the row's number of requests."""
        truths = {task: pl.col("truth").filter(pl.col("task") == task).first() for task in TASKS}
        rows = task_rows.group_by(ROW).agg(pl.col("requests").first(), **truths).sort(ROW)
        shuffled = pl.concat(map(_shuffle_dataset_rows, rows.partition_by("dataset")))
        rows = shuffled.sort("dataset", *TASKS, maintain_order=True)
        strata = rows.group_by("dataset", *TASKS, maintain_order=True).agg(
            pl.len(), pl.col("requests").mean()
        )
        cells: list[CellId] = sorted(task_rows.select("task", "dataset").unique().rows())
        places = {cell: place for place, cell in enumerate(cells)}
        cell = [
            [len(cells) if each[task] is None else places[task, each["dataset"]] for task in TASKS]
            for each in strata.iter_rows(named=True)
        ]
        return cls(
            rows=rows.select(ROW),
            cells=cells,
            sizes=strata["len"].to_numpy().astype(np.int64),
            costs=strata["requests"].to_numpy(),
            cell=np.array(cell),
            harmful=strata.select(pl.col(TASKS).fill_null(False)).to_numpy(),
        )

    def sampled_row_indices(self, counts: Counts) -> NDArray[np.int64]:
        """Give the places in `rows` of each stratum's first rows."""
        skipped = self.sizes - counts
        before: Counts = np.repeat(skipped.cumsum() - skipped, counts)
        return before + np.arange(len(before), dtype=np.int64)

    def rows_with_stratum_and_in_sample_flag(self, counts: Counts) -> pl.DataFrame:
        """Give every row with the name of its `stratum`, and whether it is `drawn`."""
        drawn = np.zeros(self.rows.height, bool)
        drawn[self.sampled_row_indices(counts)] = True
        labels = np.where(self.harmful, "harmful", "unharmful")
        by_task = np.where(self.cell < len(self.cells), labels, "none")
        names = [f"prompt {prompt}, response {response}" for prompt, response in by_task]
        return self.rows.with_columns(stratum=np.repeat(names, self.sizes), drawn=drawn)

    def average_terms_as_arrays(self, terms: Terms) -> AverageTermArrays:
        return AverageTermArrays(
            shares=np.array(list(terms.values())),
            members=np.array(
                [[each in pool for each in (*self.cells, None)] for _, pool in terms], float
            ),
            part=np.array([[*METRICS[metric].part, 0] for metric, _ in terms]),
            whole=np.array([[*METRICS[metric].whole, 0] for metric, _ in terms]),
        )

    def outcome_codes_by_row_and_task(self, rows: pl.DataFrame) -> Outcomes:
        """Arrange the `outcome` of judged rows by row and task."""
        code = outcome_codes(pl.col("outcome"))
        found = self.rows
        for task in TASKS:
            of_task = rows.filter(task=task).select(*ROW, code.alias(task))
            found = found.join(of_task, on=ROW, how="left", maintain_order="left")
        return found.select(pl.col(TASKS).fill_null(NOT_COUNTED)).to_numpy()


def _shuffle_dataset_rows(rows: pl.DataFrame) -> pl.DataFrame:
    # Not the order of --limit, which is one for all files of a size: translations of one file
    # would give the same rows, and the strata's errors would not be independent.
    # RandomState's stream is frozen, so a stored sample outlives numpy upgrades.
    random = np.random.RandomState(zlib.crc32(rows["dataset"][0].encode()))
    numbers = rows["row"].to_numpy()
    return rows[np.argsort(random.random_sample(numbers.max() + 1)[numbers])]
