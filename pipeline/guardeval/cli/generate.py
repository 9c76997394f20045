"""The commands that run a model."""

from typing import Annotated

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import (
    DETAILS,
    FORMAT,
    Format,
    ModelArgument,
    ModelsArgument,
    refuse_ignored_details_flag,
)
from guardeval.errors import GuardevalError
from guardeval.generation.job import EvalOptions, Job
from guardeval.scoring.options.rules import FOR_STORED_RUNS, Rules


def eval_(
    models: ModelsArgument,
    job: Job,
    options: EvalOptions,
    rules: Annotated[Rules, OptionSubset(without=FOR_STORED_RUNS)],
    format: Format = FORMAT,
    details: bool = DETAILS,
) -> None:
    """Prepare, generate and score. Several models are ranked."""
    from guardeval.evaluation import estimate_scores_from_samples, evaluate_jobs
    from guardeval.generation.engines import STOP_SIGNALS

    jobs = job.jobs_by_model_and_policy(models)
    refuse_ignored_details_flag(
        details, format, is_comparison=len(jobs) > 1 and options.precision is None
    )
    if options.precision is None:
        report = options.report is not False
        results = evaluate_jobs(jobs, rules, report, format, STOP_SIGNALS, details)
        incomplete = [str(folder) for folder, scores in results.items() if not scores.complete]
    else:
        report = bool(options.report)
        estimates = estimate_scores_from_samples(
            jobs, options.precision, rules, report, format, STOP_SIGNALS
        )
        incomplete = [each.run for each in estimates.models if not each.complete]
    if incomplete:
        raise GuardevalError(
            f"Some cells are incomplete: `guardeval status {incomplete[0]}` tells why."
        )


def generate(model: ModelArgument, job: Job) -> None:
    """Run the model and store its outputs. Resumes; prints the run folder."""
    from guardeval.evaluation import generate_answers_without_scoring
    from guardeval.generation.engines import STOP_SIGNALS

    print(generate_answers_without_scoring(job.single_run_job_for_model(model), STOP_SIGNALS))
