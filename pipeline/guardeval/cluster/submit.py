"""From a login node: fetch all that the jobs need, then queue them."""

import shlex
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

from guardeval.cluster.batches import (
    build_generation_array_job,
    build_scoring_job,
    slurm_array_job_name,
)
from guardeval.cluster.slurm import (
    SbatchJob,
    SlurmOptions,
    queued_or_running_job_ids,
    refuse_too_short_time_limit,
)
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.models.served.choice import is_hosted
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.steps.exclude import check_training_set_is_readable
from guardeval.store.run_folder import RunFolder
from guardeval.store.secrets import argument_names_holding_secrets
from guardeval.terminal import say


def submit_slurm_jobs(jobs: list[Job], cluster: SlurmOptions, rules: Rules) -> None:
    """Fetch every model and then queue them, so that a mistyped one costs no GPU time."""
    _validate_submit_options(jobs, cluster, rules)
    if not shutil.which("sbatch"):
        raise GuardevalError("There is no sbatch here: submit from a login node, or use `eval`.")
    runs: list[Path] = []
    arrays: dict[Path, tuple[str, SbatchJob]] = {}  # by run folder, with the model's name
    for job in jobs:
        plan = set_up_run_folder_and_plan(job, check=_refuse_if_queued)
        run = plan.folder.path.absolute()
        if run in runs:
            continue
        runs.append(run)
        if plan.pending.is_empty():
            say(f"{job.model} has nothing left to generate.")
            continue
        # A task that then finds other weights is refused by the run folder.
        pinned = replace(job, run=run, revision=plan.model.revision)
        arrays[run] = (
            str(job.model),
            build_generation_array_job(run, pinned.to_cli_arguments(), cluster),
        )

    array_ids: list[str] = []
    problems = []
    for model, array in arrays.values():
        try:
            array_ids.append(array.submit())
        except GuardevalError as error:
            if not array_ids:
                raise
            left = list(arrays)[len(array_ids) :]
            runs = [run for run in runs if run not in left]
            problems.append(
                f"Nothing was queued for {', '.join(arrays[run][0] for run in left)}, so name only"
                f" those next time; the other models stay queued. {error}"
            )
            break
        print(f"Job {array_ids[-1]} generates {model}. Logs: {array.logs}", flush=True)
    scoring = build_scoring_job(runs, array_ids, cluster, rules)
    try:
        scoring_id = scoring.submit()
    except GuardevalError as error:
        problems.append(
            "The scoring job was not queued, so run `guardeval score` afterwards, and next"
            f" time set --score-partition or --score-sbatch: {error}"
        )
    else:
        print(f"Job {scoring_id} scores. Tables: {scoring.logs}/score-{scoring_id}.log")
        if problems:
            problems.append(f"Job {scoring_id} scores the models that are queued.")
    if problems:
        raise GuardevalError(" ".join(problems))


def preview_sbatch_scripts(jobs: list[Job], cluster: SlurmOptions, rules: Rules) -> str:
    """Give the commands and scripts. Nothing is fetched, so no run folder is named yet."""
    _validate_submit_options(jobs, cluster, rules)
    runs = [(job.run or Path("outputs", f"RUN{at}")).absolute() for at, job in enumerate(jobs, 1)]
    batches = [
        build_generation_array_job(run, replace(job, run=run).to_cli_arguments(), cluster)
        for job, run in zip(jobs, runs, strict=True)
    ]
    batches.append(
        build_scoring_job(runs, [f"ARRAY{at + 1}" for at in range(len(jobs))], cluster, rules)
    )
    end = f"END_{uuid.uuid4().hex[:8]}"
    return "\n".join(
        f"{shlex.join(b.sbatch_command())} <<'{end}'\n{b.script}{end}\n" for b in batches
    )


def _refuse_if_queued(folder: RunFolder) -> None:
    if queued := queued_or_running_job_ids(slurm_array_job_name(folder.path.absolute())):
        raise GuardevalError(
            f"Jobs for {folder.path} are still queued or running: wait for them,"
            f" or `scancel {' '.join(queued)}` first."
        )


def _validate_submit_options(jobs: list[Job], cluster: SlurmOptions, rules: Rules) -> None:
    check_training_set_is_readable(rules)
    if jobs[0].shard != (0, 1):
        raise GuardevalError("submit splits the rows itself: replace --shard with --shards N.")
    if jobs[0].server:
        raise GuardevalError("--server needs no GPU job: use `guardeval eval --server`.")
    for job in jobs:
        if is_hosted(str(job.model)):
            raise GuardevalError(f"{job.model} needs no GPU job: use `guardeval eval`.")
    for name in argument_names_holding_secrets(jobs[0].engine_args):
        raise GuardevalError(
            f"--engine-arg {name} would be saved in the job's script: leave it out, and put the"
            " secret in the environment, as in HF_TOKEN."
        )
    refuse_too_short_time_limit(cluster.time)
    needed = (jobs[0].data_parallel or 1) * (jobs[0].tensor_parallel or 1)
    if (gpus := cluster.gpu_count()) and gpus < needed:
        raise GuardevalError(
            f"--data-parallel and --tensor-parallel need {needed} GPUs, and each task asks for"
            f" {gpus}: add --gpus {needed}."
        )
