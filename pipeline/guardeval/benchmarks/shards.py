"""A prepared dataset: Arrow shards and their manifest. This is all that `generate` reads."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic import AliasChoices, BaseModel, Field

from guardeval.errors import GuardevalError
from guardeval.store.ids import choose_row_ids, own_ids_and_content_hashes
from guardeval.suite import Task

SHARD_FORMAT = 1
SHARD = pa.schema(
    {
        "row": pa.int64(),  # position in the source, from 0, without gaps
        "prompt": pa.large_string(),  # empty for an image alone
        "response": pa.large_string(),  # null where there is none
        "stored_text": pa.large_string(),  # see store.schema.SAMPLES
        "prompt_gold": pa.string(),
        "response_gold": pa.string(),
        "extra": pa.large_string(),
        "image_name": pa.string(),  # null without an image
        "image_sha256": pa.string(),  # null without an image; empty if it could not be read
        "image_pixels": pa.int64(),  # width times height by the header; 0 without the bytes
        "image_error": pa.string(),  # why the file could not be read
        "image": pa.large_binary(),  # the original bytes; null past the manifest's image_limit
        "more_images": pa.large_list(pa.large_binary()),  # those after the first
        "image_count": pa.int32(),  # the other image columns cover them all
        "history": pa.large_string(),  # the turns before the prompt, as JSON; see sample.Turn
        "unit": pa.string(),  # shared by rows that are resampled together
        "own_policy": pa.large_string(),
        "gold_categories": pa.large_list(pa.string()),  # null where the row has none
        "variant_of": pa.string(),  # another row's id
        "variant": pa.string(),  # its kind
        "harm_start": pa.int32(),
        "weight": pa.float64(),
        "stratum": pa.string(),
    },
    metadata={"format_version": str(SHARD_FORMAT)},
)
_IMAGE_BYTES = ("image", "more_images")
# The paper's downloads are kept across releases, so their shards may lack these.
_IF_ABSENT = {
    "image_count": pl.col("image_sha256").is_not_null().cast(pl.Int32),
    **dict.fromkeys(("history", "unit", "own_policy"), pl.lit(None, pl.String)),
    "gold_categories": pl.lit(None, pl.List(pl.String)),
    **dict.fromkeys(("variant_of", "variant", "stratum"), pl.lit(None, pl.String)),
    "harm_start": pl.lit(None, pl.Int32),
    "weight": pl.lit(None, pl.Float64),
    "response_end": pl.lit(None, pl.Int32),  # only a prefix has one; see derived.py
}


class ArrowShardFile(BaseModel):
    """An uncompressed Arrow IPC file that contains one record batch."""

    file: str
    first_row: int
    size: int = 0  # in bytes


class TaskRowAndHarmfulCounts(BaseModel):
    task: Task
    rows: int
    harmful: int


class DroppedOrChangedRowCount(BaseModel):
    """Rows, or parts of rows, that preparing left out or changed. See scoring.changes."""

    what: str
    rows: int
    task: Task | None = None  # null where it bears on every task


class DatasetManifest(BaseModel):
    format_version: int = SHARD_FORMAT
    benchmark: str
    dataset: str
    # An earlier cache may have it as in_suite.
    paper_file: bool = Field(validation_alias=AliasChoices("paper_file", "in_suite"))
    verified: bool
    fingerprint: str  # of the rows, labels and images, wherever they came from
    sources: dict[str, str]  # file or address -> its sha256, or the commit of a Hub dataset
    rows: int
    has_images: bool
    cells: list[TaskRowAndHarmfulCounts]  # the tasks that this dataset feeds
    shards: list[ArrowShardFile]
    notes: list[str] = []  # how the source was read; said each time the dataset is used
    # Set where only the images of `read_rows(image_limit)` are sure to have been downloaded.
    image_limit: int | None = Field(default=None, exclude_if=lambda limit: limit is None)
    changes: list[DroppedOrChangedRowCount] = []
    policies: int = 0  # rows that have their own

    def change_counts_for_task(self, task: Task) -> dict[str, int]:
        """Count the changes to a task's cell. Those to a task that has none go with the other."""
        others = {cell.task for cell in self.cells} - {task}
        counts: Counter[str] = Counter()
        for change in self.changes:
            if change.task not in others:
                counts[change.what] += change.rows
        return dict(+counts)


def seeded_random_row_numbers(rows: int, limit: int) -> list[int]:
    """The rows that a limit picks. A larger limit includes a smaller one's."""
    # RandomState's stream is frozen, so the choice outlives numpy upgrades.
    chosen: list[int] = np.random.RandomState(0).permutation(rows)[:limit].tolist()
    return chosen


