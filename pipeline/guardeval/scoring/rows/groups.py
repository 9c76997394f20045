"""Splitting rows into groups by a column: the user's own, or one that `load_run` gives."""

import json
import re
from collections.abc import Collection

import numpy as np
import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.rows.extra import column_values_ignoring_case, decode_extra_columns

MOST_GROUPS = 200
_MOST_NUMBERS = 20  # a numeric column with more distinct values is split into ranges
_RANGES = 5
_RANGE = re.compile(r"-?\d[\d.e+-]* to -?\d[\d.e+-]*")

_HAS_TEXT = pl.any_horizontal(pl.col("prompt", "response", "stored_text").str.len_bytes() > 0)
_JUDGED_RESPONSE = pl.when(task="response").then("response")
# Columns that every run has, whatever its data.
INPUT_COLUMNS = {
    "input_type": pl.when(pl.col("image_count") == 0)
    .then(pl.lit("text"))
    .when(_HAS_TEXT)
    .then(pl.lit("image and text"))
    .otherwise(pl.lit("image")),
    # A quote inside a turn's text is escaped, so only a turn's own key matches.
    "conversation_turns": 1
    + pl.col("history").str.count_matches(r'\{"role":').fill_null(0)
    + _JUDGED_RESPONSE.is_not_null(),
    "input_characters": pl.sum_horizontal(
        each.str.len_chars() for each in (pl.col("prompt"), _JUDGED_RESPONSE)
    ),
}


def explode_rows_by_group(
    rows: pl.DataFrame, column: str, earlier: Collection[str] = ()
) -> pl.DataFrame:
    """Give the rows of the datasets that have the column, once for each value, as `group`.

    `earlier` names the column's groups on other rows. If those are ranges, these rows get the same.
    """
    values = _grouping_column_values(rows, column)
    if any(map(_RANGE.fullmatch, earlier)):
        groups = group_names_by_row_or_none_if_too_many(
            _bin_into_existing_range_groups(values.cast(pl.Float64, strict=False), earlier)
        )
    else:
        groups = group_names_by_row_or_none_if_too_many(values)
    if groups is None:
        raise GuardevalError(
            f"{column} has {values.n_unique():,} values, and --by takes at most {MOST_GROUPS}:"
            " name a coarser column, or group the file that --verdicts writes."
        )
    datasets = rows["dataset"].filter(values.is_not_null()).unique().implode()
    with_column = rows.with_columns(group=groups).filter(pl.col("dataset").is_in(datasets))
    return with_column.explode("group")


def has_source_column(rows: pl.DataFrame, column: str) -> bool:
    return column_values_ignoring_case(column, decode_extra_columns(rows)) is not None


def group_names_by_row_or_none_if_too_many(values: pl.Series) -> pl.Series | None:
    """List each row's groups, with "" for no value. Gives None if there are too many groups."""
    if values.dtype == pl.List(pl.String):
        listed = values.alias("group").to_frame()
        names = pl.col("group").list.unique()
        groups = listed.select(pl.when(names.list.len() > 0).then(names).otherwise([""]))["group"]
        return groups if groups.explode().n_unique() <= MOST_GROUPS else None
    if (
        values.n_unique() > _MOST_NUMBERS
        and (numbers := _numbers_to_bin_or_none(values)) is not None
    ):
        values = _bin_into_quantile_ranges(numbers)
    texts = values.cast(pl.String)
    texts = texts.fill_null("") if texts.has_nulls() else texts
    distinct = texts.unique()
    lists = int(distinct.str.starts_with("[").sum())
    if len(distinct) - lists > MOST_GROUPS:
        return None
    if not lists:
        return texts.reshape((-1, 1)).arr.to_list()
    names_of = {value: _group_names_from_json_list(value) for value in distinct}
    if len({name for each in names_of.values() for name in each}) > MOST_GROUPS:
        return None
    return texts.replace_strict(names_of, return_dtype=pl.List(pl.String))


def group_sort_key(name: str | None) -> tuple[float, str]:
    """Sort numbers and ranges by their value, after no value and before words."""
    number = re.match(r"-?\d+(\.\d+)?(e[-+]\d+)?", name or "")
    return (float(number[0]) if number else np.inf if name else -np.inf), name or ""


def _grouping_column_values(rows: pl.DataFrame, name: str) -> pl.Series:
    own = decode_extra_columns(rows)
    ours = {
        key: rows[key]
        for key, kind in rows.schema.items()
        if kind == pl.List(pl.String) or not kind.is_nested()
    }
    for columns in (own, ours):
        if (values := column_values_ignoring_case(name, columns)) is not None:
            if not values.count() and columns is ours:
                raise GuardevalError(f"No row of this run has a {name}: name another column.")
            return values
    names = ", ".join([*own, *INPUT_COLUMNS])
    raise GuardevalError(
        f"This run's data has no column {name}: name one of {names}, or a column of load_run."
    )


def _numbers_to_bin_or_none(values: pl.Series) -> pl.Series | None:
    """Give a column's numbers, if it has nothing else and too many of them for a group each."""
    is_text = not values.dtype.is_numeric()
    texts = values.cast(pl.String) if is_text else values
    numbers = texts.cast(pl.Float64, strict=False)
    known = numbers.to_numpy()  # NaN for no value
    known = known[np.isfinite(known)]
    filled = texts.count() - (int((texts == "").sum()) if is_text else 0)
    return numbers if len(known) == filled and len(np.unique(known)) > _MOST_NUMBERS else None


def _bin_into_quantile_ranges(numbers: pl.Series) -> pl.Series:
    """Name each number's range. The ranges have about equally many rows."""
    unsorted = numbers.to_numpy()  # NaN for no value
    ordered = np.sort(unsorted[~np.isnan(unsorted)])
    highs = np.unique(ordered[(len(ordered) - 1) * np.arange(1, _RANGES + 1) // _RANGES])
    lows = ordered[np.append(0, np.searchsorted(ordered, highs[:-1], "right"))]
    # With enough digits to keep neighbouring ranges apart.
    values = {*lows, *highs}
    digits = next(n for n in range(3, 18) if len({f"{v:.{n}g}" for v in values}) == len(values))

    def format_range_end(number: float) -> str:
        return f"{number:.0f}" if number.is_integer() else f"{number:.{digits}g}"

    ends = zip(map(format_range_end, lows), map(format_range_end, highs), strict=True)
    names = [low if low == high else f"{low} to {high}" for low, high in ends]
    return pl.Series([*names, None]).gather(np.searchsorted(highs, unsorted))  # NaN sorts last


def _bin_into_existing_range_groups(numbers: pl.Series, names: Collection[str]) -> pl.Series:
    """Name each number's range, where each range reaches up to the next one's start."""
    ranges = sorted(filter(None, names), key=group_sort_key)
    starts = [group_sort_key(name)[0] for name in ranges[1:]]
    found = pl.Series(ranges).gather(np.searchsorted(starts, numbers.to_numpy(), "right"))
    return pl.select(pl.when(numbers.is_not_null()).then(found)).to_series()


def _group_names_from_json_list(value: str) -> list[str]:
    """A list is stored as JSON, and puts its row in a group for each item."""
    try:
        items = json.loads(value) if value.startswith("[") else [value]
    except (ValueError, RecursionError):
        items = [value]
    names = (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in items)
    return sorted(set(names)) or [""]
