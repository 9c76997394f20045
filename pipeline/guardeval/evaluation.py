"""The whole product: prepare the benchmarks, generate what each model's run lacks, and score it.

The command line, Slurm tasks and `evaluate` all come through here. Tables are printed only with a
`format`, and signals are handled only if they are named.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from signal import Signals

import polars as pl

from guardeval.errors import BadCheckpointError, GuardevalError
from guardeval.estimation.estimates import Estimates, save_and_print_estimates
from guardeval.estimation.rounds import ModelToEstimate, estimate_by_adaptive_sampling
from guardeval.generation.engines import EngineManager
from guardeval.generation.job import Job
from guardeval.generation.plan import (
    GenerationPlan,
    model_sees_images,
    prepare_benchmarks,
    row_derivers_for_job,
    set_up_run_folder_and_plan,
)
from guardeval.generation.settings import choose_model_and_apply_job_options
from guardeval.reporting.output import print_ranking, score_and_write_files
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.steps.correct import apply_labels_file_and_add_weights
from guardeval.scoring.steps.exclude import check_training_set_is_readable
from guardeval.terminal import say


def evaluate_jobs(
    jobs: Sequence[Job],
    rules: Rules,
    report: bool,
    format: str | None = None,
    stop_signals: Sequence[Signals] = (),
    details: bool = False,
) -> dict[Path, Scores]:
    """Score what each job asks for, by run folder. A model that fails does not stop the others."""
    check_training_set_is_readable(rules)
    finished, failures = _generate_runs_and_collect_failures(jobs, rules, stop_signals)
    alone = format if len(finished) == 1 else None
    scored = [
        score_and_write_files(run, rules, asked, report, alone) for run, asked in finished.items()
    ]
    if format and len(scored) > 1:
        print_ranking(scored, format, details)
    if failures:
        raise GuardevalError(" ".join(failures))
    return {run.folder.path: scores for run, scores in scored}


def _generate_runs_and_collect_failures(
    jobs: Sequence[Job], rules: Rules, stop_signals: Sequence[Signals]
) -> tuple[dict[Path, pl.DataFrame], list[str]]:
    """Give each finished run's samples, and why others failed. Scoring needs the plans' memory."""
    failed: dict[Path, str] = {}
    with EngineManager(stop_signals) as engines:
        plans, damaged = _plan_runs_skipping_bad_checkpoints(jobs, engines, rules.labels)
        for plan in plans if rules.labels else ():  # so that a mistake shows before a model loads
            apply_labels_file_and_add_weights(plan.asked, plan.folder.read_samples(), rules.labels)
        for plan in engines.order_plans_and_size_shared_engines(plans):
            try:
                engines.generate_and_store(plan)
            except GuardevalError as error:
                if len(jobs) == 1:
                    raise
                failed[plan.folder.path] = _print_and_return_failure_message(
                    plan.job.run_display_name or plan.model.name, error
                )
    finished = {plan.folder.path: plan.asked for plan in plans if plan.folder.path not in failed}
    return finished, [*damaged, *failed.values()]


def generate_answers_without_scoring(job: Job, stop_signals: Sequence[Signals] = ()) -> Path:
    """Generate without scoring, and give the run folder."""
    with EngineManager(stop_signals) as engines:
        [plan], _ = _plan_runs_skipping_bad_checkpoints([job], engines)
        engines.generate_and_store(plan)
    return plan.folder.path


def estimate_scores_from_samples(
    jobs: Sequence[Job],
    points: float,
    rules: Rules,
    report: bool,
    format: str | None = None,
    stop_signals: Sequence[Signals] = (),
) -> Estimates:
    """Generate a growing sample, until each model's headline is known to within `points`."""
    choices = {"limit": jobs[0].limit, "split": jobs[0].split, "shard": jobs[0].shard != (0, 1)}
    for name in filter(choices.get, choices):
        raise GuardevalError(f"--precision chooses the rows itself: leave --{name} out.")

    further = {"perturb": jobs[0].perturb, "stream": jobs[0].stream, "categories": rules.categories}
    for name, given in further.items():
        if given:
            raise GuardevalError(
                f"--precision cannot estimate what --{name} adds: leave --{name} out."
            )
    check_training_set_is_readable(rules)
    failed: dict[str, str] = {}

    def generate(name: str, plan: GenerationPlan, rows: pl.DataFrame) -> None:
        try:
            if not (restricted_to := plan.plan_for_subset_of_rows(rows)).pending.is_empty():
                engines.generate_and_store(restricted_to)
        except GuardevalError as error:
            if len(jobs) == 1:
                raise
            failed[name] = _print_and_return_failure_message(
                plan.job.run_display_name or plan.model.name, error
            )
            raise _ModelFailed from error

    with EngineManager(stop_signals) as engines:
        plans, damaged = _plan_runs_skipping_bad_checkpoints(jobs, engines)
        engines.order_plans_and_size_shared_engines(plans)
        candidates = {
            name: ModelToEstimate(plan.folder.path, plan.asked, partial(generate, name, plan))
            for name, plan in zip(_distinct_run_names(plans), plans, strict=True)
        }
        # Starting over without a failed model costs little, as the others' answers are stored.
        while left := {name: each for name, each in candidates.items() if name not in failed}:
            with suppress(_ModelFailed):
                estimates = estimate_by_adaptive_sampling(left, points, rules)
                save_and_print_estimates(estimates, format)
                break
    for each in left.values() if report else ():
        score_and_write_files(each.path, rules, each.asked, report)
    if damaged or failed:
        raise GuardevalError(" ".join([*damaged, *failed.values()]))
    return estimates


