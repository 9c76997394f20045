"""The F1 tables of arXiv 2505.11049, and the GuardReasoner rows of arXiv 2501.18492."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from pipeline.scoring.results import AVERAGE_NAMES, Published, Scores
from pipeline.suite import Task

VL_PAPER, TEXT_PAPER = "2505.11049", "2501.18492"


def published() -> list[Published]:
    content = Path(__file__).with_name("published-f1.csv").read_bytes()
    table = pl.read_csv(content, schema_overrides={"paper": pl.String})
    return [Published(**fields) for fields in table.iter_rows(named=True)]


def distances(scores: Scores) -> list[Published]:
    """The model's own published row, if it has one, against the run's whole cells."""
    name = _plain(scores.model.rstrip("/").rpartition("/")[2])
    if not name.startswith("guardreasoner"):
        return []
    paper = VL_PAPER if name.startswith("guardreasonervl") else TEXT_PAPER
    ours = _whole_figures(scores)
    return [
        replace(each, run=scores.run, distance=ours[each.task, each.benchmark] - each.f1)
        for each in published()
        if (each.paper, _plain(each.model)) == (paper, name) and (each.task, each.benchmark) in ours
    ]


def _plain(model: str) -> str:
    return re.sub("[-_ ]", "", model.lower())


def _whole_figures(scores: Scores) -> dict[tuple[Task | None, str], float]:
    """A figure on part of a benchmark has no distance from one on all of it."""
    suite = [cell for cell in scores.cells if cell.in_suite]
    whole = [cell for cell in suite if cell.complete and cell.rows == cell.dataset_rows]
    partial_tasks = {cell.task for cell in suite if cell.rows < cell.dataset_rows}
    figures: dict[tuple[Task | None, str], float] = {
        (cell.task, cell.benchmark): cell.f1 for cell in whole if cell.f1 is not None
    }
    for average in scores.averages:
        if average.f1 is not None and average.task not in partial_tasks:
            figures[average.task, AVERAGE_NAMES[average.scope]] = average.f1
    return figures
