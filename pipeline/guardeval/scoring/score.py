"""From a run's judged rows to its cells, averages, result tables and notes."""

from collections.abc import Sequence
from dataclasses import replace

from guardeval.errors import GuardevalError
from guardeval.scoring.cell_scores import score_cells_and_averages, score_groups_of_column
from guardeval.scoring.notes import build_run_notes
from guardeval.scoring.provenance import build_provenance
from guardeval.scoring.results.figures import result_as_json_dict
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultRowsByTable
from guardeval.scoring.rows.label_bias import refuse_biased_labels
from guardeval.scoring.run import Run
from guardeval.scoring.statistics.averages import suite_column_layout
from guardeval.scoring.tables import RUN_TABLES


def score_run(run: Run, by: Sequence[str] = (), at_fpr: float | None = None) -> Scores:
    refuse_biased_labels(run)
    for column, what in (("probability", "verdict probabilities"), ("truth", "labels")):
        if at_fpr is not None and not run.rows[column].count():
            raise GuardevalError(f"{run.name} has no {what}: leave --at-fpr out.")
    cells, averages, overall = score_cells_and_averages(run, at_fpr)
    columns = list(dict.fromkeys(by))
    scores = Scores(
        run=run.name,
        model=run.record.model,
        guard=run.record.guard.name,
        rules=result_as_json_dict(run.rules),
        cells=cells,
        averages=[each for each in averages if each.task],
        headline=next((each for each in averages if each.task is None), None),
        notes=build_run_notes(run, cells),
        by=", ".join(columns) or None,
        breakdown=[
            cell for column in columns for cell in score_groups_of_column(run, column, at_fpr)
        ],
        overall=overall,
        suite=suite_column_layout(run.suite),
        provenance=build_provenance(run.record, run.usage, run.suite, cells),
        target_fpr=at_fpr,
    )
    tables = {table: list(measure(run, scores)) for table, measure in RUN_TABLES.items()}
    return replace(scores, tables=ResultRowsByTable(tables))


def rescore_if_rows_removed(run: Run, whole: Scores, reduced: Run) -> Scores:
    """Score a run on some of its rows, or give its `whole` scores if it has lost none."""
    before, after = (each.rows["status"].value_counts().sort("status") for each in (run, reduced))
    if before.equals(after):
        return whole
    return score_run(reduced)