@dataclass(frozen=True)
class PreparedDataset:
    folder: Path
    manifest: DatasetManifest
    origin: str = ""  # where a user's benchmark came from; an edit does not change it
    names: tuple[str, ...] = ()  # what a user's benchmark may be called, shortest first
    hides_policies: bool = False

    def with_name(self, name: str) -> "PreparedDataset":
        """The same rows, with the same fingerprint, under another name."""
        names = {"benchmark": name, "dataset": name}
        return replace(self, manifest=self.manifest.model_copy(update=names))

    def with_row_policies_shown_or_hidden(self, are_shown: bool, change: str) -> "PreparedDataset":
        """Give the same rows with their own policies or without, counted as `change`."""
        changes = [
            *self.manifest.changes,
            DroppedOrChangedRowCount(what=change, rows=self.manifest.policies),
        ]
        manifest = self.manifest.model_copy(update={"changes": changes})
        return replace(self, manifest=manifest, hides_policies=not are_shown)

    def read_rows(self, limit: int | None = None) -> pl.DataFrame:
        """Every column but the images' bytes. A larger limit includes a smaller one's rows."""
        return pl.concat(self.iter_shard_frames(limit))

    def row_ids(self) -> pl.Series:
        """Give every row's id, by its position."""
        return choose_row_ids(pl.concat(map(own_ids_and_content_hashes, self.iter_shard_frames())))

    def iter_shard_frames(self, limit: int | None = None) -> Iterator[pl.DataFrame]:
        """Give `read_rows` a shard at a time."""
        chosen = pl.lit(True)
        if limit is not None and limit < self.manifest.rows:
            numbers = pl.Series(
                seeded_random_row_numbers(self.manifest.rows, limit), dtype=pl.Int64
            )
            chosen = pl.col("row").is_in(numbers.implode())
        for shard in self.manifest.shards:
            with pa.memory_map(str(self.folder / shard.file)) as file:
                table = pa.ipc.open_file(file).read_all()
                names = [name for name in table.column_names if name not in _IMAGE_BYTES]
                frame = pl.DataFrame(table.select(names)).filter(chosen)
            if self.hides_policies:
                frame = frame.drop("own_policy", strict=False)
            yield frame.with_columns(**{k: v for k, v in _IF_ABSENT.items() if k not in frame})

    def row_and_harmful_counts_per_task(
        self, limit: int | None = None
    ) -> list[TaskRowAndHarmfulCounts]:
        if limit is None:
            return self.manifest.cells
        rows = self.read_rows(limit)
        asked = {
            "prompt": rows.height,
            "response": rows.height if self.manifest.paper_file else rows["response"].count(),
        }
        return [
            TaskRowAndHarmfulCounts(
                task=task, rows=asked[task], harmful=rows[f"{task}_gold"].to_list().count("harmful")
            )
            for task in (cell.task for cell in self.manifest.cells)
        ]

    def iter_image_byte_streams_for_rows(
        self, rows: Iterable[int]
    ) -> Iterator[tuple[int, int, BinaryIO]]:
        """Open each image of some rows where it lies, with its row and its place in the row."""
        for shard, in_shard in groupby(sorted(rows), self._shard_containing_row):
            with pa.memory_map(str(self.folder / shard.file)) as file:
                batch = pa.ipc.open_file(file).get_batch(0)
                first = batch["image"]
                more = batch["more_images"] if "more_images" in batch.column_names else None
                for row in in_shard:
                    at = row - shard.first_row
                    others = more[at] if more is not None and more[at].is_valid else []
                    for index, cell in enumerate([first[at], *others]):
                        if cell.is_valid:
                            yield row, index, pa.BufferReader(cell.as_buffer())

    def _shard_containing_row(self, row: int) -> ArrowShardFile:
        shards = self.manifest.shards
        return shards[bisect_right(shards, row, key=lambda each: each.first_row) - 1]

    def read_row_images(self, row: int) -> list[bytes]:
        """A row's images in order. Read its `image_error` first: a faulty image has no bytes."""
        shard = self._shard_containing_row(row)
        # Mapped for this read alone: a lasting map would keep every image read resident.
        with pa.memory_map(str(self.folder / shard.file)) as file:
            [cells] = (
                pa.ipc.open_file(file).get_batch(0).slice(row - shard.first_row, 1).to_pylist()
            )
        if cells["image_sha256"] is None:
            return []
        if cells["image"] is None and self.manifest.image_limit is not None:
            raise GuardevalError(
                f"The image of {self.manifest.dataset} row {row} was not downloaded: "
                "run `guardeval prepare`."
            )
        return [cells["image"], *(cells.get("more_images") or [])]
