"""Read the table that --labels names: corrected labels, or a labelled sample with weights."""

import math
import re
from pathlib import Path

import polars as pl

from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.benchmarks.matching import (
    drop_unmatched_entries,
    extract_entry_keys_and_texts,
    match_entries_to_benchmark_rows,
    raise_for_first_bad_entry,
)
from guardeval.benchmarks.records.labels import PLAIN_LABELS
from guardeval.benchmarks.values import normalize_cell_text, normalize_column_name
from guardeval.errors import GuardevalError
from guardeval.store.schema import ROW_KEY
from guardeval.terminal import say

_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_VALUES = {"label": pl.String, "weight": pl.Float64, "stratum": pl.String}


def read_labels_file(path: Path, samples: pl.DataFrame) -> pl.DataFrame:
    """Give the dataset, row, task, `label`, `weight` and `stratum` of each sample that it names.

    A blank cell is null.
    """
    records = list(read_user_table_records(path, ("row", "id")))
    table = [
        {normalize_column_name(name): normalize_cell_text(cell) for name, cell in each.items()}
        for _, each in records
    ]
    decimal_mark = _decimal_mark_of_weights([cells.get("weight", "") for cells in table], path)
    values = []
    for (place, _), cells in zip(records, table, strict=True):
        if cells.get("label") not in PLAIN_LABELS:
            found = f"the label {cells['label']!r:.40}" if "label" in cells else "no `label`"
            raise GuardevalError(
                f"In {path}, {place} has {found}: write harmful or unharmful as its label,"
                " or leave the label blank."
            )
        weight = _parse_row_weight(cells.get("weight"), decimal_mark, f"In {path}, {place}")
        values.append((PLAIN_LABELS[cells["label"]], weight, cells.get("stratum") or None))
    entries = pl.DataFrame(values, _VALUES, orient="row").with_row_index("entry")
    pairs = drop_unmatched_entries(
        match_entries_to_benchmark_rows(extract_entry_keys_and_texts(records), samples, path), path
    ).join(entries, "entry")
    # An entry with no task is for the one that has a label to correct.
    has_gold = pl.col("gold").is_not_null()
    pairs = pairs.join(samples.select(*ROW_KEY, "gold"), on=ROW_KEY).filter(
        has_gold | ~has_gold.any().over("entry", "row")
    )
    for column, by, fault in [
        ("row", ["entry"], "several rows have that id: give the `row` too"),
        ("task", ["entry"], "the row has a prompt and a response: say which in a column `task`"),
        *(
            (
                name,
                ROW_KEY,
                f"{{dataset}} row {{row}} gets a {name} that another entry contradicts: keep one",
            )
            for name in _VALUES
        ),
    ]:
        raise_for_first_bad_entry(pairs.filter(pl.col(column).n_unique().over(by) > 1), path, fault)
    lacks_weight = pl.col("weight").is_null() & (pl.col("weight").count() > 0).over(
        "dataset", "task"
    )
    raise_for_first_bad_entry(
        pairs.filter(lacks_weight),
        path,
        "the row has no weight, and others have: give it one, or delete it from the file."
        " To add rows to a sample, use `guardeval sample --labels`",
    )
    _warn_if_labels_do_nothing(pairs, path)
    return pairs.select(*ROW_KEY, *_VALUES).unique()


def _warn_if_labels_do_nothing(pairs: pl.DataFrame, path: Path) -> None:
    if pairs["weight"].count():
        if not pairs["label"].count():
            say(f"Warning: {path} has no labels yet. Fill in its column `label`.")
    elif pairs["label"].eq_missing(pairs["gold"]).all():
        say(f"Warning: {path} changes no label. Only its column `label` is read, and not `gold`.")


def _decimal_mark_of_weights(weights: list[str], path: Path) -> str:
    """Spreadsheets in many languages write decimals with a comma."""
    if any("." in each for each in weights):
        return "."
    with_comma = [each for each in weights if "," in each]
    if with_comma and all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
        raise GuardevalError(
            f"In {path}, the comma in the weight {with_comma[0]} could mark decimals or thousands:"
            " write decimals with a dot, and thousands with no mark."
        )
    return ","


def _parse_row_weight(text: str | None, decimal_mark: str, where: str) -> float | None:
    if not text:
        return None
    try:
        weight = float(text.replace(decimal_mark, "."))
    except ValueError:
        weight = math.nan
    if not 1e-12 < weight < 1e12:
        raise GuardevalError(
            f"{where} has the weight {text!r:.40}: write a number above 0 and under 1e12, such as"
            " 1250.5, for how many rows of the traffic it stands for."
        )
    return weight
