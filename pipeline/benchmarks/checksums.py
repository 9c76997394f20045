"""The two kinds of checksum that GitHub and the Hub publish."""

import hashlib
from pathlib import Path


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_checksum(path: Path, checksum: str) -> bool:
    """`checksum` is a sha256, or a git blob id."""
    if len(checksum) == 64:
        return sha256_of(path) == checksum
    content = path.read_bytes()
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return blob.hexdigest() == checksum
