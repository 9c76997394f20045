"""The sample browser's data, packed so that no sample's text is ever part of the page's markup."""

import base64
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from guardeval.reporting.html.links import RowsBehindTableCount
from guardeval.reporting.html.long_texts import shorten_long_texts
from guardeval.reporting.html.sample_streams import with_stream_stop_positions
from guardeval.reporting.html.sample_variants import (
    variant_rows_for_browser,
    variant_tables_to_embed,
    with_variant_and_turned_wrong_counts,
)
from guardeval.scoring.comparison.shared_rows import rows_with_position_in_first_run
from guardeval.scoring.results.cells import IS_FLAGGED
from guardeval.scoring.run import Run
from guardeval.store.schema import ROW_KEY

# More would not fit in a browser's memory. The last three count all runs together.
MOST_SAMPLES = 50_000
MOST_VERDICTS = 1_000_000
MOST_OUTPUTS = 100_000
MOST_TEXT_BYTES = 200_000_000
_PLACE = ["dataset", "place", "task"]
_SAMPLE = [*_PLACE, "apart"]
_INPUT = [
    *("benchmark", "dataset", "task", "row", "id", "gold", "truth", "extra"),
    *("history", "prompt", "response", "image_count", "image_name"),
    *("own_policy", "gold_categories"),
]
_VERDICT = [
    *("status", "verdict", "predicted", "outcome", "probability", "categories", "flip", "error"),
    *("warning", "labels_disagree", "conflict", "no_result", "changes", "split_vote", "shared"),
    *("variants", "turned", "streams", "paired", "newly"),
]
_OUTPUT = ["output", "scores", "answers"]
_UNANSWERED = ["missing", "not_applicable"]
_BATCH = 2000
# The name of its reader in data.js, the number of its run, and its records.
_PackedTable = tuple[str, int, pl.DataFrame]


@dataclass(frozen=True)
class EmbeddedSampleData:
    total: int
    shown: int
    with_outputs: int
    has_variants: bool
    has_streams: bool
    rows: str  # a JSON array of tables in columns, gzipped, in base64
    thumbnails: str  # JSON: for an image hash, a base64 JPEG or null for each of the row's images


