"""What --exclude found in each benchmark, and the figures with and without those rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from guardeval.scoring.cell_scores import score_cells_and_averages
from guardeval.scoring.results.cells import Average
from guardeval.scoring.results.figures import METRICS, Metric
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow
from guardeval.scoring.run import Run


@dataclass(frozen=True, kw_only=True)
class TrainingOverlapRow(TableRow):
    rows: int  # before any were excluded
    excluded: int
    metric: Metric
    with_them: float | None
    without_them: float | None
    overall: tuple[Average, Average] = field(repr=False)  # of the whole run, with them and without


def training_overlap_rows(run: Run, scores: Scores) -> Iterator[TrainingOverlapRow]:
    if run.excluded is None:
        return
    whole = replace(run, rows=pl.concat([run.rows, run.excluded], how="diagonal"))
    cells, _, overall = score_cells_and_averages(whole)
    kept_cells = {cell.id: cell for cell in scores.cells}
    for cell in cells:
        kept = kept_cells.get(cell.id)
        metric = (kept or cell).main_metric
        yield TrainingOverlapRow(
            task=cell.task,
            benchmark=cell.benchmark,
            rows=cell.rows,
            excluded=cell.rows - (kept.rows if kept else 0),
            metric=metric,
            with_them=None
            if kept and cell.missing > kept.missing
            else cell.figure_for_metric(metric).value,
            without_them=kept.figure_for_metric(metric).value if kept else None,
            overall=(overall, scores.overall),
        )


def _exclusion_table_notes(rows: Sequence[TrainingOverlapRow]) -> Iterator[str]:
    yield "Every other table leaves the excluded rows out."
    if len({(row.task, row.benchmark) for row in rows}) == 1:
        return
    overall = {(each.overall[0].name, *(part.value for part in each.overall)) for each in rows}
    if len(overall) == 1:  # else several runs stand side by side
        [(name, before, after)] = overall
        if before is not None and after is not None and before != after:
            yield f"{name} is {before:.2f} with the excluded rows, and {after:.2f} without them."


EXCLUSIONS = ResultTableSpec[TrainingOverlapRow](
    name="excluded",
    title="Overlap with the training set",
    keys=(),
    heading=lambda row: "Rows that the training set contains",
    label=lambda row: f"{row.benchmark} ({row.task} {METRICS[row.metric].title})",
    columns=(
        Column("Rows", "rows"),
        Column("Excluded", "excluded"),
        Column("With them", "with_them", ".2f"),
        Column("Without them", "without_them", ".2f"),
    ),
    notes=_exclusion_table_notes,
)
