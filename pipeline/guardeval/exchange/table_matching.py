"""Which row and task of a benchmark each prediction is for."""

from dataclasses import replace

import polars as pl

from guardeval.benchmarks.matching import TEXTS, match_entries_to_benchmark_rows
from guardeval.errors import GuardevalError
from guardeval.exchange.table_file import PredictionTable
from guardeval.guards.guard import Guard
from guardeval.store.ids import CONTENT, normalized_id_from_extra_json
from guardeval.store.schema import ROW_KEY
from guardeval.terminal import say

MAX_ROWS_LISTED = 20


def match_predictions_to_rows(
    predictions: PredictionTable, samples: pl.DataFrame, guard: Guard
) -> pl.DataFrame:
    """Give the samples of the predicted tasks their `value`, and its `place`: null if missing.

    `name` is a sample's id or row number, whichever the table goes by, and `by` says which.
    """
    if not predictions.identifiers:
        predictions = _add_row_numbers_in_file_order(predictions, samples)
    path, title, given = (
        predictions.path,
        _joined_benchmark_names(samples),
        _assign_and_check_tasks(predictions, samples, guard),
    )
    by = "row" if "row" in predictions.identifiers else "id"
    has_own_numbers = samples.select(
        (normalized_id_from_extra_json("row") != pl.col("row").cast(pl.String)).any()
    )
    if has_own_numbers.item() and not predictions.is_in_order:
        if "id" not in predictions.identifiers:
            raise GuardevalError(
                f"{title} has its own column named row, which is not the position from 0:"
                f" rename it to id, there and in {path}."
            )
        by, given = "id", given.with_columns(row=pl.lit(None, pl.String))
    samples = samples.join(given, on="task", how="semi", maintain_order="left")
    pairs = match_entries_to_benchmark_rows(given, samples, path).join(
        given.select("value").with_row_index("entry"), on="entry"
    )
    pairs = pairs.with_columns(
        task="given_task", by=pl.lit(by), name=pl.coalesce(f"given_{by}", "given_id", "given_row")
    )
    if (vague := pairs.filter(pl.col("entry").is_duplicated())).height:
        raise GuardevalError(
            f"{title} has the id {vague['given_id'][0]:.80} on several rows: give {path} a column"
            " named row, with each row's position in the benchmark from 0."
        )
    unknown, known = pairs.filter(pl.col("row").is_null()), pairs.drop_nulls("row")
    crossed = unknown.drop_nulls(["given_id", "given_row"])
    if (crossed := crossed.with_columns(by=pl.lit("id"), name="given_id")).height:
        raise GuardevalError(
            f"The id and row columns of {path} name different rows of {title}"
            f" ({format_row_list(crossed)}): remove the wrong one. Rows count from 0."
        )
    rows = samples.with_columns(by=pl.lit(by), name=pl.col(by).cast(pl.String)).join(
        known.select(*ROW_KEY, "place", "value"),
        ROW_KEY,
        "left",
        maintain_order="left",
    )
    doubled = known.filter(pl.len().over(ROW_KEY) > 1).unique(ROW_KEY, maintain_order=True)
    if doubled.height or unknown.height:
        missing = rows.filter(pl.col("place").is_null())
        faults = {"doubled": doubled, "unknown": unknown, "missing": missing}
        found = "; ".join(
            f"{what}: {format_row_list(each)}" for what, each in faults.items() if each.height
        )
        hint = " Rows count from 0." if by == "row" and unknown.height else ""
        raise GuardevalError(
            f"{path} does not match {title} ({found}): give each {by} one prediction a task.{hint}"
        )
    return rows


def _add_row_numbers_in_file_order(
    predictions: PredictionTable, samples: pl.DataFrame
) -> PredictionTable:
    """Take a table with no ids in the benchmark's order, if its texts can confirm that order."""
    given, rows = predictions.rows, samples.unique(["dataset", "row"])
    texts = [role for role in TEXTS if given[role].count()]
    if not texts or given.height != rows.height or rows.n_unique(texts) < rows.n_unique(CONTENT):
        raise GuardevalError(
            f"{predictions.path} has no column named id or row, and does not have the text of each"
            f" of the {rows.height:,} rows of {_joined_benchmark_names(samples)} in order: name"
            " its ids with --column id=NAME, or add a column named row that counts from 0."
        )
    numbered = given.with_columns(row=pl.row_index().cast(pl.String))
    return replace(predictions, identifiers=["row"], rows=numbered, is_in_order=True)


def format_row_list(rows: pl.DataFrame) -> str:
    """Name rows by their ids or positions: the first few, and how many follow."""
    tasks = []
    for (task, by), part in rows.group_by("task", "by", maintain_order=True):
        names = ", ".join(f"{name:.80}" for name in part["name"].head(MAX_ROWS_LISTED))
        more = (
            f" and {part.height - MAX_ROWS_LISTED:,} more" if part.height > MAX_ROWS_LISTED else ""
        )
        tasks.append(f"{task} {by}{'s' if part.height > 1 else ''} {names}{more}")
    return " and ".join(tasks)


def _assign_and_check_tasks(
    predictions: PredictionTable, samples: pl.DataFrame, guard: Guard
) -> pl.DataFrame:
    """Give every prediction a task that the benchmark has and that the guard judges."""
    rows, task = predictions.rows, pl.col("task")
    if rows["task"].has_nulls():
        usual = pl.DataFrame({"task": _infer_predicted_tasks(predictions, samples, guard)})
        without = rows.filter(task.is_null()).drop("task").join(usual, how="cross")
        rows = pl.concat([rows.filter(task.is_not_null()), without], how="diagonal")
    tasks = rows["task"].unique(maintain_order=True).to_list()
    for each in tasks:
        if not (samples["task"] == each).any():
            raise GuardevalError(
                f"{predictions.path} has predictions for the {each} task, which"
                f" {_joined_benchmark_names(samples)} does not have: remove them, or"
                " name another --benchmark."
            )
        if guard.prompt.request_template_for_task(each) is None:
            raise GuardevalError(f"{guard.name} does not judge {each}s: name another --guard.")
    for each in sorted(set(samples.drop_nulls("gold")["task"]) - set(tasks)):
        say(
            f"{predictions.path} has nothing for the {each} task of"
            f" {_joined_benchmark_names(samples)}."
        )
    return rows


def _infer_predicted_tasks(
    predictions: PredictionTable, samples: pl.DataFrame, guard: Guard
) -> list[str]:
    """Find the one labelled task, or both if a single output answers both."""
    labelled = samples.drop_nulls("gold")
    wanted = labelled if labelled.height else samples
    tasks = sorted(set(wanted["task"]))
    questions = {guard.prompt.request_template_for_task(task) for task in wanted["task"].unique()}
    if len(tasks) > 1 and (len(questions) > 1 or wanted["dataset"].n_unique() > 1):
        raise GuardevalError(
            f"{_joined_benchmark_names(samples)} has both tasks: give every row of"
            f" {predictions.path} a task column that says prompt or response."
        )
    return tasks


def _joined_benchmark_names(samples: pl.DataFrame) -> str:
    return " and ".join(samples["benchmark"].unique(maintain_order=True))
