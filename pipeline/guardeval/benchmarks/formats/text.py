"""Open a file as text, unpacked if it is compressed."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from guardeval.benchmarks.sample import MAX_RECORD_CHARACTERS
from guardeval.errors import GuardevalError

# A compressed file may unpack to the larger of these.
MAX_UNPACKED_BYTES = 2**30
MAX_UNPACKED_RATIO = 200


def _name_of_only_file_in_zip(path: Path) -> str:
    with ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
    if len(names) != 1:
        raise GuardevalError(f"{path} contains {len(names)} files: unpack it, and name the table.")
    return names[0]


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
    ".zip": lambda path: ZipFile(path).open(_name_of_only_file_in_zip(path)),  # noqa: SIM115
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _UNPACKERS


def suffix_without_compression(path: Path) -> str:
    """Give the suffix that tells the format: .jsonl for rows.jsonl.gz."""
    if path.suffix.lower() == ".zip":
        return Path(_name_of_only_file_in_zip(path)).suffix.lower()
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def check_decompressed_size(path: Path) -> None:
    """Unpack a file once and keep nothing: that is far quicker than reading its rows."""
    left = limit = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)
    try:
        with _UNPACKERS[path.suffix.lower()](path) as file:
            while left >= 0 and (block := file.read(2**20)):
                left -= len(block)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        raise GuardevalError(f"{path} cannot be unpacked ({error}): get it again.") from error
    if left < 0:
        raise GuardevalError(
            f"{path} unpacks to over {limit >> 20:,} MiB, the limit for a file of its size: "
            "unpack it yourself if that is meant."
        )


def open_decompressed_text(path: Path, encoding: str) -> TextIO:
    # Line ends are translated inside cells too, so a file saved on Windows gives the same rows.
    if is_compressed(path):
        return io.TextIOWrapper(_UNPACKERS[path.suffix.lower()](path), encoding)
    return path.open(encoding=encoding)


def row_too_long_error(place: str, path: Path) -> GuardevalError:
    return GuardevalError(
        f"In {path}, {place} is past the limit of {MAX_RECORD_CHARACTERS:,} characters for one "
        "row: shorten it, or look for a missing quote or bracket."
    )
