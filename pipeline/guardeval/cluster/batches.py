"""The two kinds of job: an array that generates one run, and a job that scores the runs."""

import hashlib
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from guardeval.cluster.slurm import WARNING_SECONDS, SbatchJob, SlurmOptions
from guardeval.scoring.options.rules import Rules
from guardeval.store.files import cache_folder

# -P keeps a module named `guardeval` in the working directory from being imported.
_GUARDEVAL = [sys.executable, "-P", "-m", "guardeval"]


def slurm_array_job_name(run: Path) -> str:
    """Name the array after its folder, so that a later `submit` finds it in the queue."""
    return f"guardeval-{hashlib.sha256(bytes(run.resolve())).hexdigest()[:8]}"


def build_generation_array_job(run: Path, arguments: list[str], cluster: SlurmOptions) -> SbatchJob:
    generate = shlex.join([*_GUARDEVAL, "generate"])
    shard = f'--shard="$SLURM_ARRAY_TASK_ID/{cluster.shards}"'
    lines = [
        *_script_environment_setup_lines(cluster),
        f"generate=({generate} {shard} {shlex.join(arguments)})",
        f"requeues={cluster.requeues}",
        files("guardeval.cluster").joinpath("task.sh").read_text(encoding="utf-8"),
    ]
    flags = [
        f"--array=0-{cluster.shards - 1}",
        "--requeue",
        # B: the script alone. The engine's own processes would die of this signal.
        f"--signal=B:USR1@{WARNING_SECONDS}",
    ]
    flags += cluster.generation_sbatch_flags()
    return SbatchJob(slurm_array_job_name(run), run / "slurm", "%A_%a.log", flags, "\n".join(lines))


def build_scoring_job(
    runs: list[Path], array_ids: list[str], cluster: SlurmOptions, rules: Rules
) -> SbatchJob:
    steps = {"status": [], "score": rules.to_cli_arguments(), "report": rules.to_cli_arguments()}
    commands = [[step, str(run), *options] for run in runs for step, options in steps.items()]
    if len(runs) > 1:
        commands.append(["compare", *map(str, runs), *rules.to_cli_arguments()])
    lines = [
        *_script_environment_setup_lines(cluster),
        "status=0",
        *(f"{shlex.join(_GUARDEVAL + command)} || status=1" for command in commands),
        'exit "$status"\n',
    ]
    flags = cluster.scoring_sbatch_flags()
    if array_ids:
        # afterany: when a task fails for good, this job is what says so.
        flags.append(f"--dependency=afterany:{':'.join(array_ids)}")
    return SbatchJob("guardeval-score", runs[0] / "slurm", "score-%j.log", flags, "\n".join(lines))


def _script_environment_setup_lines(cluster: SlurmOptions) -> list[str]:
    # Set after the user's lines, which may point a node at other caches than were filled here.
    settings = {
        "GUARDEVAL_CACHE": str(cache_folder()),
        "HF_HUB_CACHE": str(Path(HF_HUB_CACHE).absolute()),
        "HF_HUB_OFFLINE": "1",
    }
    here = f"cd {shlex.quote(str(Path.cwd()))}"
    return [
        "#!/bin/bash",
        "set -e",
        here,
        # The job's relative paths must mean what they did here, wherever the user's lines go.
        *([*cluster.setup, here] if cluster.setup else []),
        "set +e",
        *(f"export {name}={shlex.quote(value)}" for name, value in settings.items()),
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"',
    ]
