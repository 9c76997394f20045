"""An earlier sample, which a second round extends."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.benchmarks.matching import (
    extract_entry_keys_and_texts,
    match_entries_to_benchmark_rows,
    raise_for_first_bad_entry,
)
from guardeval.benchmarks.values import as_text, normalize_column_name
from guardeval.errors import GuardevalError
from guardeval.sampling.design import Integers
from guardeval.sampling.sheet import COLUMNS
from guardeval.scoring.run import Run
from guardeval.store.schema import ROW_KEY


@dataclass(frozen=True)
class EarlierLabellingRound:
    positions: Integers  # in the run's rows
    filled_in: pl.DataFrame  # `label`, and any column that the labellers added


def read_earlier_round(path: Path, run: Run, strata: pl.Series) -> EarlierLabellingRound:
    """Find the file's rows in the run. `strata` names each row's stratum as it is now."""
    records = list(read_user_table_records(path, ("id",)))
    cells = [
        {_normalise_sheet_column_name(name): as_text(cell) or None for name, cell in record.items()}
        for _, record in records
    ]
    table = pl.DataFrame(cells, {name: pl.String for each in cells for name in each})
    if not {"label", "stratum"} <= set(table.columns):
        raise GuardevalError(
            f"{path} lacks the label or stratum column that sample writes, so it cannot be"
            " extended: give --labels a file from sample, or leave --labels out."
        )
    now = run.rows.select(*ROW_KEY, position=pl.row_index(), stratum=strata)
    found = match_entries_to_benchmark_rows(
        extract_entry_keys_and_texts(records), run.restore_text_columns(run.rows), path
    ).join(now, on=ROW_KEY, how="left", maintain_order="left")
    written = pl.lit(table["stratum"]).gather(pl.col("entry"))
    raise_for_first_bad_entry(
        found.filter(pl.col("stratum").ne_missing(written).all().over("entry")),
        path,
        "the row is not in the same stratum as in the first round: give the same runs in the"
        " same order, and the same --benchmark, --by and --threshold",
    )
    found = found.filter(pl.col("stratum") == written)
    fault = "the row is there a second time: keep one of the two"
    raise_for_first_bad_entry(found.filter(~pl.col("position").is_first_distinct()), path, fault)
    added = [column for column in table if column.name not in COLUMNS]
    return EarlierLabellingRound(
        found["position"].cast(pl.Int64).to_numpy(), pl.DataFrame([table["label"], *added])
    )


def _normalise_sheet_column_name(name: str) -> str:
    return normalize_column_name(name) if normalize_column_name(name) in COLUMNS else name
