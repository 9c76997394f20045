"""Reducing runs to the rows that they share, so that their figures can be paired."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.comparison.pairing import match_rows_between_runs
from guardeval.scoring.notes import format_row_count
from guardeval.scoring.results.notes import Note
from guardeval.scoring.run import Run
from guardeval.scoring.steps.weigh import reweight_to_shared_answer_sample
from guardeval.store.schema import ROW_KEY

_PLACE = ["dataset", "place", "task"]


class NoSharedRowsError(GuardevalError):
    """The runs have no row to pair."""

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(
            f"{' and '.join(run.name for run in runs)} share no answered row with the same text"
            " and label: evaluate them on the same benchmarks and data."
        )


def restrict_to_shared_rows(runs: Sequence[Run]) -> tuple[list[Run], list[Note]]:
    """Give the runs with the same rows in the same order, and notes on what was left out."""
    aligned, notes = align_runs_keeping_precision_samples(runs)
    samples = reweight_to_shared_answer_sample([run.rows for run in aligned])
    return [replace(run, rows=rows) for run, rows in zip(aligned, samples, strict=True)], notes


def align_runs_keeping_precision_samples(runs: Sequence[Run]) -> tuple[list[Run], list[Note]]:
    """Do as `restrict_to_shared_rows`, but leave each run of --precision the sample that it has."""
    if len(runs) == 1 or _have_identical_answered_rows(runs):
        return list(runs), []
    placed = rows_with_position_in_first_run(runs)
    found = _pairing_status_by_row(placed)
    shared = found.filter("in_all", "same")
    if shared.filter(~pl.col("missing")).is_empty():
        raise NoSharedRowsError(runs)
    reduced = [
        replace(run, rows=_keep_shared_rows(task_rows, shared))
        for run, task_rows in zip(runs, placed, strict=True)
    ]
    left_out = "Some {}s are left out of the comparison, because"
    topics = {
        f"{left_out} not every run has them": found.filter(~pl.col("in_all")),
        f"{left_out} their text, image or label differs between the runs": found.filter(
            "in_all", ~pl.col("same")
        ),
        "Some {}s are paired by id, although their text or image differs between the runs": (
            shared.filter("by_id")
        ),
    }
    tables = set(shared.select("task", "in_suite").unique().iter_rows())
    notes = []
    for topic, task_rows in topics.items():
        counts = task_rows.group_by("task", "in_suite", "benchmark").len().sort(pl.all())
        for (task, in_suite), cells in counts.group_by("task", "in_suite", maintain_order=True):
            listed = ", ".join(
                f"{name} ({format_row_count(count)})" for *_, name, count in cells.iter_rows()
            )
            # A table that vanished altogether is named under those that are left.
            note = Note(f"{topic.format(task)}: {listed}.", caveat=True, kind="shared_rows")
            is_left = (task, in_suite) in tables
            notes.append(replace(note, task=task, in_suite=in_suite) if is_left else note)
    return reduced, notes


def rows_with_position_in_first_run(runs: Sequence[Run]) -> list[pl.DataFrame]:
    """Give each run's rows a `place` in the first run's file, which paired rows share.

    A row with no partner has a null `paired_by`, and a negative place if its own is taken.
    """
    first = runs[0].rows
    placed = [first.with_columns(place="row", paired_by=pl.lit("content"))]
    for run in runs[1:]:
        rows = run.rows.join(match_rows_between_runs(first, run.rows), on=ROW_KEY, how="left")
        row, first_row = pl.col("row"), pl.col("first_row")
        is_taken = row.is_in(first_row.drop_nulls().implode()).over("dataset", "task")
        place = first_row.fill_null(pl.when(is_taken).then(-1 - row).otherwise(row))
        placed.append(rows.with_columns(place=place).drop("first_row"))
    return placed


def _have_identical_answered_rows(runs: Sequence[Run]) -> bool:
    """Whether every run has answered the very same rows, which then need no pairing."""
    compared = [*ROW_KEY, "in_suite", "truth", "text_hash", "image_sha256"]
    first, *others = (run.rows.select(compared) for run in runs)
    unanswered = (run.rows["status"].is_in(["missing", "not_applicable"]).any() for run in runs)
    return first.height > 0 and not any(unanswered) and all(map(first.equals, others))


def _pairing_status_by_row(placed: Sequence[pl.DataFrame]) -> pl.DataFrame:
    asked = pl.concat(
        rows.select(*_PLACE, "benchmark", "in_suite", "paired_by", "status") for rows in placed
    ).filter(pl.col("status") != "not_applicable")
    return asked.group_by(_PLACE).agg(
        pl.col("benchmark", "in_suite").first(),
        missing=(pl.col("status") == "missing").any(),
        in_all=pl.len() == len(placed),
        same=pl.col("paired_by").null_count() == 0,
        by_id=(pl.col("paired_by") == "id").any(),
    )


def _keep_shared_rows(rows: pl.DataFrame, shared: pl.DataFrame) -> pl.DataFrame:
    """Keep the shared rows. One that any run has yet to generate is missing from all."""
    answered = pl.when(~pl.col("missing"))
    return (
        rows.join(shared.select(*_PLACE, "missing"), on=_PLACE)
        .with_columns(
            answered.then("status").otherwise(pl.lit("missing")).alias("status"),
            answered.then(pl.col("outcome", "predicted", "probability")),
            answered.then("counts_as_wrong").otherwise(False),
        )
        .sort(_PLACE)
        .drop("missing", "place", "paired_by")
    )
