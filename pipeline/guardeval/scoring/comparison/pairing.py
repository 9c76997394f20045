"""Finding the same row in two runs, wherever it stands in their files."""

import polars as pl

from guardeval.store.ids import MADE_ID

_CELL = ["dataset", "task", "in_suite"]
_KNOWN_IMAGE = pl.col("image_sha256").ne_missing("")  # an imported run does not know its images


def match_rows_between_runs(first: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Give each of the other run's rows the `first_row` that it pairs with, and `paired_by`.

    Rows pair by their content, and what is left by `id`. Their gold is always the same.
    """
    columns = [*_CELL, "row", "truth", "text_hash", "image_sha256", "id"]
    first_left, other_left = (rows.select(columns) for rows in (first, other))
    found = []
    for match, name in (
        (_match_by_position_and_content, "content"),
        (_match_by_content, "content"),
        (_match_by_id, "id"),
    ):
        pairs = match(first_left, other_left).select("dataset", "task", "row", "first_row")
        found.append(pairs.with_columns(paired_by=pl.lit(name)))
        on = ["dataset", "task", "row"]
        first_left = first_left.join(
            pairs, left_on=on, right_on=["dataset", "task", "first_row"], how="anti"
        )
        other_left = other_left.join(pairs, on=on, how="anti")
    return pl.concat(found)


def _match_by_position_and_content(first: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    image, first_image = pl.col("image_sha256"), pl.col("image_sha256_right")
    same_image = image.eq_missing(first_image) | ~_KNOWN_IMAGE | first_image.eq_missing("")
    return _join_on_cell_and_label(first, other, "row", "text_hash").filter(same_image)


def _match_by_content(first: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Repeats of one row pair in their order."""
    content = ["text_hash", "image_sha256"]
    repeat = pl.col("row").rank().over(*_CELL, "truth", *content)
    first, other = (x.filter(_KNOWN_IMAGE).with_columns(repeat=repeat) for x in (first, other))
    return _join_on_cell_and_label(first, other, *content, "repeat")


def _match_by_id(first: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    return _join_on_cell_and_label(
        first.filter(_KNOWN_IMAGE | ~pl.col("id").str.contains(MADE_ID)), other, "id"
    )


def _join_on_cell_and_label(first: pl.DataFrame, other: pl.DataFrame, *on: str) -> pl.DataFrame:
    numbered = first.with_columns(first_row="row")
    return other.join(numbered, on=[*_CELL, "truth", *on], nulls_equal=True)
