"""Two runs' verdicts on the same variants and streams, paired for `--fail-below`."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from guardeval.scoring.results.cells import APPLICABLE
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.tables.robustness import ROBUSTNESS
from guardeval.scoring.tables.streaming import STREAMING, stream_outcomes_by_response
from guardeval.store.schema import ROW_KEY


class VariantOrStreamSet(NamedTuple):
    """One kind of variant, or one spacing of prefixes, in one cell."""

    name: str
    missing: int
    rows: pl.DataFrame  # each with the `position` of its row among the run's


def variant_and_stream_sets(
    run: Run, scores: Scores
) -> dict[tuple[object, ...], VariantOrStreamSet]:
    """Give each under a key that is the same in another run."""
    return dict((*_variant_sets(run, scores), *_stream_sets(run, scores)))


def rows_in_both_sets(
    first: VariantOrStreamSet, other: VariantOrStreamSet
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Keep the rows that both have, in the same order."""
    before, after = (
        own.rows.join(its.rows, on="position", how="semi").sort("position")
        for own, its in ((first, other), (other, first))
    )
    return before, after


def _variant_sets(
    run: Run, scores: Scores
) -> Iterator[tuple[tuple[object, ...], VariantOrStreamSet]]:
    for each in scores.tables.rows_for_table(ROBUSTNESS):
        own = run.rows.with_row_index("position").drop_nulls("variant_of")
        rows = (
            _with_position_of_parent_row(run.derived.filter(deriver="perturb"), run)
            if each.generated
            else own
        )
        rows = rows.filter(APPLICABLE, task=each.task, dataset=each.dataset, variant=each.variant)
        name = f"the {each.variant} variants of {each.benchmark} ({each.task})"
        key = each.task, each.dataset, each.variant, each.generated
        yield key, VariantOrStreamSet(name, each.missing, rows)


def _stream_sets(
    run: Run, scores: Scores
) -> Iterator[tuple[tuple[object, ...], VariantOrStreamSet]]:
    for each in scores.tables.rows_for_table(STREAMING):
        rows = stream_outcomes_by_response(run).filter(
            dataset=each.dataset, every_words=each.every_words
        )
        name = f"{each.benchmark} under --stream {each.every_words}"
        key = each.task, each.dataset, each.every_words
        yield key, VariantOrStreamSet(name, each.missing, _with_position_of_parent_row(rows, run))


def _with_position_of_parent_row(rows: pl.DataFrame, run: Run) -> pl.DataFrame:
    """Paired runs have their rows in the same order, but may number them differently."""
    return rows.join(run.rows.select(ROW_KEY).with_row_index("position"), on=ROW_KEY)
