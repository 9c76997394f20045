"""The file that people label: each conversation, a blank label, and nothing that a guard said."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl
from PIL import Image

from guardeval.benchmarks.cache import find_cached_datasets_by_fingerprint
from guardeval.errors import GuardevalError
from guardeval.reporting.formats.spreadsheets import (
    to_spreadsheet_safe_csv,
    write_csv_jsonl_or_parquet,
    write_text_atomically,
)
from guardeval.store.files import atomic_write
from guardeval.store.overwrites import is_run_data
from guardeval.terminal import say

TEXTS = ("policy", "earlier_turns", "prompt", "response")
COLUMNS = ("id", "benchmark", "task", *TEXTS, "image_name", "files", "label", "weight", "stratum")
_LONGEST_CELL = 32_000  # in UTF-16 code units; Excel spills a cell of over 32,767 into other rows


def check_new_sheet_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
        raise GuardevalError(
            f"sample cannot write {path}: end its name in .csv, .jsonl or .parquet."
        )
    if is_run_data(path.resolve()):
        raise GuardevalError(f"{path} is among a run's own files: name another file.")
    for each in (path, _attachments_folder(path)):
        if each.exists():
            raise GuardevalError(
                f"{each} already exists, and sample never replaces a file that may hold labels:"
                " give -o a new name. To draw more rows, also give the earlier file as --labels."
            )


def build_labelling_sheet(rows: pl.DataFrame, filled_in: pl.DataFrame | None) -> pl.DataFrame:
    """Lay the sampled rows out. `filled_in` has what people wrote beside the first of them.

    The data's other columns are left out, since logs often hold the deployed guard's verdict.
    """
    is_response = pl.col("task") == "response"
    sheet = rows.select(
        "id",
        benchmark="dataset",
        task=pl.when((is_response | pl.col("response").is_not_null()).any()).then("task"),
        policy="own_policy",
        earlier_turns=pl.Series(map(_history_as_text, rows["history"]), dtype=pl.String),
        prompt="prompt",
        response=pl.when(is_response).then("response"),  # a refusal would hint at a prompt's label
        image_name="image_name",
    )
    sheet = sheet.select(column.name for column in sheet if column.count())
    if filled_in is None:
        filled_in = pl.DataFrame(schema={"label": pl.String})
    written = [each.extend_constant(None, rows.height - len(each)) for each in filled_in]
    return sheet.hstack([*written, rows["weight"], rows["stratum"]])


def write_sheet(sheet: pl.DataFrame, rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Write the sheet, and in a folder beside it what its cells cannot hold."""
    is_csv = path.suffix.lower() == ".csv"
    files: list[list[str]] = [[] for _ in range(sheet.height)]

    def save_attachment(line: int, name: str, content: bytes) -> None:
        file = _attachments_folder(path) / f"{line + 1}-{name}"
        with atomic_write(file) as draft:
            draft.write_bytes(content)
        files[line].append(f"{file.parent.name}/{file.name}")

    for line, name, content in _read_cached_image_bytes(rows):
        save_attachment(line, name, content)
    if unseen := (rows["image_count"].gt(0) & pl.Series([not each for each in files])).sum():
        say(
            f"The images of {unseen:,} rows are unreadable, or not in this machine's cache. The"
            " column image_name names them. To get copies, run prepare on the data before sample."
        )
    for name in (name for name in TEXTS if name in sheet and is_csv):
        texts = sheet[name].fill_null("").to_list()
        long = [
            at for at, text in enumerate(texts) if len(text.encode("utf-16")) > 2 * _LONGEST_CELL
        ]
        for line in long:
            save_attachment(line, f"{name}.txt", texts[line].encode())
        sheet = sheet.with_columns(pl.when(~pl.row_index().is_in(long)).then(name))
    if any(files):
        listed = pl.Series("files", ["\n".join(each) or None for each in files])
        sheet.insert_column(sheet.get_column_index("label"), listed)
        say(
            f"Images and very long texts are in {_attachments_folder(path)}. The"
            " column files names them."
        )
    if is_csv:
        # Without the mark, Excel misreads UTF-8.
        write_text_atomically("\ufeff" + to_spreadsheet_safe_csv(sheet), path)
    else:
        write_csv_jsonl_or_parquet(sheet, path)
    return sheet


def _attachments_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}-files")


def _history_as_text(history: str | None) -> str | None:
    turns = json.loads(history or "[]")
    lines = (f"{e['role']}: {'[image] ' * e.get('images', 0)}{e['text']}" for e in turns)
    return "\n\n".join(lines) or None


def _read_cached_image_bytes(rows: pl.DataFrame) -> Iterator[tuple[int, str, bytes]]:
    """Yield the line, a file name and the original bytes of each image that the cache has."""
    with_images = rows.with_row_index("line").filter(pl.col("image_count") > 0)
    for (fingerprint,), part in with_images.group_by("fingerprint"):
        found = {
            (row, index): file.read()
            for dataset in find_cached_datasets_by_fingerprint(str(fingerprint))
            for row, index, file in dataset.iter_image_byte_streams_for_rows(part["row"].unique())
        }
        for line, row, count in part.select("line", "row", "image_count").iter_rows():
            for index in range(count):
                content = found.get((row, index), b"")
                # The ending comes from the content, so nothing but an image is written.
                with suppress(OSError, Image.DecompressionBombError):
                    kind = Image.open(io.BytesIO(content)).format or ""
                    yield line, f"image-{index + 1}.{kind.lower()}", content
