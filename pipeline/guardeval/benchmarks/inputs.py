"""Record the local files that a dataset was made from, so that an edit invalidates its cache."""

import hashlib
import json
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from guardeval.benchmarks.sample import MAX_IMAGE_BYTES, ImageBytes

# Some cluster file systems keep whole seconds, so a file this fresh could change unseen.
_FRESH_SECONDS = 2


class InputFileTracker:
    """Note each path before reading it: a change during the read then shows next time."""

    def __init__(self, log: TextIO) -> None:
        self._log = log

    def record_file_state(self, path: Path) -> Path:
        state = [
            str(path),
            _file_or_folder_change_stamp(path),
            _sha256_if_readable(path) if _is_small_file_just_changed(path) else None,
        ]
        print(json.dumps(state), file=self._log)
        return path

    def read_and_track_image_file(self, path: Path, name: str) -> ImageBytes:
        picture = ImageBytes.from_file(self.record_file_state(path), name)
        if picture.is_retryable:
            print(json.dumps([str(path), "never matches", None]), file=self._log)
        return picture


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def matches_checksum(path: Path, checksum: str) -> bool:
    """Check a sha256 or a git blob id, the two kinds that GitHub and the Hub publish."""
    if len(checksum) == 64:
        return file_sha256(path) == checksum
    content = path.read_bytes()
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return blob.hexdigest() == checksum


def input_files_unchanged(log: Iterable[str]) -> bool:
    return all(
        _file_or_folder_change_stamp(Path(path)) == stamp
        and (content is None or _sha256_if_readable(Path(path)) == content)
        for path, stamp, content in map(json.loads, log)
    )


def _file_or_folder_change_stamp(path: Path) -> str:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            names = sorted(each.name for each in path.iterdir())
            return hashlib.sha256(json.dumps(names).encode()).hexdigest()
    except (OSError, ValueError):
        return "missing"
    # The change time moves even where a copy keeps the size and the modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _is_small_file_just_changed(path: Path) -> bool:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return False
    small_file = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_IMAGE_BYTES
    return small_file and time.time() - status.st_ctime < _FRESH_SECONDS


def _sha256_if_readable(path: Path) -> str | None:
    try:
        return file_sha256(path)
    except OSError:
        return None