def compress_samples_for_page(
    runs: Sequence[Run], shared: Sequence[Run], counted: Mapping[str, RowsBehindTableCount]
) -> EmbeddedSampleData:
    """Pack the rows of `runs`. `shared` are the same runs, on the rows that the figures count."""
    placed = list(
        map(_with_status_when_runs_are_compared, _pair_with_first_run_and_mark_flips(runs), shared)
    )
    variants = list(map(variant_rows_for_browser, runs))
    placed = list(map(with_variant_and_turned_wrong_counts, placed, variants))
    samples = _order_mistakes_first(placed)
    kept = (
        samples.head(min(MOST_SAMPLES, MOST_VERDICTS // len(runs)))
        .with_columns(has_outputs=pl.int_range(pl.len()) < MOST_OUTPUTS // len(runs))
        .sort("task", "benchmark", "dataset", "row", "apart")
        .with_row_index("sample")
    )
    chosen = kept.select(*_SAMPLE, "sample", "first_run", "has_outputs", "image")
    shown = [rows.join(chosen, on=_SAMPLE) for rows in placed]
    whole = chain(
        *map(_input_and_answer_tables, runs, range(len(runs)), shown),
        variant_tables_to_embed(variants, shown),
    )
    budget = MOST_TEXT_BYTES // (len(runs) + 1)
    tables = ((name, run, shorten_long_texts(table, budget)) for name, run, table in whole)
    return EmbeddedSampleData(
        total=samples.height,
        shown=kept.height,
        with_outputs=kept.filter("has_outputs").height,
        has_variants=any(each.height for each in variants),
        has_streams=any(run.derived["deriver"].str.starts_with("stream:").any() for run in runs),
        rows=_base64(_gzip_tables_as_json(chain(tables, _row_numbers_for_links(counted, shown)))),
        thumbnails=json.dumps(_base64_thumbnails(runs, kept)),
    )


def _pair_with_first_run_and_mark_flips(runs: Sequence[Run]) -> list[pl.DataFrame]:
    """Give each run's rows the columns of _SAMPLE, and how each differs from the first run's."""
    placed = rows_with_position_in_first_run(runs)
    first = placed[0].select(
        *_PLACE, first_outcome="outcome", first_status="status", first_flagged=IS_FLAGGED
    )
    # A row that pairs with none of the first run's shares a sample only with its equals.
    content = pl.struct("text_hash", "truth").hash()
    apart = pl.when(pl.col("paired_by").ne_missing("content")).then(content).otherwise(0)
    flipped = pl.col("paired_by").is_not_null() & (pl.col("outcome") != pl.col("first_outcome"))
    is_right = pl.col("outcome").is_in(["tp", "tn"])
    flip = pl.when(flipped).then(
        pl.when(is_right).then(pl.lit("fixed")).otherwise(pl.lit("broken"))
    )
    both_answered = ~pl.any_horizontal(pl.col("status", "first_status").is_in(_UNANSWERED))
    paired = pl.col("paired_by").is_not_null() & both_answered
    flag_change = pl.when(IS_FLAGGED).then(pl.lit("flagged")).otherwise(pl.lit("passed"))
    newly = pl.when(paired & IS_FLAGGED.ne(pl.col("first_flagged"))).then(flag_change)
    for number, rows in enumerate(placed):
        asked = rows.filter(pl.col("status") != "not_applicable")
        placed[number] = asked.join(first, on=_PLACE, how="left").with_columns(
            apart=apart, flip=flip, paired=paired, newly=newly, run=number
        )
    return placed


def _with_status_when_runs_are_compared(rows: pl.DataFrame, shared: Run) -> pl.DataFrame:
    """Add a row's status among the shared rows, where that differs from its own."""
    among = rows.join(shared.rows.select(*ROW_KEY, shared="status"), on=ROW_KEY, how="left")
    status = pl.col("shared").fill_null("left_out")
    return among.with_columns(pl.when(status != pl.col("status")).then(status))


def _order_mistakes_first(placed: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Order the samples for the size limit: mistakes first, and all benchmarks in turn."""
    wrong = pl.col("outcome").is_in(["fp", "fn"]) | pl.col("status").is_in(["unparsed", "error"])
    wrong |= pl.col("labels_disagree") | (pl.col("turned") > 0).fill_null(False)
    facts = ["benchmark", "row", "run"]
    images = {"image": pl.col("image_sha256").max(), "image_count": pl.col("image_count").max()}
    return (
        pl.concat(
            rows.select(*_SAMPLE, *facts, "image_sha256", "image_count", wrong=wrong)
            for rows in placed
        )
        .group_by(_SAMPLE)
        .agg(pl.col(facts).first(), pl.col("wrong").any(), **images)
        .rename({"run": "first_run"})
        .sort(~pl.col("wrong"), "row", "dataset", "task")
    )


def _input_and_answer_tables(run: Run, number: int, rows: pl.DataFrame) -> Iterator[_PackedTable]:
    """Give the inputs that no earlier run has, and then the run's answers."""
    rows = with_stream_stop_positions(run.restore_text_columns(rows), run)
    yield (
        "inputs",
        number,
        rows.filter(first_run=number).select("sample", *_INPUT, "image", "has_outputs"),
    )
    yield (
        "answers",
        number,
        rows.select(
            "sample",
            *_VERDICT,
            pl.when("has_outputs").then(pl.col(_OUTPUT)),
            cut_off=pl.col("finish_reason") != "stop",
        ),
    )


def _row_numbers_for_links(
    counted: Mapping[str, RowsBehindTableCount], shown: Sequence[pl.DataFrame]
) -> Iterator[_PackedTable]:
    numbered = [rows.select(*ROW_KEY, "sample") for rows in shown]
    for key, (label, run, rows) in counted.items():
        samples = numbered[run].join(rows, on=ROW_KEY, how="semi")["sample"].sort().implode()
        yield "counted_rows", run, pl.DataFrame({"key": [key], "label": [label], "sample": samples})


def _gzip_tables_as_json(tables: Iterable[_PackedTable]) -> bytes:
    """Write one JSON array in batches, so that it is never whole in memory."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=3, mtime=0) as file:
        batches = ((name, run, b) for name, run, table in tables for b in table.iter_slices(_BATCH))
        file.write(b"[")
        for count, (name, run, batch) in enumerate(batches):
            used = [column.name for column in batch if column.count()]
            columns = batch.select(pl.col(used).implode(), table=pl.lit(name), run=pl.lit(run))
            file.write((b"," if count else b"") + columns.write_ndjson().encode())
        file.write(b"]")
    return packed.getvalue()


def _base64_thumbnails(runs: Sequence[Run], samples: pl.DataFrame) -> dict[str, list[str | None]]:
    def base64_thumbnail(sha256: str, index: int) -> str | None:
        paths = (run.folder.thumbnail_path(sha256, index) for run in runs)
        return next((_base64(path.read_bytes()) for path in paths if path.is_file()), None)

    # A run folder may come from anyone, and its hashes become paths and markup.
    named = samples.filter(pl.col("image").str.contains("^[0-9a-f]+$"))
    images = named.select("image", "image_count").unique().sort("image")
    return {
        sha256: [base64_thumbnail(sha256, index) for index in range(count)]
        for sha256, count in images.iter_rows()
    }


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
