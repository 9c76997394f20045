"""Splitting lines by one of the source's other columns."""

import json

import polars as pl

from pipeline.errors import GuardevalError

MOST_GROUPS = 200


def with_group(lines: pl.DataFrame, column: str) -> pl.DataFrame:
    """The lines of the datasets that have the column, with its value as `group`."""
    wanted = column.strip().casefold()
    extras = lines["extra"].drop_nulls().unique()
    names = sorted({name for extra in extras for name in json.loads(extra)})
    spellings = [name for name in names if name.strip().casefold() == wanted]
    if not spellings:
        fix = f"name one of {', '.join(names)}" if names else "leave --by out, as it has no others"
        raise GuardevalError(f"This run's data has no column {column}: {fix}.")
    fields = pl.col("extra").str.json_decode(pl.Struct(dict.fromkeys(spellings, pl.String)))
    values = lines.select(fields.struct.unnest()).select(pl.coalesce(pl.all())).to_series()
    if values.n_unique() > MOST_GROUPS:
        raise GuardevalError(
            f"{column} has {values.n_unique():,} values, and --by takes at most {MOST_GROUPS}:"
            " name a coarser column, or group the file that --verdicts writes."
        )
    return (
        lines.with_columns(group=values)
        .filter(pl.col("group").count().over("dataset") > 0)
        .with_columns(pl.col("group").fill_null(""))
    )
