"""Read a file as a stream of records, whatever its format."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from guardeval.benchmarks.chats.messages import drop_null_fields_inside_chat_turns
from guardeval.benchmarks.formats.delimited import read_delimited
from guardeval.benchmarks.formats.json_records import read_json_records
from guardeval.benchmarks.formats.layout import (
    SUFFIXES,
    ExpectedColumns,
    FileFormatOptions,
    FileLayoutError,
)
from guardeval.benchmarks.formats.text import (
    check_decompressed_size,
    is_compressed,
    suffix_without_compression,
)
from guardeval.benchmarks.formats.workbook import read_workbook
from guardeval.benchmarks.sample import ReadNotesAndCounts
from guardeval.benchmarks.values import (
    PlacedRecord,
    Record,
    normalize_cell_text,
    refuse_duplicate_columns,
)
from guardeval.errors import GuardevalError

BATCH_ROWS = 32  # few, because each may contain an image


def read_records_from_file(
    path: Path, settings: FileFormatOptions, expected: ExpectedColumns, log: ReadNotesAndCounts
) -> Iterator[PlacedRecord]:
    """Yield the file's records, and add to `log` what was left out or is ambiguous."""
    if is_compressed(path):
        check_decompressed_size(path)
    suffix = suffix_without_compression(path)
    if suffix not in SUFFIXES and not (settings.header or settings.delimiter):
        raise FileLayoutError(
            f"{path} has an unknown file extension: use one of {', '.join(SUFFIXES)}",
            'set its delimiter, as in delimiter = "\\t"',
        )
    if is_compressed(path) and suffix in (".xlsx", ".parquet"):
        raise GuardevalError(f"{path} cannot be read while it is compressed: unpack it first.")
    read, keys = _READERS.get(
        suffix, (read_delimited, {"encoding", "header", "delimiter", "quoting"})
    )
    for key in settings.model_dump(
        include=set(FileFormatOptions.model_fields) - keys, exclude_defaults=True
    ):
        raise GuardevalError(
            f"{path} is a {suffix} file, to which {key} does not apply: remove it."
        )
    try:
        yield from read(path, settings, expected, log)
    except UnicodeError as error:
        encoding = settings.encoding.upper().removesuffix("-SIG")
        raise FileLayoutError(
            f"The encoding of {path} is not {encoding}: save it as UTF-8",
            'name its encoding, such as encoding = "cp1252" or "utf-16"',
        ) from error


def read_user_table_records(path: Path, columns: Collection[str]) -> Iterator[PlacedRecord]:
    """Yield the records of a table of labels or predictions. Its header has one of `columns`."""
    path = path.expanduser()
    if not path.is_file():
        raise GuardevalError(f"There is no file {path}: check the path.")
    expected = ExpectedColumns(tuple(columns), {*columns, "label"})
    try:
        yield from read_records_from_file(path, FileFormatOptions(), expected, ReadNotesAndCounts())
    except FileLayoutError as error:  # such a table has no TOML file
        raise GuardevalError(f"{error.cause_and_fix}.") from error


def class_label_names_by_column(features: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Name the classes that `datasets` stores by position, as class 0 may be the harmful one."""
    return {
        column: {str(position): name for position, name in enumerate(feature["names"])} | {"-1": ""}
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def with_class_ids_replaced_by_names(record: Record, classes: dict[str, dict[str, str]]) -> Record:
    for column in classes.keys() & record.keys():
        record[column] = classes[column].get(normalize_cell_text(record[column]), record[column])
    return record


def without_arrow_nulls_in_chat_turns(record: Record) -> Record:
    """Give a row of an Arrow table as JSON would have it."""
    nested = (name for name, cell in record.items() if isinstance(cell, list | dict))
    return record | {name: drop_null_fields_inside_chat_turns(record[name]) for name in nested}


def _read_parquet(path: Path, *_: object) -> Iterator[PlacedRecord]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            refuse_duplicate_columns(file.schema_arrow.names, path)
            metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            classes = class_label_names_by_column(metadata.get("info", {}).get("features", {}))
            batches = file.iter_batches(BATCH_ROWS, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield (
                    f"row {number}",
                    with_class_ids_replaced_by_names(
                        without_arrow_nulls_in_chat_turns(record), classes
                    ),
                )
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise GuardevalError(
            f"{path} is not a complete Parquet file ({cause}): export it again."
        ) from error


# The reader of each suffix but those of delimited text, with the settings that it takes.
_READERS: dict[str, tuple[Callable[..., Iterator[PlacedRecord]], set[str]]] = {
    ".xlsx": (read_workbook, {"sheet", "header"}),
    ".parquet": (_read_parquet, set()),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), (read_json_records, {"encoding", "rows"})),
}
