"""`--split`: two halves of any benchmark, one to read while editing a policy and one held out.

A row's half follows from its prompt alone. So it stays the same in every run and release, and
when the file is reordered, extended or relabelled. A prompt's copies and responses stay together.
"""

from hashlib import blake2b
from typing import Literal

import polars as pl

from guardeval.errors import GuardevalError

Split = Literal["dev", "test"]


def filter_to_split(samples: pl.DataFrame, split: Split | None, limit: int | None) -> pl.DataFrame:
    if split is None:
        return samples
    if limit:
        raise GuardevalError("--split and --limit both choose rows: leave one of them out.")
    parts = pl.col("prompt", "history", "stored_text", "image_sha256").fill_null("")
    prompts = samples.select(pl.concat_str(parts, separator="\x1f").cast(pl.Binary)).to_series()
    hashes = pl.Series("hash", [blake2b(each, digest_size=8).hexdigest() for each in prompts])
    # A prompt's translations and variants are one unit, and would give each other away.
    of_unit = pl.when(pl.col("unit").is_not_null()).then(pl.min("hash").over("dataset", "unit"))
    is_test = pl.coalesce(of_unit, "hash").str.tail(1) >= "8"
    kept = samples.with_columns(hashes).filter(is_test == (split == "test")).drop("hash")
    if kept.is_empty():
        raise GuardevalError(
            f"No row is in the {split} split. A hash of the prompt decides each row's split, and"
            " these rows are too few to fill both: add rows, or leave --split out."
        )
    return kept
