"""The commands for batch jobs."""

import sys
from typing import Annotated

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import FORMAT, Format, ModelsArgument, RunArgument
from guardeval.cluster.slurm import SlurmOptions
from guardeval.generation.job import Job
from guardeval.options import option
from guardeval.scoring.options.rules import FOR_STORED_RUNS, Rules
from guardeval.terminal import say


def submit(
    models: ModelsArgument,
    job: Job,
    cluster: SlurmOptions,
    rules: Annotated[Rules, OptionSubset(without=FOR_STORED_RUNS)],
    dry_run: bool = option(False, "", "Only print the scripts."),
) -> None:
    """Queue a Slurm array for each model, and a job that scores them."""
    from guardeval.cluster import submit as submission

    if dry_run:
        sys.stdout.write(
            submission.preview_sbatch_scripts(job.jobs_by_model_and_policy(models), cluster, rules)
        )
        say("Nothing was fetched or queued. A real submit fills in folders, commits and job ids.")
    else:
        submission.submit_slurm_jobs(job.jobs_by_model_and_policy(models), cluster, rules)


def status(run: RunArgument, format: Format = FORMAT) -> None:
    """Count done, failed and missing rows, with the rate and the commonest errors."""
    from guardeval.reporting.status import read_status, render_status
    from guardeval.store.run_folder import RunFolder

    sys.stdout.write(render_status(read_status(RunFolder(run.expanduser())), format))
