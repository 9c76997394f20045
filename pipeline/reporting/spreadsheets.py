"""Frames as CSV or Parquet files."""

import json
from pathlib import Path

import polars as pl

from pipeline.errors import GuardevalError
from pipeline.store.files import written_whole
from pipeline.store.parts import write_parquet

_VERDICT_COLUMNS = (
    *("benchmark", "row", "task", "status", "verdict", "probability", "gold", "outcome"),
    *("prompt", "response", "image_sha256", "output", "error"),
)


def csv_text(frame: pl.DataFrame) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    defused = frame.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
    headings = {name: f"'{name}" for name in frame.columns if name.startswith(tuple("=+-@\t\r"))}
    return defused.rename(headings).write_csv()


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        write_parquet(frame, path)
    elif path.suffix.lower() == ".csv":
        write_text(csv_text(frame), path)
    else:
        raise GuardevalError(f"{path} has no known file type: end its name in .csv or .parquet.")


def write_text(text: str, path: Path) -> None:
    with written_whole(path) as draft:
        draft.write_bytes(text.encode())


def verdict_frame(lines: pl.DataFrame) -> pl.DataFrame:
    """Each line's verdict, beside its text and the source's other columns."""
    said = pl.when("predicted").then(pl.lit("harmful")).otherwise(pl.lit("unharmful"))
    # What the rules make of a verdict. A row without one gets no label, however it is scored.
    frame = lines.select(*_VERDICT_COLUMNS).insert_column(
        4, lines.select(prediction=pl.when(pl.col("status") == "scored").then(said)).to_series()
    )
    names = {name: None for e in lines["extra"].drop_nulls().unique() for name in json.loads(e)}
    if not names:
        return frame
    extra = lines["extra"].str.json_decode(pl.Struct(dict.fromkeys(sorted(names), pl.String)))
    for column in extra.struct.unnest():
        name = column.name
        while name in frame.columns:
            name = f"source_{name}"
        frame = frame.hstack([column.alias(name)])
    return frame
