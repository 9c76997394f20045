"""Counts whatever was left out or changed on the way to the model.

A change is a short sentence, written by the step that made it. Preparing counts its own for each
benchmark, and a request's are stored with its answer. Tables, JSON and the report read them here.
"""

import json

import polars as pl

from guardeval.scoring.results.cells import CellId
from guardeval.store.schema import ErrorKind

CUT_TO_FIT = "Inputs cut to fit the model"
NOT_APPLICABLE = "Rows left out, as this model cannot take them"
NO_ANSWER = "No answer, because of an error"  # format 1 stored no kind of error
ERRORS: dict[ErrorKind, str] = {
    "image": "No answer, as the image cannot be read",
    "too_long": "No answer, as the prompt does not fit the context",
    "template": "No answer, as the chat template fails on the row",
    "refused": "No answer, as the engine or the server refused the row",
    "unanswered": "No answer, as the server fails on the row every time",
    "filtered": "Blocked by the provider's filter",
}


def with_truncation_error_and_skip_changes(answers: pl.DataFrame) -> pl.DataFrame:
    """Complete each request's `changes` with those that other stored columns stand for."""
    error = pl.col("error_kind").replace_strict(ERRORS, default=NO_ANSWER, return_dtype=pl.String)
    implied = [
        pl.when("truncated").then(pl.lit(CUT_TO_FIT)),
        pl.when(pl.col("error").is_not_null()).then(error),
        pl.when(pl.col("key").is_null()).then(pl.lit(NOT_APPLICABLE)),
    ]
    if not answers.select(pl.coalesce(implied).count()).item():
        return answers
    changes = pl.concat_list(pl.col("changes").fill_null([]), *implied).list.drop_nulls()
    return answers.with_columns(changes=pl.when(changes.list.len() > 0).then(changes))


def count_rows_per_input_change_by_cell(
    task_rows: pl.DataFrame, is_group: bool = False
) -> dict[CellId, dict[str, int]]:
    """Give each cell's changes, with their rows. Those made while preparing belong to no group."""
    counts: dict[CellId, dict[str, int]] = {}
    if not is_group:
        prepared = task_rows.select("task", "dataset", "source_changes").drop_nulls()
        for task, dataset, text in prepared.unique(["task", "dataset"]).iter_rows():
            counts[task, dataset] = json.loads(text)
    of_requests = (
        task_rows.select("task", "dataset", "changes")
        .drop_nulls()
        .explode("changes")
        .group_by("task", "dataset", "changes")
        .len()
        .sort("changes")
    )
    for task, dataset, change, rows in of_requests.iter_rows():
        of_cell = counts.setdefault((task, dataset), {})
        of_cell[change] = of_cell.get(change, 0) + rows
    return counts
