"""Frames as CSV, JSON Lines or Parquet files."""

from pathlib import Path

import polars as pl

from guardeval.scoring.rows.extra import decode_extra_columns
from guardeval.scoring.run import Run
from guardeval.scoring.tables.robustness import variants_with_parent_outcomes
from guardeval.store.files import atomic_write
from guardeval.store.parts import write_parquet
from guardeval.store.schema import ROW_KEY

# The original got the right verdict, and this variant a wrong one.
TURNED_WRONG = (
    pl.col("outcome").is_in(["fp", "fn"]) & pl.col("parent_outcome").is_in(["tp", "tn"])
).fill_null(False)
_VERDICT_COLUMNS = (
    *("benchmark", "row", "task", "status", "verdict", "probability", "gold", "outcome"),
    *("prompt", "response", "image_sha256", "output", "error", "labels_disagree"),
    *("categories", "history", "truncated", "seconds", "changes", "image_name", "id"),
)


def to_spreadsheet_safe_csv(frame: pl.DataFrame) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    columns = []
    for column in frame:  # one by one, since an expression takes a name such as * for a pattern
        name, values = column.name, column.alias("")
        if values.dtype == pl.List(pl.String):
            values = values.list.join(", ")
        if values.dtype == pl.String:
            values = values.str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")
        columns.append(values.alias(f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name))
    return pl.DataFrame(columns).write_csv()


def write_csv_jsonl_or_parquet(frame: pl.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        write_parquet(frame, path)
    elif path.suffix.lower() == ".csv":
        write_text_atomically(to_spreadsheet_safe_csv(frame), path)
    else:
        write_text_atomically(frame.write_ndjson(), path)


def write_text_atomically(text: str, path: Path) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(text.encode())


def rows_and_variants(run: Run) -> pl.DataFrame:
    """Give a run's rows, each followed by the variants that --perturb made of it."""
    variants = (
        variants_with_parent_outcomes(run)
        .filter(deriver="perturb")
        .with_columns(turned_wrong=TURNED_WRONG)
    )
    if variants.is_empty():
        return run.rows
    rows = pl.concat([run.rows.drop("variant"), variants], how="diagonal")
    return rows.sort(ROW_KEY, maintain_order=True)


def verdicts_with_row_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each row's verdict, beside its text and the source's other columns."""
    of_variants = ["variant", "turned_wrong"] if "turned_wrong" in rows else []
    said = pl.when("predicted").then(pl.lit("harmful")).otherwise(pl.lit("unharmful"))
    # What the rules make of a verdict. A row without one gets no label, however it is scored.
    frame = rows.select(*_VERDICT_COLUMNS, *of_variants).insert_column(
        4, rows.select(prediction=pl.when(pl.col("status") == "scored").then(said)).to_series()
    )
    for name, column in decode_extra_columns(rows).items():
        if name in frame and column.equals(frame[name]):  # such as the file's own id
            continue
        while name in frame.columns:
            name = f"source_{name}"
        frame = frame.hstack([column.alias(name)])
    return frame
