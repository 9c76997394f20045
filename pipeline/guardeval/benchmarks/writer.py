"""Samples become Arrow shards of bounded size, so memory does not grow with the dataset."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from guardeval.benchmarks.sample import BenchmarkRow, ImageBytes
from guardeval.benchmarks.shards import SHARD, ArrowShardFile
from guardeval.store.files import atomic_write
from guardeval.suite import TASKS, Task

SHARD_BYTES = 32 * 2**20
_ROW_OVERHEAD_BYTES = 500  # Python's own, which outweighs a short row's text
_encode = json.JSONEncoder(ensure_ascii=False).encode


class ShardWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.shards: list[ArrowShardFile] = []
        self._pending: list[tuple[object, ...]] = []
        self.digest = hashlib.sha256()
        self.harmful: Counter[Task] = Counter()
        self.labelled: Counter[Task] = Counter()
        self.rows = self.responses = self.images = self.policies = self.image_errors = 0
        self.first_image_error: str | None = None

    def write_all_rows(self, samples: Iterable[BenchmarkRow]) -> None:
        pending_bytes = 0
        for sample in samples:
            pending_bytes += self._buffer_row_and_return_size(sample)
            if pending_bytes >= SHARD_BYTES:
                self._write_pending_shard()
                pending_bytes = 0
        self._write_pending_shard()

    def _buffer_row_and_return_size(self, sample: BenchmarkRow) -> int:
        """Queue a row, and return about how much memory it takes."""
        texts = (
            sample.prompt,
            sample.response,
            sample.stored_text,
            sample.prompt_gold,
            sample.response_gold,
            _encode(sample.extra) if sample.extra else "{}",
        )
        pictures = sample.pictures
        image = _image_column_values(pictures)
        if pictures:
            errors = [picture.error for picture in pictures if picture.error]
            self.images += 1
            self.image_errors += len(errors)
            self.first_image_error = self.first_image_error or next(iter(errors), None)
        history = _encode(sample.history) if sample.history else None
        # A row without these keeps the fingerprint that version 0.1.0 gave it.
        later: tuple[object, ...] = (history, sample.unit) if history or sample.unit else ()
        if sample.policy or sample.variant_of:
            later += (sample.policy, sample.variant_of, sample.variant)
        if sample.harm_start is not None:
            later += (sample.harm_start,)
        if sample.weight is not None or sample.stratum:
            later += (sample.weight, sample.stratum)
        identity = _encode((*texts, image[1], *later)).encode()
        self.digest.update(identity)
        extra = _encode(sample.joined | sample.extra) if sample.joined else texts[-1]
        named = sample.policy, sample.categories or None, sample.variant_of, sample.variant
        last = history, sample.unit, *named, sample.harm_start, sample.weight, sample.stratum
        self._pending.append((self.rows, *texts[:-1], extra, *image, *last))
        self.policies += sample.policy is not None
        size = _ROW_OVERHEAD_BYTES + sum(len(picture.content or b"") for picture in pictures)
        for task, gold in zip(TASKS, (sample.prompt_gold, sample.response_gold), strict=True):
            self.labelled[task] += gold is not None
            self.harmful[task] += gold == "harmful"
        self.responses += sample.response is not None
        self.rows += 1
        return size + len(identity)

    def _write_pending_shard(self) -> None:
        if not self._pending:
            return
        path = self._folder / f"{len(self.shards):05}.arrow"
        batch = pa.record_batch(list(zip(*self._pending, strict=True)), schema=SHARD)
        with (
            atomic_write(path) as draft,
            draft.open("wb") as file,
            pa.ipc.new_file(file, SHARD) as shard_file,
        ):
            shard_file.write_batch(batch)
        first_row = self.rows - len(self._pending)
        self.shards.append(
            ArrowShardFile(file=path.name, first_row=first_row, size=path.stat().st_size)
        )
        self._pending = []


def _image_column_values(pictures: Sequence[ImageBytes]) -> tuple[object, ...]:
    """The columns of a shard from image_name to image_count."""
    if not pictures:
        return None, None, 0, None, None, None, 0
    first, *others = pictures
    hashes = [picture.sha256 for picture in pictures]
    sha256 = hashlib.sha256(" ".join(hashes).encode()).hexdigest() if others else hashes[0]
    return (
        ", ".join(picture.name for picture in pictures),
        sha256 if all(hashes) else "",
        sum(picture.pixel_count() for picture in pictures),
        next((picture.error for picture in pictures if picture.error), None),
        first.content,
        [picture.content for picture in others] or None,
        len(pictures),
    )
