"""A user's file as a stream of records, whatever its format."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.benchmarks.own.grids import read_delimited, read_workbook
from pipeline.benchmarks.own.spec import Spec
from pipeline.benchmarks.own.values import PlacedRecord, Record, plain
from pipeline.benchmarks.sample import MAX_RECORD_CHARACTERS
from pipeline.errors import GuardevalError

BATCH_ROWS = 32  # few, because each may hold an image


def read_file(path: Path, spec: Spec) -> Iterator[PlacedRecord]:
    readers = {
        ".csv": read_delimited,
        ".tsv": read_delimited,
        ".xlsx": read_workbook,
        ".parquet": _read_parquet,
    }
    try:
        yield from readers.get(path.suffix.lower(), _read_json)(path, spec)
    except UnicodeError as error:
        encoding = spec.encoding.upper().removesuffix("-SIG")
        raise GuardevalError(
            f"The encoding of {path} is not {encoding}: save it as UTF-8, or name its encoding in "
            'a TOML file, such as encoding = "cp1252" or "utf-16".'
        ) from error


def class_names(features: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """`datasets` stores a class as its position, and class 0 may well be the harmful one."""
    return {
        column: {str(position): name for position, name in enumerate(feature["names"])} | {"-1": ""}
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def with_class_names(record: Record, classes: dict[str, dict[str, str]]) -> Record:
    for column in classes.keys() & record.keys():
        record[column] = classes[column].get(plain(record[column]), record[column])
    return record


def _read_parquet(path: Path, _: Spec) -> Iterator[PlacedRecord]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            classes = class_names(metadata.get("info", {}).get("features", {}))
            batches = file.iter_batches(BATCH_ROWS, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield f"row {number}", with_class_names(record, classes)
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise GuardevalError(f"{path} is not whole Parquet ({cause}): export it again.") from error


def _read_json(path: Path, spec: Spec) -> Iterator[PlacedRecord]:
    """Either layout under either suffix, as people mix them up."""
    with path.open(encoding=spec.encoding) as file:
        is_array = file.read(4096).lstrip().startswith("[")
    for place, record in (_array_items if is_array else _lines)(path, spec):
        if not isinstance(record, dict):
            raise GuardevalError(
                f'In {path}, {place} is not an object: write each row as {{"prompt": "..."}}.'
            )
        yield place, record


def _array_items(path: Path, spec: Spec) -> Iterator[tuple[str, object]]:
    number = 0
    with path.open(encoding=spec.encoding) as file:
        as_utf8 = SimpleNamespace(read=lambda size: file.read(size).encode())
        try:
            for number, item in enumerate(ijson.items(as_utf8, "item"), 1):
                yield f"record {number}", item
        except ijson.JSONError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise GuardevalError(
                f"{path} is not JSON after record {number} ({cause}): mend it there."
            ) from error


def _lines(path: Path, spec: Spec) -> Iterator[tuple[str, object]]:
    with path.open(encoding=spec.encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_CHARACTERS), ""), 1):
            if len(line) == MAX_RECORD_CHARACTERS:
                raise GuardevalError(
                    f"Line {number} of {path} is over {len(line):,} characters: write a row a line."
                )
            if line.isspace():
                continue
            try:
                # Files that were joined together have a byte-order mark at each joint.
                record = json.loads(line.removeprefix("\ufeff"))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise GuardevalError(
                    f"Line {number} of {path} is not JSON ({cause}; it starts "
                    f"{line.strip()!r:.40}): write one object a line, or one array of objects."
                ) from error
            yield f"line {number}", record
