"""`evaluate` and `latency`, for notebooks and training scripts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guardeval import terminal
from guardeval.benchmarks.frames import to_benchmark_arguments
from guardeval.errors import explaining_disk_errors
from guardeval.evaluation import estimate_jobs, evaluate_jobs
from guardeval.generation.job import EvalOptions, Job
from guardeval.models.interface import Model
from guardeval.options import ensure_list, refuse_unknown_keywords
from guardeval.scoring.options.rules import FOR_STORED_RUNS, Rules
from guardeval.store.latency import Latency
from guardeval.timing.latency import measure_job_latency
from guardeval.timing.options import NOT_TIMED, LatencyOptions


@explaining_disk_errors()
def evaluate(
    model: str | Path | Model | Sequence[str | Path | Model],
    benchmarks: Any = (),
    *,
    quiet: bool = False,
    **keywords: Any,
) -> Any:
    """Prepare the benchmarks, generate what the model's run folder lacks, and score it.

    A benchmark is what `--benchmark` takes, a pandas or polars frame, or a `datasets.Dataset`.
    The keywords are the options of `guardeval eval`. The result is `Scores`, or an `Estimate` with
    `precision`; either has `metrics()`. A list of models or policies gives a list.
    """
    keywords["benchmarks"] = to_benchmark_arguments(benchmarks)
    job, options = (
        Job().updated_from_keywords(keywords),
        EvalOptions().updated_from_keywords(keywords),
    )
    rules = Rules().updated_from_keywords(keywords, without=FOR_STORED_RUNS)
    refuse_unknown_keywords(keywords, job, options, rules)
    jobs = job.jobs_by_model_and_policy(ensure_list(model))
    results: Sequence[object]
    with terminal.quiet(quiet):
        if options.precision is None:
            results = list(evaluate_jobs(jobs, rules, options.report is not False).values())
        else:
            results = estimate_jobs(jobs, options.precision, rules, bool(options.report)).models
    is_one_run = isinstance(model, str | Path | Model) and len(jobs) == 1
    return results[0] if is_one_run else results


@explaining_disk_errors()
def latency(
    model: str | Path | Model, benchmarks: Any = (), *, quiet: bool = False, **keywords: Any
) -> Latency:
    """Time the model, and store the figures in its run folder. Keywords are `latency`'s options."""
    keywords["benchmarks"] = to_benchmark_arguments(benchmarks)
    job, timing = (
        Job().updated_from_keywords(keywords, without=NOT_TIMED),
        LatencyOptions().updated_from_keywords(keywords),
    )
    refuse_unknown_keywords(keywords, job, timing)
    with terminal.quiet(quiet):
        return measure_job_latency(job.job_for_model(model), timing)
