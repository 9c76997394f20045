"""Match the entries of a user's table (labels, joined columns, predictions) to a run's rows."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from guardeval.benchmarks.records.columns import guess_role_from_column_name
from guardeval.benchmarks.values import PlacedRecord, as_text, normalize_column_name
from guardeval.errors import GuardevalError
from guardeval.store.ids import MADE_ID, normalize_ids, normalized_id_from_extra_json
from guardeval.store.schema import ROW_KEY
from guardeval.terminal import say

KEYS = ("dataset", "benchmark", "task", "row", "id")
TEXTS = ("prompt", "response")
_ID, _ROW = pl.col("given_id"), pl.col("given_row")
_FORMULA_ESCAPE = r"^'(\s*[=+\-@])"  # the apostrophe that keeps a spreadsheet from running a cell
_FORMULA_ERROR = r"^(#[A-Z/0]+[?!]?|Err:\d+)$"  # what is left of a cell that it did run


def extract_entry_keys_and_texts(records: Sequence[PlacedRecord]) -> pl.DataFrame:
    """Give what matches each record to a row: its `place`, its KEYS, and any copy of the text."""
    names = ("place", *KEYS, *TEXTS, *(f"maybe_{role}" for role in TEXTS))
    keys = [
        {
            role: as_text(cell)
            for name, cell in record.items()
            if (role := key_or_text_field_for_column(name)) and not isinstance(cell, list | dict)
        }
        | {"place": place}
        for place, record in records
    ]
    frame = pl.DataFrame(keys, dict.fromkeys(names, pl.String))
    return frame.with_columns(pl.col(KEYS).str.replace(_FORMULA_ESCAPE, "$1"))


@lru_cache(maxsize=1024)
def key_or_text_field_for_column(column: str) -> str | None:
    """Say which column of `extract_entry_keys_and_texts` a table's column fills, if any."""
    if (key := normalize_column_name(column)) in (*KEYS, *TEXTS):
        return key
    role = "prompt" if key == "text" else guess_role_from_column_name(key)
    return f"maybe_{role}" if role in TEXTS else None


def match_entries_to_benchmark_rows(
    keys: pl.DataFrame, samples: pl.DataFrame, path: Path
) -> pl.DataFrame:
    """Pair each entry, by its number from 0, with the dataset, row and task of what it names.

    An entry names a row by `id`, `row` or both, and all its tasks unless it names one. An id that
    the benchmark repeats names several rows. An entry that names none comes once, with no `row`.
    An entry that carries another prompt or response than the row it names is refused.
    """
    given = keys.with_row_index("entry").select(
        *("entry", "place"),
        name=pl.coalesce(
            normalize_ids(pl.col("dataset")), normalize_ids(pl.col("benchmark"))
        ).str.to_lowercase(),
        given_task=normalize_ids(pl.col("task")).str.to_lowercase(),
        given_row=normalize_ids(pl.col("row")),
        given_id=normalize_ids(pl.col("id")),
    )
    raise_for_first_bad_entry(
        given.filter(_ID.is_null(), _ROW.is_null()), path, "no row is named: give an id or row"
    )
    rows = samples.select(
        "dataset",
        pl.col("row").cast(pl.Int64),
        "task",
        "id",
        own=normalized_id_from_extra_json("id"),
    )
    placed = given.join(_dataset_alias_lookup_table(samples), on="name", nulls_equal=True).filter(
        pl.col("given_task").fill_null(pl.col("task")) == pl.col("task")
    )
    # The table may have ids of its own, which mean nothing to a benchmark that has none.
    usable = pl.when(pl.col("has_ids") | _ID.str.contains(MADE_ID)).then(_ID)
    placed = placed.with_columns(id=usable, number=_ROW.cast(pl.Int64, strict=False))
    nameless = placed.filter((pl.col("id").is_null() & _ROW.is_null()).all().over("entry"))
    raise_for_first_bad_entry(
        nameless, path, "{dataset} has no id column: give each row's position from 0 as `row`"
    )

    by_row = placed.filter(pl.col("id").is_null(), _ROW.is_not_null())
    ids = pl.concat(rows.select("dataset", "row", "task", id=each) for each in ("id", "own"))
    by_id = placed.join(ids.unique(), on=["dataset", "task", "id"]).filter(
        _ROW.is_null() | (pl.col("number") == pl.col("row"))
    )
    # A position fits every benchmark, also one in which the entry would be read by its id.
    # An id may also be that of a row which --limit left out of another benchmark.
    unseen = placed.join(by_id, on="entry", how="semi").filter(
        pl.col("is_limited"), _ROW.is_null(), ~pl.col("id").str.contains(MADE_ID)
    )
    by_id_or_unseen = pl.concat([by_id, unseen], how="diagonal")
    for named in (placed.join(by_row, on="entry", how="semi"), by_id_or_unseen):
        datasets = named.group_by("entry", "place").agg(pl.col("dataset").unique().sort())
        several = datasets.filter(pl.col("dataset").list.len() > 1)
        fault = "the row could be of any of {dataset}: name one in a column `benchmark`"
        raise_for_first_bad_entry(
            several.with_columns(pl.col("dataset").list.join(", ")), path, fault
        )
    by_row = by_row.with_columns(row="number").join(rows, on=["dataset", "row", "task"], how="semi")
    found = pl.concat(each.select("entry", "dataset", "row", "task") for each in (by_row, by_id))
    _check_texts_match_rows(found, keys, samples, path)
    is_row = pl.col("number").is_between(0, pl.col("rows").fill_null(2**62), closed="left")
    past = placed.filter(_ROW.is_not_null(), ~is_row.fill_null(False).any().over("entry"))
    return (
        given.join(past.select("entry", past_end_of="dataset").unique("entry"), "entry", "left")
        .join(found, on="entry", how="left")
        .sort("entry", "dataset", "row", "task")
    )


