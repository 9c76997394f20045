"""The sample browser's data, packed so that no sample's text is ever part of the page's markup."""

import base64
import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.scoring.run import LINE, Run

MOST_SAMPLES = 50_000
_SAMPLE = [*LINE, "benchmark", "prompt", "response", "truth"]


@dataclass(frozen=True)
class PackedSamples:
    shown: int
    total: int
    rows: str  # JSON, gzipped, in base64
    thumbnails: str  # JSON of base64 JPEGs, by the image's hash


def pack_samples(runs: Sequence[Run]) -> PackedSamples:
    answer = pl.struct(
        "run", "status", "verdict", "predicted", "outcome", "probability", "output", "error"
    )
    wrong = pl.col("outcome").is_in(["fp", "fn"]) | pl.col("status").is_in(["unparsed", "error"])
    samples = (
        pl.concat(run.lines.with_columns(run=pl.lit(number)) for number, run in enumerate(runs))
        .filter(pl.col("status") != "not_applicable")
        .group_by(_SAMPLE)
        .agg(
            pl.col("gold").first(),
            image=pl.col("image_sha256").max(),
            answers=answer,
            wrong=wrong.any(),
        )
    )
    # Past the limit, mistakes are kept first, and each benchmark keeps its share.
    kept = samples.sort(~pl.col("wrong"), "row", "dataset", "task").head(MOST_SAMPLES)
    kept = kept.sort("task", "benchmark", "row").drop("wrong", "dataset")
    packed = gzip.compress(kept.write_json().encode(), compresslevel=3, mtime=0)
    thumbnails = _thumbnails(runs, kept["image"].drop_nulls().unique().sort())
    return PackedSamples(kept.height, samples.height, _base64(packed), json.dumps(thumbnails))


def _thumbnails(runs: Sequence[Run], hashes: pl.Series) -> dict[str, str]:
    found = {}
    # A run folder may come from anyone, and its hashes become paths and markup.
    for sha256 in hashes.filter(hashes.str.contains("^[0-9a-f]+$")):
        paths = (run.folder.thumbnail(sha256) for run in runs)
        if path := next((path for path in paths if path.is_file()), None):
            found[sha256] = _base64(path.read_bytes())
    return found


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
