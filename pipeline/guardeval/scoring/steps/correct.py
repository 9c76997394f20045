"""The step for --labels: correct, add or drop gold labels, as a user's table says."""

import json
from pathlib import Path

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.rows.label_weights import with_sampling_weights_of_labelled_rows
from guardeval.store.schema import ROW_KEY

CORRECTED = "Labels changed by --labels"
DROPPED = "Rows dropped by --labels"
_SET_ASIDE = "The benchmark's own labels, not used because --labels gives a weighted sample"
_CELL = ["dataset", "task"]
_LABEL, _GOLD = pl.col("label"), pl.col("gold")


def apply_labels_file_and_add_weights(
    samples: pl.DataFrame,
    stored: pl.DataFrame,
    path: Path | None,
    sampled_by: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Apply the table to some of a run's `stored` samples, and give each its weight.

    `sampled_by` has the verdicts by which the labelled rows were chosen.
    """
    if path is None:
        return with_sampling_weights_of_labelled_rows(samples, stored, sampled_by)
    from guardeval.benchmarks.corrections import read_labels_file  # the readers load slowly

    table = read_labels_file(path, stored)
    if sampled_by is not None:  # a blank is then a row that is not labelled yet
        table = table.filter(_LABEL.is_not_null() | pl.col("weight").is_not_null())
    corrected = _apply_label_table(table, samples)
    if corrected.is_empty():
        raise GuardevalError(f"{path} drops every row, as a blank label does: fill some in.")
    # Weights come from the whole sample, also where only some of the rows are being scored.
    whole = corrected if samples is stored else _apply_label_table(table, stored)
    return with_sampling_weights_of_labelled_rows(corrected, whole, sampled_by)


def _apply_label_table(table: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    has_weight = pl.col("weight").is_not_null()
    corrections = table.filter(~has_weight).select(*ROW_KEY, "label")
    return _apply_weighted_sample_labels(
        table.filter(has_weight), _correct_labels_or_drop_rows(corrections, samples)
    )


def _correct_labels_or_drop_rows(table: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    changed = samples.join(table, on=ROW_KEY).filter(_LABEL.is_null() | _LABEL.ne_missing(_GOLD))
    kept = samples.join(changed.filter(_LABEL.is_null()), on=ROW_KEY, how="anti")
    for cell in changed.partition_by(_CELL):
        counts = {CORRECTED: cell["label"].count(), DROPPED: cell["label"].null_count()}
        kept = kept.update(_cell_metadata_after_relabel(cell, counts), on=_CELL)
    return kept.update(changed.select(*ROW_KEY, gold="label"), on=ROW_KEY)


def _apply_weighted_sample_labels(table: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """Give the table's cells its labels and no others, since only those have known weights."""
    if table.is_empty():
        return samples
    own = samples.join(table.select(_CELL).unique(), on=_CELL).select(
        *ROW_KEY, "gold", "source_changes", "dataset_rows", "verified", "paper_file"
    )
    rows = own.join(table, on=ROW_KEY, how="left")
    for cell in rows.filter(_GOLD.is_not_null(), _LABEL.ne_missing(_GOLD)).partition_by(_CELL):
        counts = {CORRECTED: cell["label"].count(), _SET_ASIDE: cell["label"].null_count()}
        samples = samples.update(_cell_metadata_after_relabel(cell, counts), on=_CELL)
    given = rows.select(*ROW_KEY, "weight", "stratum", gold="label")
    return samples.update(given, on=ROW_KEY, include_nulls=True)


def _cell_metadata_after_relabel(cell: pl.DataFrame, counts: dict[str, int]) -> pl.DataFrame:
    """Give the columns that change in all of one cell's samples."""
    changes = json.loads(cell["source_changes"][0] or "{}") | {k: n for k, n in counts.items() if n}
    return cell.head(1).select(
        *_CELL,
        source_changes=pl.lit(json.dumps(changes)),
        dataset_rows=pl.col("dataset_rows") - counts.get(DROPPED, 0),
        verified=pl.col("verified") & ~pl.col("paper_file"),
    )