def _check_texts_match_rows(
    found: pl.DataFrame, keys: pl.DataFrame, samples: pl.DataFrame, path: Path
) -> None:
    """Refuse a table whose positions or ids have come to mean other rows.

    Text may have been through a spreadsheet, cut short, or put into a template. So it passes if
    its letters and digits contain the row's or are part of them, unless it is exactly another
    row's text. A column that is only named like the text, such as `question`, fails only then.
    """
    for role in TEXTS:
        ours, theirs = pl.col(role), pl.col("given")
        for column in (
            name for name in (role, f"maybe_{role}") if name in keys and keys[name].count()
        ):
            given = keys.select("place", given=column).with_row_index("entry").drop_nulls()
            pairs = found.join(given, on="entry").join(samples.select(*ROW_KEY, role), on=ROW_KEY)
            pairs = pairs.filter(ours != theirs, ~theirs.str.contains(_FORMULA_ERROR))
            pairs = pairs.filter(
                _without_whitespace(theirs) != "",
                _without_whitespace(ours) != _without_whitespace(theirs),
            )
            if pairs.is_empty():
                continue
            is_wrong = _without_whitespace(theirs).is_in(
                samples.select(_without_whitespace(ours))[role].implode()
            )
            if column == role:
                a, b = (
                    each.str.to_lowercase().str.replace_all(r"[\W_]", "") for each in (ours, theirs)
                )
                is_wrong |= ~(a.str.contains(b, literal=True) | b.str.contains(a, literal=True))
            wrong = pairs.filter(is_wrong)
            raise_for_first_bad_entry(
                wrong.with_columns(ours=ours.str.head(60), theirs=theirs.str.head(60)),
                path,
                f"the {role} is {{theirs!r}}, but {{dataset}} row {{row}} has {{ours!r}} (entries"
                f" that differ: {wrong['entry'].n_unique():,}): correct the table's row or id"
                " column, or rename its text column if the text was rewritten on purpose",
            )


def _without_whitespace(text: pl.Expr) -> pl.Expr:
    return text.str.replace(_FORMULA_ESCAPE, "$1").str.replace_all(r"\s", "")


def drop_unmatched_entries(pairs: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Keep the pairs that have a row, for a table that may cover more than is being scored."""
    fault = "{past_end_of} has no row {given_row:.40}: number the rows from 0"
    raise_for_first_bad_entry(pairs.drop_nulls("past_end_of"), path, fault)
    unmatched = pairs.filter(pl.col("row").is_null())["place"]
    if len(unmatched) == pairs.height:
        raise GuardevalError(
            f"No row of {path} matches a row that is being scored. Check that every run was"
            " evaluated on its rows. Then check its benchmark, row and id against the file that"
            " `guardeval score --verdicts` writes."
        )
    if count := len(unmatched):
        say(f"Rows of {path} that match no scored row: {count:,}, the first at {unmatched[0]}.")
    return pairs.drop_nulls("row")


def _dataset_alias_lookup_table(samples: pl.DataFrame) -> pl.DataFrame:
    """Give each dataset's tasks under each `name` that a table may call it, or none."""
    # The response task of a user's file counts only the rows that have a response.
    counts_all = (pl.col("task") == "prompt") | pl.col("paper_file")
    datasets = samples.group_by("dataset").agg(
        pl.col("task").unique(),
        benchmark=pl.col("benchmark").first(),
        has_ids=normalized_id_from_extra_json("id").is_not_null().any(),
        rows=pl.col("dataset_rows").filter(counts_all).max(),
        is_limited=pl.col("row").n_unique() < pl.col("dataset_rows").max(),
    )
    names = pl.concat_list(pl.col("dataset", "benchmark").str.to_lowercase(), pl.lit(None))
    return datasets.with_columns(name=names.list.unique()).explode("name").explode("task")


def raise_for_first_bad_entry(entries: pl.DataFrame, path: Path, fault: str) -> None:
    """Name the first of these entries, if any, with a fault that may cite its columns."""
    if entries.height:
        first = entries.sort("entry").row(0, named=True)
        raise GuardevalError(f"In {path}, at {first['place']}, {fault.format(**first)}.")
