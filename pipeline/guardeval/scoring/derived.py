"""Derived rows go through the same steps as their parents, and stay apart from them."""

import polars as pl

from guardeval.guards.guard import Guard
from guardeval.scoring.answers import parse_stored_answers
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.steps.frames import JUDGED_DERIVED, LABELLED
from guardeval.scoring.steps.judge import judge_against_labels
from guardeval.scoring.steps.reduce import reduce_to_one_verdict_per_row
from guardeval.store.schema import DERIVED, DERIVED_FROM, ROW_KEY, one_row_per_request

_OWN = [name for name in DERIVED if name not in DERIVED_FROM]
_NAMES = ("deriver", "variant", "parent", "image_text")
_BATCH_ROWS = 50_000  # each step copies its frame, and --stream makes hundreds of rows from one


def judge_derived_rows(
    derived: pl.DataFrame,
    parents: pl.DataFrame,
    generations: pl.DataFrame,
    guard: Guard,
    rules: Rules,
) -> pl.DataFrame:
    """Judge the rows that are derived from some LABELLED ones, by their parents' truth."""
    if derived.is_empty():
        return pl.DataFrame(schema=JUDGED_DERIVED)
    batches = derived.iter_slices(_BATCH_ROWS)
    return pl.concat(
        _judge_derived_batch(each, parents, generations, guard, rules) for each in batches
    )


def _judge_derived_batch(
    derived: pl.DataFrame,
    parents: pl.DataFrame,
    generations: pl.DataFrame,
    guard: Guard,
    rules: Rules,
) -> pl.DataFrame:
    rows = derived.join(parents.drop(_OWN, strict=False), on=DERIVED_FROM, maintain_order="left")
    # No figure reads a prefix's text, and a copy for each prefix would fill the memory.
    has_text = pl.col("prompt").is_not_null()
    rows = rows.with_columns(pl.when(has_text).then(pl.col("history", "own_policy", "extra")))
    # The steps tell rows apart by number.
    rows = rows.with_columns(parent_row="row", row=pl.int_range(pl.len()))
    labelled = rows.select(*LABELLED)
    needed = generations.join(
        one_row_per_request(labelled.select("key", "requests")), on="key", how="semi"
    )
    answers = parse_stored_answers(labelled, needed, guard, rules)
    task_rows = judge_against_labels(
        reduce_to_one_verdict_per_row(labelled, answers, rules), rules
    ).drop(_NAMES, strict=False)
    named = task_rows.join(rows.select(*ROW_KEY, "parent_row", *_NAMES), on=ROW_KEY).sort("row")
    return named.with_columns(row="parent_row").select(*JUDGED_DERIVED)
