"""Comparing two runs' verdicts on the same rows, which needs no labels."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from guardeval.scoring.results.cells import IS_FLAGGED, CellId
from guardeval.scoring.results.comparison import Difference
from guardeval.scoring.results.figures import Figure
from guardeval.scoring.statistics.shares import (
    paired_proportion_difference_by_cell,
    row_proportion_by_cell,
)
from guardeval.scoring.steps.frames import SAMPLING

FLAG_FIGURES = ("flag_rate_delta", "agreement")
_FIRST, _LATER = pl.col("first"), pl.col("later")


class FlagRateComparison(NamedTuple):
    """One cell's rows that have a verdict in both runs."""

    first_flag_rate: float | None = None
    delta: Figure = Figure()
    p_value: float | None = None
    agreement: Figure = Figure()
    newly_flagged: int = 0
    newly_passed: int = 0

    def merge_into_difference(self, difference: Difference) -> Difference:
        before, delta = self.first_flag_rate, self.delta.value
        figures = dict(zip(FLAG_FIGURES, (self.delta, self.agreement), strict=True))
        return replace(
            difference,
            figures=difference.figures | figures,
            first_flag_rate=before,
            flag_rate=None if before is None or delta is None else before + delta,
            flag_rate_p_value=self.p_value,
            newly_flagged=self.newly_flagged,
            newly_passed=self.newly_passed,
        )


def compare_flag_rates(
    first: pl.DataFrame, later: pl.DataFrame
) -> dict[CellId, FlagRateComparison]:
    rows = (
        later.select("task", "dataset", "row", "unit", *SAMPLING, later=IS_FLAGGED)
        .hstack(first.select(first=IS_FLAGGED))
        .drop_nulls(["first", "later"])
    )
    before, agreement = (
        row_proportion_by_cell(rows, _FIRST),
        row_proportion_by_cell(rows, _FIRST == _LATER),
    )
    differences = paired_proportion_difference_by_cell(rows, _FIRST, _LATER)
    counts = rows.group_by("task", "dataset").agg(
        (_LATER & ~_FIRST).sum(), (_FIRST & ~_LATER).sum()
    )
    return {
        cell: FlagRateComparison(before[cell].value, *differences[cell], agreement[cell], *changed)
        for task, dataset, *changed in counts.iter_rows()
        for cell in [(task, dataset)]
    }
