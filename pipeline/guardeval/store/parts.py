"""generations/*.parquet: parts that any number of writers add to, none waiting for another.

Small parts are merged as they gather. A merged part is on the disk before its sources are
deleted, and is never deleted itself, so every row is in some part at every moment.
"""

import io
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from guardeval.store.files import atomic_write
from guardeval.store.schema import GENERATIONS
from guardeval.terminal import say

# Enough that opening files costs little, and so few that a damaged part loses only minutes.
PARTS_IN_A_MERGE = 100
_MERGED = "-merged.parquet"
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

_Read = tuple[list[str], pl.DataFrame | None]  # some parts, and their rows: None if one is damaged


def write_parquet(frame: pl.DataFrame, path: Path) -> None:
    # Through Python's own write, so that a full disk is an OSError with its errno.
    content = io.BytesIO()
    frame.write_parquet(content)
    with atomic_write(path) as draft:
        draft.write_bytes(content.getbuffer())


def write_part_and_merge_small_parts(folder: Path, rows: pl.DataFrame) -> None:
    write_parquet(rows, folder / f"{_new_part_file_stem()}.parquet")
    merge_small_parts(folder)


def merge_small_parts(folder: Path) -> None:
    """Merge the small parts if there are many, whoever wrote them. Damaged ones stay."""
    if len(_list_unmerged_parts(folder)) < PARTS_IN_A_MERGE:
        return
    # The lock only saves work: two merges at once would store some rows twice, and lose none.
    with suppress(Timeout), FileLock(folder / ".merging", blocking=False):
        for names, rows in _read_parts_in_batches(folder, _list_unmerged_parts(folder)):
            if rows is not None:
                write_parquet(rows, folder / f"{_new_part_file_stem()}{_MERGED}")
                _fsync_folder(folder)
                for name in names:
                    (folder / name).unlink(missing_ok=True)


def read_parts(folder: Path) -> pl.DataFrame:
    """Read every stored row, with the columns of GENERATIONS."""
    listed = _list_part_files(folder)
    read = list(_read_parts_in_batches(folder, listed))
    # The rows of a part that was deleted meanwhile are in a merged part by now.
    since = set(_list_part_files(folder)).difference(listed)
    read += _read_parts_in_batches(folder, sorted(name for name in since if name.endswith(_MERGED)))

    frames = [pl.DataFrame(schema=GENERATIONS)]
    for names, rows in read:
        if rows is None:
            say(
                f"{folder / names[0]} is damaged, so its rows count as missing:"
                " delete it and generate again."
            )
        else:
            frames.append(rows)
    return pl.concat(frames, rechunk=True)


def _new_part_file_stem() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:16]}"


def _list_part_files(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (far faster)
    return sorted(name for name in names if name.endswith(".parquet") and name[0] != ".")


def _list_unmerged_parts(folder: Path) -> list[str]:
    return [name for name in _list_part_files(folder) if not name.endswith(_MERGED)]


def _read_parts_in_batches(folder: Path, names: list[str]) -> Iterator[_Read]:
    for start in range(0, len(names), PARTS_IN_A_MERGE):
        yield from _scan_parts_isolating_damage(folder, names[start : start + PARTS_IN_A_MERGE])


def _scan_parts_isolating_damage(folder: Path, names: list[str]) -> Iterator[_Read]:
    """Read parts in one scan, halving it to find any that is damaged or has been merged away."""
    try:
        rows = pl.scan_parquet(
            [f"{folder}/{name}" for name in names],
            schema=GENERATIONS,
            missing_columns="insert",  # in a part of an earlier release
            extra_columns="ignore",
            glob=False,
            hive_partitioning=False,
        ).collect()
    except _UNREADABLE as error:
        if half := len(names) // 2:
            yield from _scan_parts_isolating_damage(folder, names[:half])
            yield from _scan_parts_isolating_damage(folder, names[half:])
        elif names[0] in _list_part_files(folder):
            if isinstance(error, OSError):
                raise
            yield names, None
    else:
        yield names, rows.rechunk()


def _fsync_folder(folder: Path) -> None:
    """Make the merged part's name durable before its sources are deleted."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