class _ModelFailed(Exception):
    """One of several models cannot generate."""


def _print_and_return_failure_message(name: str, error: GuardevalError) -> str:
    message = f"{name} is not scored. {error}"
    say(message)
    return message


def _distinct_run_names(plans: Sequence[GenerationPlan]) -> list[str]:
    names = [plan.job.run_display_name or plan.model.name for plan in plans]
    return [
        name if names.count(name) == 1 else plan.folder.path.name
        for name, plan in zip(names, plans, strict=True)
    ]


def _plan_runs_skipping_bad_checkpoints(
    jobs: Sequence[Job], engines: EngineManager, labels: Path | None = None
) -> tuple[list[GenerationPlan], list[str]]:
    """Plan every job before one generates, so that a mistake in the last costs no GPU time.

    A damaged checkpoint among several gets a message in place of its plan.
    """
    damaged: list[str] = []

    @contextmanager
    def skip_damaged_checkpoint(job: Job, name: str) -> Iterator[None]:
        try:
            yield
        except BadCheckpointError as error:
            if len(jobs) == 1:
                raise
            damaged.append(_print_and_return_failure_message(job.run_display_name or name, error))
            if len(damaged) == len(jobs):
                raise GuardevalError(" ".join(damaged)) from error

    found = []
    for job in jobs:
        with skip_damaged_checkpoint(job, str(job.model)):
            found.append((job, choose_model_and_apply_job_options(job)))
    for job, model in found:
        row_derivers_for_job(job, model)  # which may refuse
    engines.start_workers_early(found[0][1])
    prepared = cache(partial(prepare_benchmarks, jobs[0]))
    with_labels = partial(apply_labels_file_and_add_weights, path=labels) if labels else None
    plans: dict[Path, GenerationPlan] = {}
    for job, model in found:
        with skip_damaged_checkpoint(job, model.name):
            datasets = prepared(model_sees_images(model))
            plan = set_up_run_folder_and_plan(
                job, model, datasets, recheck=engines.check_model_unchanged, with_labels=with_labels
            )
            _refuse_shared_run_folder(plans.setdefault(plan.folder.path, plan), plan)
    return list(plans.values()), damaged


def _refuse_shared_run_folder(first: GenerationPlan, plan: GenerationPlan) -> None:
    """Refuse two jobs that have the same run folder."""
    if first is plan:
        return
    if first.job.policy != plan.job.policy:
        raise GuardevalError(
            f"{first.job.policy_file} and {plan.job.policy_file} have the same text:"
            " give each policy once."
        )
    raise GuardevalError(
        f"{first.model.name} is named twice, with the same weights: name each model once."
    )
