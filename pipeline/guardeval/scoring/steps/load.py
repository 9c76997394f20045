"""The samples to score, and the guard that reads their answers."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.guards.catalog import load_guard
from guardeval.guards.guard import Guard
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.rows.selection import select_rows_by_benchmark_and_limit


def select_samples_and_join_user_table(
    samples: pl.DataFrame, benchmarks: Sequence[str], limit: int | None, join: str | Path | None
) -> pl.DataFrame:
    """Choose among stored samples, and add the columns of the user's table `join`."""
    samples = select_rows_by_benchmark_and_limit(samples, benchmarks, limit)
    if join:
        # Imported here, since the readers load slowly.
        from guardeval.benchmarks.join import with_user_table_joined_into_extra

        samples = with_user_table_joined_into_extra(samples, Path(join))
    return samples


def guard_for_parsing_answers(own: Guard, rules: Rules, samples: pl.DataFrame) -> Guard:
    """Give the run's own guard or the one that the rules name, if it can read these answers."""
    guard = load_guard(str(rules.guard)) if rules.guard else own
    if bool(guard.scores) != bool(own.scores):
        kind, table = ("class scores", "[scores]") if own.scores else ("text", "[verdict]")
        raise GuardevalError(
            f"This run's answers are {kind}, which the guard {guard.name} cannot read:"
            f" name a --guard that has {table}."
        )
    if guard.scores and own.scores:
        wanted, stored = (
            guard.scores.settings_affecting_stored_scores,
            own.scores.settings_affecting_stored_scores,
        )
        if changed := [key for key in wanted | stored if wanted.get(key) != stored.get(key)]:
            raise GuardevalError(
                f"The guard {guard.name} differs from this run's in scores.{changed[0]},"
                " which decides the stored scores: run eval with it."
            )
    if rules.verdict == "result" and not (guard.verdict and guard.verdict.result_starts):
        raise GuardevalError(
            f"The guard {guard.name} has no result block: leave --verdict out,"
            " or name a --guard file that sets verdict.result_starts."
        )
    for task in samples.drop_nulls("key")["task"].unique():
        if guard.verdict and guard.verdict.pattern_for_task(task) is None:
            raise GuardevalError(
                f"The guard {guard.name} cannot read this run's {task} verdicts:"
                f" add verdict.{task} to its file."
            )
    return guard
