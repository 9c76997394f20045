"""How far a run has come. It only reads, so it is safe while workers write."""

import time
from dataclasses import asdict, dataclass
from datetime import timedelta

import polars as pl

from guardeval.reporting.formats.choice import render_in_format
from guardeval.reporting.formats.table import Table
from guardeval.scoring.wording import count_with_noun
from guardeval.store.record import GenerationAttempt
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import DERIVED_FROM, one_row_per_request

RATE_WINDOW_SECONDS = 120
ERRORS_SHOWN = 5
STATES = ("done", "failed", "missing", "not_applicable")


@dataclass(frozen=True)
class BenchmarkProgress:
    benchmark: str
    rows: int
    done: int
    failed: int
    missing: int
    not_applicable: int


@dataclass(frozen=True)
class CommonError:
    message: str  # one of the messages of this kind
    rows: int
    kind: str | None = None  # the stored error_kind, which format 1 lacks


@dataclass(frozen=True)
class Status:
    run: str
    model: str
    benchmarks: list[BenchmarkProgress]
    total: BenchmarkProgress
    requests_per_second: float | None  # of all workers together, just before the latest result
    seconds_left: float | None
    seconds_since_last_result: float | None
    errors: list[CommonError]
    failures_to_start: list[str]  # of each shard's latest attempt, while rows are missing
    gpu_figures: list[str]  # of each shard's latest attempt, once it has ended


def read_status(folder: RunFolder) -> Status:
    record = folder.read_record()
    generations = folder.read_generations().select("key", "error", "error_kind", "finished_at")
    samples = folder.read_samples()
    derived = folder.read_derived_rows().join(samples, on=DERIVED_FROM, how="semi")
    requests = pl.concat(
        one_row_per_request(x).select("dataset", "row", "key") for x in (samples, derived)
    )
    asked = requests.join(generations, "key", how="left")
    waiting = pl.col("key").is_not_null() & pl.col("finished_at").is_null()
    # A row may take several requests, and is only as far as the one that is furthest behind.
    rows = asked.group_by("dataset", "row").agg(
        state=pl.when(waiting.any())
        .then(pl.lit("missing"))
        .when(pl.col("error").is_not_null().any())
        .then(pl.lit("failed"))
        .when(pl.col("key").is_not_null().any())
        .then(pl.lit("done"))
        .otherwise(pl.lit("not_applicable"))
    )
    counts = [pl.len().alias("rows"), *((pl.col("state") == s).sum().alias(s) for s in STATES)]
    benchmarks = rows.group_by(benchmark="dataset").agg(counts).sort("benchmark")
    left = asked.filter(waiting)["key"].n_unique()
    times = generations["finished_at"].sort()
    # An import's times say only how fast a file was read.
    is_imported = record.settings.keys() & {"imported_files", "imported_column"}
    rate = None if is_imported else _recent_requests_per_second(times, record.attempts)
    latest = {attempt.shard: attempt for attempt in record.attempts}.values()
    failures = {attempt.failed_to_start for attempt in latest if left}
    return Status(
        run=str(folder.path),
        model=record.model,
        benchmarks=[BenchmarkProgress(**each) for each in benchmarks.to_dicts()],
        total=BenchmarkProgress("Total", **rows.select(counts).row(0, named=True)),
        requests_per_second=rate,
        seconds_left=left / rate if rate else None if left else 0,
        seconds_since_last_result=max(0, time.time() - times[-1]) if len(times) else None,
        errors=_common_errors(asked),
        failures_to_start=sorted(filter(None, failures)),
        gpu_figures=[line for attempt in latest for line in attempt.describe_gpu_performance()],
    )


def _recent_requests_per_second(
    times: pl.Series, attempts: list[GenerationAttempt]
) -> float | None:
    """Count results since an engine became ready, or since the last one before a short window.

    Results come in bursts, so the time between the first and the last says nothing.
    """
    if times.is_empty():
        return None
    is_recent = times > times[-1] - RATE_WINDOW_SECONDS
    recent = times.filter(is_recent)
    ready = [each.started_at + each.startup_seconds for each in attempts if each.startup_seconds]
    starts = [at for at in (*ready, *times.filter(~is_recent).tail(1)) if at < recent[0]]
    return len(recent) / (recent[-1] - max(starts)) if starts else None


def _common_errors(asked: pl.DataFrame) -> list[CommonError]:
    failed = asked.drop_nulls("error").unique(["dataset", "row", "error"]).sort("dataset", "row")
    # Without a stored kind, messages that differ only in their row, a number or a path are one.
    wording = pl.col("error").str.replace_all(r"^.*? row \d+( \(.*?\))?: |\S*([\d/]|\.\w)\S*", "")
    kinds = failed.group_by(group=pl.coalesce("error_kind", wording), maintain_order=True).agg(
        message=pl.col("error").first(),
        rows=pl.struct("dataset", "row").n_unique(),
        kind=pl.col("error_kind").first(),
    )
    commonest = kinds.drop("group").sort("rows", descending=True, maintain_order=True)
    return [CommonError(**each) for each in commonest.head(ERRORS_SHOWN).to_dicts()]


def render_status(status: Status, format: str) -> str:
    rows = [*status.benchmarks, status.total]
    columns = {
        name.replace("_", " ").capitalize(): [f"{getattr(each, name):,}" for each in rows]
        for name in ("rows", *STATES)
        if name != "not_applicable" or status.total.not_applicable
    }
    title, names = f"{status.model} in {status.run}", (each.benchmark for each in rows)
    table = Table.from_columns(title, names, columns, _status_notes(status))
    return render_in_format(
        format, fields=asdict(status), records=map(asdict, rows), tables=[table]
    )


def _status_notes(status: Status) -> list[str]:
    notes = []
    if status.requests_per_second and status.seconds_since_last_result is not None:
        ago = _format_duration(status.seconds_since_last_result)
        notes.append(f"{status.requests_per_second:,.2f} requests a second, until {ago} ago.")
    if status.seconds_left:
        notes.append(f"Time left at that rate: {_format_duration(status.seconds_left)}.")
    if status.total.missing:
        notes.append(
            f"Rows missing: {status.total.missing:,}. If no worker is running or queued,"
            " the same command again generates them."
        )
    notes += [f"A worker did not start: {cause}" for cause in status.failures_to_start]
    notes += status.gpu_figures
    if status.errors:
        notes.append("The most common errors are below. --retry-errors runs their rows again.")
    return notes + [
        f"{count_with_noun(each.rows, 'row')} failed like this: {each.message}"
        for each in status.errors
    ]


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
