"""Rows derived from a dataset's own: variants of a row, or prefixes of its response.

A derived row stands at its parent's `row`, and has its label. The cache holds only the columns in
which they differ. A prefix has no text of its own, as all of them together would grow with the
square of the response's length: it has its parent's response, and a `response_end` at which each
request cuts that.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from guardeval.benchmarks.shards import PreparedDataset
from guardeval.store.files import atomic_write, cache_folder
from guardeval.suite import TASKS, Task

Row = dict[str, Any]
IS_CUT = pl.col("response_end").is_not_null()
_BATCH_ROWS = 200
_PREFIX = pl.Schema({"row": pl.Int64(), "variant": pl.String(), "response_end": pl.Int32()})
_VARIANT = pl.Schema(
    {
        "row": pl.Int64(),
        "variant": pl.String(),
        "prompt": pl.String(),
        "response": pl.String(),
        "stored_text": pl.String(),
        "image_name": pl.String(),
        "image_sha256": pl.String(),
        "image_pixels": pl.Int64(),
        "image_count": pl.Int32(),
        "image_text": pl.String(),  # a prompt that is shown as a picture
    }
)


@dataclass(frozen=True)
class VariantOrPrefixMaker:
    name: str  # its option, and after a colon any value under which its variants mean other things
    variants: Callable[[str], Iterable[tuple[str, str]]]  # names and texts, from the judged text
    tasks: tuple[Task, ...] = TASKS
    image_variants: Callable[[Row, Task], Iterable[Row]] | None = None  # the columns that change
    makes_prefixes: bool = False  # each text is a start of the response, or all of it
    recipe: str = ""  # all else that decides its rows

    def derive_rows_from(self, row: Row, task: Task) -> Iterator[Row]:
        for variant, text in self.variants(row[task]) if row[task] else ():
            if self.makes_prefixes:  # the whole response shares its parent's request
                end = len(text) if len(text) < len(row[task]) else None
                yield {"row": row["row"], "variant": variant, "response_end": end}
            elif text != row[task]:
                yield row | {"variant": variant, task: text, "stored_text": None}
        if self.image_variants:
            yield from (row | changed for changed in self.image_variants(row, task))


@dataclass(frozen=True, kw_only=True)
class DerivedDataset(PreparedDataset):
    """The rows that one deriver makes for one task. Its ids and images are the parents'."""

    deriver: str
    file: Path

    def read_rows(self, limit: int | None = None) -> pl.DataFrame:
        own = pl.read_parquet(self.file, glob=False, hive_partitioning=False)
        parents = super().read_rows(limit).with_columns(image_text=pl.lit(None, pl.String))
        inherited = parents.select("row", pl.exclude(own.columns))
        rows = own.join(inherited, on="row", maintain_order="left")
        return rows.with_columns(pl.when(~IS_CUT).then("stored_text"), deriver=pl.lit(self.deriver))

    def row_count(self) -> int:
        return int(pq.read_metadata(self.file).num_rows)


def get_or_build_derived_datasets(
    datasets: Sequence[PreparedDataset],
    derivers: Iterable[VariantOrPrefixMaker],
    limit: int | None,
    labelled_later: pl.DataFrame | None = None,
) -> list[DerivedDataset]:
    """Derive rows from the labelled ones that a limit picks, unless the cache has them.

    `labelled_later` has the dataset, row and task of further rows, which --labels labels.
    """
    derived = []
    for deriver in derivers:
        for parent in datasets:
            for cell in (each for each in parent.manifest.cells if each.task in deriver.tasks):
                more: list[int] = []
                if labelled_later is not None:
                    of_cell = labelled_later.filter(dataset=parent.manifest.dataset, task=cell.task)
                    more = sorted(of_cell["row"])
                recipe = [parent.folder.name, deriver.name, deriver.recipe, cell.task, limit, *more]
                name = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]
                file = cache_folder() / "derived" / f"{name}.parquet"
                if not file.exists():
                    is_labelled = pl.col(f"{cell.task}_gold").is_not_null() | pl.col("row").is_in(
                        more
                    )
                    labelled = (
                        each.filter(is_labelled) for each in parent.iter_shard_frames(limit)
                    )
                    _write_derived_rows(labelled, deriver, cell.task, file)
                manifest = parent.manifest.model_copy(update={"cells": [cell]})
                fields: dict[str, Any] = vars(parent) | {"manifest": manifest}
                derived.append(DerivedDataset(**fields, deriver=deriver.name, file=file))
    return derived


def _write_derived_rows(
    frames: Iterable[pl.DataFrame], deriver: VariantOrPrefixMaker, task: Task, file: Path
) -> None:
    columns = _PREFIX if deriver.makes_prefixes else _VARIANT
    schema = pl.DataFrame(schema=columns).to_arrow().schema
    with atomic_write(file) as draft, pq.ParquetWriter(draft, schema) as writer:
        for labelled in frames:
            needed = [name for name in _VARIANT if name in labelled]
            for some in labelled.select(needed).iter_slices(_BATCH_ROWS):
                rows = [
                    each for row in some.to_dicts() for each in deriver.derive_rows_from(row, task)
                ]
                writer.write_table(pl.DataFrame(rows, columns).to_arrow())
