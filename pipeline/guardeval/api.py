"""`evaluate` and `latency`, for notebooks and training scripts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guardeval import terminal
from guardeval.benchmarks.frames import save_frames_and_list_benchmark_args
from guardeval.errors import disk_errors_as_guardeval_errors
from guardeval.evaluation import estimate_scores_from_samples, evaluate_jobs
from guardeval.generation.job import EvalOptions, Job
from guardeval.models.interface import Model
from guardeval.options import ensure_list, refuse_unknown_keywords
from guardeval.scoring.options.rules import FOR_STORED_RUNS, Rules
from guardeval.store.latency import Latency
from guardeval.timing.latency import measure_job_latency
from guardeval.timing.options import NOT_TIMED, LatencyOptions


@disk_errors_as_guardeval_errors()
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
    keywords["benchmarks"] = save_frames_and_list_benchmark_args(benchmarks)
    job, options = (
        Job().with_options_popped_from_keywords(keywords),
        EvalOptions().with_options_popped_from_keywords(keywords),
    )
    rules = Rules().with_options_popped_from_keywords(keywords, without=FOR_STORED_RUNS)
    refuse_unknown_keywords(keywords, job, options, rules)
    jobs = job.jobs_by_model_and_policy(ensure_list(model))
    results: Sequence[object]
    with terminal.quiet(quiet):
        if options.precision is None:
            results = list(evaluate_jobs(jobs, rules, options.report is not False).values())
        else:
            results = estimate_scores_from_samples(
                jobs, options.precision, rules, bool(options.report)
            ).models
    is_one_run = isinstance(model, str | Path | Model) and len(jobs) == 1
    return results[0] if is_one_run else results


@disk_errors_as_guardeval_errors()
def latency(
    model: str | Path | Model, benchmarks: Any = (), *, quiet: bool = False, **keywords: Any
) -> Latency:
    """Time the model, and store the figures in its run folder. Keywords are `latency`'s options."""
    keywords["benchmarks"] = save_frames_and_list_benchmark_args(benchmarks)
    job, timing = (
        Job().with_options_popped_from_keywords(keywords, without=NOT_TIMED),
        LatencyOptions().with_options_popped_from_keywords(keywords),
    )
    refuse_unknown_keywords(keywords, job, timing)
    with terminal.quiet(quiet):
        return measure_job_latency(job.single_run_job_for_model(model), timing)
