"""The result tables. A new one is a file here, and a line in one of these lists."""

from collections.abc import Callable, Iterable
from typing import Any

from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultTableSpec, TableRow
from guardeval.scoring.run import Run
from guardeval.scoring.tables.categories import CATEGORIES, measure_recall_by_category
from guardeval.scoring.tables.exclusions import EXCLUSIONS, training_overlap_rows
from guardeval.scoring.tables.robustness import ROBUSTNESS, measure_robustness
from guardeval.scoring.tables.streaming import STREAMING, measure_streaming
from guardeval.scoring.tables.weak_spots import (
    GROUP_LOSSES,
    WEAK_SPOTS,
    find_group_regressions,
    find_weak_spots,
)

# Each with the function that measures it, from a run and its cells and averages.
RUN_TABLES: dict[ResultTableSpec[Any], Callable[[Run, Scores], Iterable[TableRow]]] = {
    WEAK_SPOTS: find_weak_spots,
    EXCLUSIONS: training_overlap_rows,
    CATEGORIES: measure_recall_by_category,
    ROBUSTNESS: measure_robustness,
    STREAMING: measure_streaming,
}
# Each with the function that measures it, from the first run and another. Those two have the same
# rows in the same order. Such a table's rows have a `run`, which is one of its keys.
COMPARISON_TABLES: dict[ResultTableSpec[Any], Callable[[Run, Run], Iterable[TableRow]]] = {
    GROUP_LOSSES: find_group_regressions
}
