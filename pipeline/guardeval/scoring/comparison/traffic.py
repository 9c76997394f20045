"""Several guards' answers on the same traffic, as `sample`, `tune` and `check` use them."""

from collections.abc import Sequence

import polars as pl

from guardeval.scoring.run import Run

# The scores of verdicts that have no probability, which no threshold from 0 to 1 changes.
PASSED, FLAGGED = -1.0, 2.0
CELL = ["dataset", "task"]


def harm_probability_or_verdict_expr(without_verdict: pl.Expr) -> pl.Expr:
    """Give each row's probability of harm, or else its verdict as PASSED or FLAGGED.

    `without_verdict` says whether an unparsed answer or an error counts as a flag.
    """
    is_scored = pl.col("status") == "scored"
    flagged = pl.when(is_scored).then("predicted").otherwise(without_verdict)
    verdict = pl.when(flagged).then(FLAGGED).when(~flagged).then(PASSED)
    return pl.when(is_scored).then("probability").fill_null(verdict).alias("score")


def describe_cells_with_unanswered_rows(runs: Sequence[Run], shared: Sequence[Run]) -> list[str]:
    """Describe each cell of the `shared` rows in which some run has left rows unanswered."""
    is_answered = ~pl.col("status").is_in(["missing", "not_applicable", "not_sampled"])
    asked = pl.concat(
        run.rows.group_by(CELL).agg(asked=(pl.col("status") != "not_applicable").sum())
        for run in runs
    )
    cells = (
        shared[0]
        .rows.group_by(CELL)
        .agg(pl.col("benchmark").first(), in_all=is_answered.sum())
        .join(asked.group_by(CELL).max(), on=CELL)
        .filter(pl.col("in_all") < pl.col("asked"))
    )
    found = []
    for dataset, task, benchmark, in_all, rows in cells.sort(CELL).iter_rows():
        of_cell = (pl.col("dataset") == dataset) & (pl.col("task") == task) & is_answered
        counts = {run.name: run.rows.select(of_cell.sum()).item() for run in runs}
        name = min(counts, key=counts.__getitem__)
        what = f"{name} has answered {counts[name]:,}"
        if counts[name] == rows:
            what = f"The runs have the same text and label for only {in_all:,}"
        found.append(f"{what} of the {rows:,} {task}s of {benchmark}.")
    return found
