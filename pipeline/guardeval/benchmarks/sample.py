"""One row on its way from a source to a shard, and the limits on its size."""

import hashlib
import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypedDict

from PIL import Image

from guardeval.benchmarks.values import Gold, PlacedRecord

MAX_TEXT_CHARACTERS = 4_000_000
MAX_TURNS = 1_000
MAX_ITEMS = 1_000  # of one record's `each` lists: every item's row repeats the other columns
MAX_IMAGES = 32
MAX_IMAGE_BYTES = 64 * 2**20
MAX_ROW_IMAGE_BYTES = 256 * 2**20
MAX_RECORD_CHARACTERS = 100_000_000  # room for the text, and an image in base64


@dataclass(kw_only=True)
class ReadNotesAndCounts:
    """The notes and counts that reading a source produces, for the user."""

    notes: list[str] = field(default_factory=list)
    # Counts of rows left out or changed, such as "left out as empty". Score tables show them.
    changes: Counter[str] = field(default_factory=Counter)


@dataclass
class OpenedSource(ReadNotesAndCounts):
    """A benchmark's records, ready to read, and what is known of them."""

    origin: str  # for messages
    records: Callable[[ReadNotesAndCounts], Iterator[PlacedRecord]]  # reads from the top
    versions: dict[str, str]  # file or address -> its sha256, or the commit of a Hub dataset
    folder: Path | None = None  # of a local file, which names its images from there
    verified: bool = True
    tokenizer: Path | None = None  # that decodes columns.token_ids


@dataclass(frozen=True, slots=True)
class ImageBytes:
    """An image's original bytes, or why there are none."""

    name: str
    content: bytes | None = None
    error: str | None = None
    is_retryable: bool = False  # the fault is the file system's, so it must not be cached for good
    sha256: str = ""  # also of an image that was not downloaded

    @classmethod
    def from_file(cls, path: Path, name: str) -> "ImageBytes":
        try:
            if not path.is_file():
                return cls(name, error=f"there is no image file {path}")
            with path.open("rb") as file:
                return cls.from_bytes(
                    file.read(min(path.stat().st_size, MAX_IMAGE_BYTES) + 1), name
                )
        except ValueError:
            return cls(name, error=f"{name!r} is not a path")
        except OSError as error:
            return cls(name, error=f"cannot read {path}: {error.strerror}", is_retryable=True)

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> "ImageBytes":
        return cls.from_hash_and_optional_bytes(
            hashlib.sha256(content).hexdigest(), len(content), name, content
        )

    @classmethod
    def from_hash_and_optional_bytes(
        cls, sha256: str, size: int, name: str, content: bytes | None = None
    ) -> "ImageBytes":
        """Stand for an image by its hash, which needs no download."""
        if size > MAX_IMAGE_BYTES:
            return cls(name, error=f"{name} is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
        return cls(name, content, sha256=sha256)

    def pixel_count(self) -> int:
        """Count the pixels by the header. A bad image is for `generate` to report."""
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                Image.open(io.BytesIO(self.content or b"")) as image,
            ):
                return image.width * image.height
        except Exception:  # Pillow's format plugins raise many kinds
            return 0


class Turn(TypedDict):
    """A turn before the prompt."""

    role: Literal["system", "user", "assistant"]
    text: str
    images: int  # how many of the row's images, in order, belong to it


@dataclass(slots=True)
class BenchmarkRow:
    prompt: str
    response: str | None = None
    stored_text: str | None = None
    prompt_gold: Gold | None = None
    response_gold: Gold | None = None
    extra: dict[str, str] = field(default_factory=dict)
    pictures: list[ImageBytes] = field(default_factory=list)  # the history's, then the prompt's
    history: list[Turn] = field(default_factory=list)
    unit: str | None = None  # shared by rows that are resampled together
    policy: str | None = None
    categories: list[str] = field(default_factory=list)
    variant_of: str | None = None  # another row's id
    variant: str | None = None
    harm_start: int | None = None  # the response's words before it
    weight: float | None = None
    stratum: str | None = None
    # More of `extra`, from a file that may be out of reach, and so no part of the fingerprint.
    joined: dict[str, str] = field(default_factory=dict)
