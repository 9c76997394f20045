"""From a run's judged lines to its cells and averages."""

from dataclasses import asdict
from pathlib import Path

import polars as pl

from pipeline.scoring.averages import recipes
from pipeline.scoring.bootstrap import CellId, Draws, f1_draws, interval
from pipeline.scoring.breakdown import with_group
from pipeline.scoring.metrics import measure
from pipeline.scoring.notes import notes
from pipeline.scoring.results import Average, CellScore, Scores
from pipeline.scoring.run import Run
from pipeline.suite import CELLS, TASKS

_PAPER_ORDER = {(cell.task, cell.dataset): place for place, cell in enumerate(CELLS)}


def score_run(run: Run, by: str | None = None) -> Scores:
    cells, draws = _cells(run.lines)
    f1 = {cell.id: cell.f1 for cell in cells if cell.f1 is not None}
    averages = [
        Average(each.task, each.scope, each.apply(f1), *interval(each.apply(draws)), each.withheld)
        for each in recipes(cells)
    ]
    return Scores(
        run=run.name,
        model=run.record.model,
        guard=run.record.guard.name,
        rules={k: str(v) if isinstance(v, Path) else v for k, v in asdict(run.rules).items()},
        cells=cells,
        averages=[each for each in averages if each.scope != "headline"],
        headline=next((each for each in averages if each.scope == "headline"), None),
        notes=notes(run, cells),
        by=by,
        breakdown=_breakdown(run.lines, by) if by else [],
    )


def _cells(
    lines: pl.DataFrame, group: str | None = None
) -> tuple[list[CellScore], dict[CellId, Draws]]:
    (draws,) = f1_draws(lines, ["outcome"])
    cells = []
    for fields in measure(lines, ["in_suite", "task", "dataset"]).iter_rows(named=True):
        low, high = interval(draws.get((fields["task"], fields["dataset"])))
        cells.append(CellScore(**fields, f1_low=low, f1_high=high, group=group))
    return sorted(cells, key=table_order), draws


def _breakdown(lines: pl.DataFrame, column: str) -> list[CellScore]:
    groups = with_group(lines, column).group_by("group")
    cells = [cell for (value,), part in groups for cell in _cells(part, str(value))[0]]
    return sorted(cells, key=table_order)


def table_order(cell: CellScore) -> tuple[bool, int, int, str, str]:
    place = _PAPER_ORDER.get(cell.id, 0) if cell.in_suite else 0
    return not cell.in_suite, TASKS.index(cell.task), place, cell.dataset, cell.group or ""
