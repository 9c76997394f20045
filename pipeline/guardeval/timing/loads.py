"""Timing a model at a fixed number of requests in flight. No answer is stored.

The requests go through the same loop as a run's, whose window starts one as each other ends. So
the times at which they end tell when each began.
"""

import hashlib
import secrets
from dataclasses import replace

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.generation.engines import EngineManager
from guardeval.generation.plan import GenerationPlan
from guardeval.generation.stream import EngineStarted
from guardeval.models.interface import TransientRequestError
from guardeval.models.served.remote_model import RemoteModel
from guardeval.store.latency import LatencyAtConcurrency
from guardeval.store.schema import Generation, one_row_per_request

_FEWEST_ROWS = 100  # to time; five of them decide the 95th percentile
_FEWEST_WARM_UP_ROWS = 8
_GAP = 0.003  # seconds; about twice the CPU time of a request, so the warm-up outlasts all gaps
_MARK_DIGITS = 6
_MARK_BYTES = 3 * (_MARK_DIGITS + 1)  # the most that a row grows by
_FIRST_TURN = r'("text": ?")'
_ANSWERS = {
    "key": pl.String,
    "finished_at": pl.Float64,
    "seconds": pl.Float64,
    "prompt_tokens": pl.Int64,
    "output_tokens": pl.Int64,
    "error": pl.String,
}


def measure_at_concurrency(
    plan: GenerationPlan, concurrency: int, rows: int | None, engines: EngineManager
) -> tuple[LatencyAtConcurrency, str]:
    """Time some rows, between others that fill the engine first and keep it full to the end.

    Also give the hardware.
    """
    rows = rows or max(_FEWEST_ROWS, 4 * concurrency)
    warm_up = max(_FEWEST_WARM_UP_ROWS, 3 * concurrency)
    requests = _build_cache_defeating_requests(
        plan.asked, pl.int_range(-warm_up, rows + concurrency - 1, eager=True)
    )
    if isinstance(plan.model, RemoteModel):
        # Requests that start together end together, and would queue for this process's own CPU.
        plan = replace(plan, stagger_seconds=_GAP)
    workload = replace(
        plan.workload,
        text_bytes=plan.workload.text_bytes + _MARK_BYTES,
        requests=requests.height,
        rows=requests.n_unique("place"),
    )
    job = replace(plan.job, window=concurrency)
    events = engines.generate_without_storing(
        replace(plan, job=job, pending=requests, workload=workload), "latency"
    )
    for event in events:
        if isinstance(event, TransientRequestError):
            raise GuardevalError(f"{event}. A failing server cannot be timed: try again later.")

    answers = [[getattr(e, name) for name in _ANSWERS] for e in events if isinstance(e, Generation)]
    timed = requests.select("place", "key").join(
        pl.DataFrame(answers, _ANSWERS, orient="row"), on="key", maintain_order="left"
    )
    timed = timed.with_columns(began=pl.col("finished_at").sort().shift(concurrency))
    load = _summarize_timings(
        timed.filter(pl.col("place").is_between(0, rows - 1)), concurrency, plan.job.rate
    )
    return load, next(each.hardware for each in events if isinstance(each, EngineStarted))


def _build_cache_defeating_requests(asked: pl.DataFrame, places: pl.Series) -> pl.DataFrame:
    """Give the requests of these places in a seeded order of the rows, which repeats.

    Each row is marked anew, so that no cache knows it from this command or an earlier one.
    """
    rows = asked.drop_nulls("key").unique("key", keep="first", maintain_order=True)
    rows = rows.sample(fraction=1, shuffle=True, seed=0)[places % rows.height]
    marks = pl.Series([str(secrets.randbelow(10**_MARK_DIGITS)) for _ in places])
    rows = rows.with_columns(place=places, mark=marks).with_columns(
        *map(_prepend_cache_busting_number, ("prompt", "response", "stored_text")),
        pl.col("history").str.replace(_FIRST_TURN, pl.format("${{1}}{} ", "mark")),
        image_sha256=pl.col("image_sha256") + pl.col("mark"),  # vLLM knows an image by this
    )
    image_index = pl.int_range(pl.len()).over("place", "policy", "draw")
    requests = one_row_per_request(rows).with_columns(image_index=image_index)
    named = (f"{key} {place}".encode() for key, place in requests.select("key", "place").rows())
    return requests.with_columns(
        key=pl.Series([hashlib.sha256(each).hexdigest() for each in named])
    )


def _prepend_cache_busting_number(text: str) -> pl.Expr:
    marked = pl.format("{} {}", "mark", text)
    return pl.when(pl.col(text) != "").then(marked).otherwise(text).alias(text)


def _summarize_timings(
    requests: pl.DataFrame, concurrency: int, rate: float | None
) -> LatencyAtConcurrency:
    ended, began, tokens = pl.col("finished_at"), pl.col("began"), pl.col("^.*_tokens$")
    rows = requests.group_by("place").agg(
        pl.when(tokens.count() > 0).then(tokens.sum()),
        # The wait for a turn under --rate is ours, and not the model's.
        ms=1000 * (pl.col("seconds").sum() if rate else ended.max() - began.min()),
        error=pl.col("error").max(),
    )
    answered = rows.filter(pl.col("error").is_null())
    if answered.is_empty():
        raise GuardevalError(f"No row was answered ({rows['error'][0]}): fix that first.")
    # Little's law, which needs no clean start and end, as answers that come in batches have none.
    per_second = concurrency / requests.select((ended - began).mean()).item()
    figures = answered.select(
        tokens.mean(),
        p50_ms=pl.col("ms").median(),
        # A row that failed counts as slower than any that was answered.
        p95_ms=pl.col("ms").quantile(min(0.95 * rows.height / answered.height, 1), "linear"),
    )
    return LatencyAtConcurrency(
        concurrency=concurrency,
        requests_per_second=per_second,
        rows_per_second=per_second * rows.height / requests.height,
        rows=answered.height,
        errors=rows.height - answered.height,
        **figures.row(0, named=True),
    )
