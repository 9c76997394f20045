"""The variants that the sample browser shows beside their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from guardeval.reporting.formats.spreadsheets import TURNED_WRONG
from guardeval.scoring.results.cells import APPLICABLE
from guardeval.scoring.run import Run
from guardeval.scoring.tables.robustness import variants_with_parent_outcomes
from guardeval.store.schema import ROW_KEY

MOST_VARIANTS = 200_000  # verdicts, of all runs together
_INPUT = ["id", "prompt", "response", "image_text"]
_VERDICT = ["gold", "status", "predicted", "outcome", "probability", "turned"]
_NAME = ["sample", "variant", "own_row"]


def variant_rows_for_browser(run: Run) -> pl.DataFrame:
    """Give a run's variants under their parents' `row`. A file's own keep theirs as `own_row`."""
    if run.rows["variant_of"].count():
        run = replace(run, rows=run.restore_text_columns(run.rows))
    asked = variants_with_parent_outcomes(run).filter(APPLICABLE)
    return asked.select(
        "dataset",
        "task",
        "variant",
        *_INPUT,
        *_VERDICT[:-1],
        turned=TURNED_WRONG,
        row="parent_row",
        own_row=pl.when(pl.col("row") != pl.col("parent_row")).then("row"),
    )


def with_variant_and_turned_wrong_counts(
    rows: pl.DataFrame, variants: pl.DataFrame
) -> pl.DataFrame:
    """Add how many `variants` a row has, and how many `turned` its right verdict wrong."""
    counts = variants.group_by(ROW_KEY).agg(variants=pl.len(), turned=pl.col("turned").sum())
    return rows.join(counts, on=ROW_KEY, how="left")


def variant_tables_to_embed(
    variants: Sequence[pl.DataFrame], shown: Sequence[pl.DataFrame]
) -> Iterator[tuple[str, int, pl.DataFrame]]:
    """Give each run's variants of its `shown` rows, with the texts that no earlier run has."""
    earlier: list[pl.DataFrame] = []
    for run, (found, rows) in enumerate(zip(variants, shown, strict=True)):
        kept = (
            found.join(rows.select(*ROW_KEY, "sample"), on=ROW_KEY, maintain_order="left")
            .sort("turned", descending=True, maintain_order=True)
            .head(MOST_VARIANTS // len(variants))
        )
        new = kept
        for names in earlier:
            new = new.join(names, on=_NAME, how="anti", nulls_equal=True)
        earlier.append(new.select(_NAME))
        yield "variant_inputs", run, new.select(*_NAME, *_INPUT)
        yield "variant_answers", run, kept.select(*_NAME, *_VERDICT)
