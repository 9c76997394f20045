"""Join a user's table of columns to a run's samples."""

import json
from collections import defaultdict
from pathlib import Path

import polars as pl

from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.benchmarks.matching import (
    KEYS,
    drop_unmatched_entries,
    extract_entry_keys_and_texts,
    match_entries_to_benchmark_rows,
)
from guardeval.benchmarks.values import as_text, normalize_column_name
from guardeval.errors import GuardevalError
from guardeval.store.schema import ROW_KEY
from guardeval.terminal import say


def with_user_table_joined_into_extra(samples: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Add the table's columns to `extra`. They replace a benchmark's own of the same name."""
    records = list(read_user_table_records(path, ("row", "id")))
    cells = [
        {
            k.strip(): as_text(cell).strip()
            for k, cell in each.items()
            if normalize_column_name(k) not in KEYS
        }
        for _, each in records
    ]
    if not any(cells):
        raise GuardevalError(f"{path} has nothing to join: add a column beside `row` or `id`.")
    pairs = drop_unmatched_entries(
        match_entries_to_benchmark_rows(extract_entry_keys_and_texts(records), samples, path), path
    )
    exactness = pl.col("given_task", "given_row", "given_id").is_not_null()

    added: defaultdict[tuple[object, ...], dict[str, str]] = defaultdict(dict)
    joined: defaultdict[str, set[str]] = defaultdict(set)
    firsts: dict[tuple[object, ...], int] = {}
    # In this order the more exact entry wins.
    for entry, *named in pairs.sort(exactness).select("entry", *ROW_KEY, exactness).iter_rows():
        if cells[first := firsts.setdefault(tuple(named), entry)] != cells[entry]:
            places = " and ".join(records[each][0] for each in sorted([first, entry]))
            raise GuardevalError(f"In {path}, {places} give one row different values: keep one.")
        added[tuple(named[:3])] |= {name: text for name, text in cells[entry].items() if text}
        joined[named[0]].update(map(normalize_column_name, cells[entry]))

    extras, replaced = [], set()
    for *row_key, text in samples.select(*ROW_KEY, "extra").iter_rows():
        own = json.loads(text or "{}")
        kept = {
            name: cell
            for name, cell in own.items()
            if normalize_column_name(name) not in joined[row_key[0]]
        }
        replaced |= own.keys() - kept.keys()
        extras.append(json.dumps(kept | added.get(tuple(row_key), {}), ensure_ascii=False))
    if replaced:
        say(f"{path} replaces these columns of the benchmark: {', '.join(sorted(replaced)):.200}.")
    return samples.with_columns(extra=pl.Series(extras, dtype=pl.String))
