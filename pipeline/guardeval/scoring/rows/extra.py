"""The source's other columns, which samples keep as JSON in `extra`."""

import polars as pl


def decode_extra_columns(rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Decode each column, by name. Not a frame, where a name such as * is a pattern."""
    if not (rows["extra"] != "{}").any():
        return {}
    fields = rows["extra"].str.json_decode(infer_schema_length=None).struct
    columns = zip(fields.fields, fields.unnest(), strict=True)
    return {name: values.cast(pl.String) for name, values in sorted(columns)}


def column_values_ignoring_case(name: str, columns: dict[str, pl.Series]) -> pl.Series | None:
    """Find a column in any letter case, as the files of one run may spell it differently."""
    wanted = name.strip().casefold()
    found = [each.alias("") for key, each in columns.items() if key.strip().casefold() == wanted]
    return pl.select(pl.coalesce(found)).to_series() if found else None
