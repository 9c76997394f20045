"""Asking Slurm for resources. Flags go on sbatch's command line, where no shell reads them."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from guardeval.errors import GuardevalError
from guardeval.options import Options, option

# Saving takes seconds. Slurm may send the signal up to a minute earlier still.
WARNING_SECONDS = 90
# Each GPU has a process of its own, which loads the weights and decodes images.
CORES_PER_GPU = 8
GIGABYTES_PER_GPU = 48


@dataclass(frozen=True, kw_only=True)
class SlurmOptions(Options):
    """How the user wants the work laid out. An empty value leaves the choice to the cluster."""

    HEADING = "Slurm"

    shards: int = option(1, "N", "Tasks for each model.", least=1)
    partition: str = option("", "NAME", "Default: the cluster's.")
    account: str = option("", "NAME", "Default: your own.")
    gpus: str = option("1", "[TYPE:]N", "GPUs for each task.")
    cpus: int | None = option(None, "N", "Cores for each task. Default: 8 a GPU.", least=1)
    memory: str | None = option(None, "SIZE", "For each task, or '' for none. Default: 48G a GPU.")
    time: str = option("2:00:00", "H:MM:SS", "A task is requeued just before this.")
    requeues: int = option(10, "N", "The most for each task.", least=0)
    setup: tuple[str, ...] = option((), "LINE", "Shell to run first.")
    sbatch: tuple[str, ...] = option((), "FLAG", "Any other flag.")
    score_partition: str = option("", "NAME", "For scoring. Default: --partition.")
    score_sbatch: tuple[str, ...] = option((), "FLAG", "--sbatch, for scoring.")

    def generation_sbatch_flags(self) -> list[str]:
        workers = _count_gpus(self.gpus) or 1
        wanted = {
            "partition": self.partition,
            "account": self.account,
            "gres": f"gpu:{self.gpus}" if self.gpus not in ("", "0") else "",
            "cpus-per-task": self.cpus or CORES_PER_GPU * workers,
            "mem": f"{GIGABYTES_PER_GPU * workers}G" if self.memory is None else self.memory,
            "time": self.time,
        }
        return _build_sbatch_flags(wanted, self.sbatch)

    def scoring_sbatch_flags(self) -> list[str]:
        wanted = {
            "partition": self.score_partition or self.partition,
            "account": self.account,
            "cpus-per-task": 2,
            "mem": "" if self.memory == "" else "8G",
            "time": "0:20:00",
        }
        return _build_sbatch_flags(wanted, self.score_sbatch)

    def gpu_count(self) -> int | None:
        """Count a task's GPUs: None where the user's own flags may ask for another number."""
        overridden = any(f.startswith(("--gres", "--gpus", "-G", "--excl")) for f in self.sbatch)
        return None if overridden else _count_gpus(self.gpus)


def _count_gpus(gpus: str) -> int | None:
    """Read N from `[TYPE:]N`."""
    count = gpus.rpartition(":")[2]
    return int(count) if count.isdecimal() else None


def refuse_too_short_time_limit(limit: str) -> None:
    """Refuse a limit at which a task would be warned, and requeue itself, as it starts."""
    # Slurm reads one number as minutes, and two as minutes and seconds.
    if found := re.fullmatch(r"(?:(\d+):(?=\d+:))?(\d+)(?::(\d+))?", limit):
        hours, minutes, seconds = (int(each or 0) for each in found.groups())
        if 0 < (total := 3600 * hours + 60 * minutes + seconds) <= WARNING_SECONDS + 60:
            raise GuardevalError(
                f"Slurm reads --time {limit} as {total} seconds. That is too short to start an"
                " engine, so a task would only be requeued: write H:MM:SS, such as 2:00:00."
            )


def _build_sbatch_flags(wanted: dict[str, object], others: Sequence[str]) -> list[str]:
    """Add the user's flags last, so that they win. Each is `--name=value` or `--name value`."""
    words = ["--nodes=1", "--ntasks=1", *(f"--{k}={value}" for k, value in wanted.items() if value)]
    for flag in others:
        if not flag.startswith("-"):
            raise GuardevalError(f"{flag!r} is not an sbatch flag: write it as --qos=high.")
        name, *value = flag.split(maxsplit=1)
        words += [flag] if "=" in name else [name, *value]
    return words


@dataclass(frozen=True)
class SbatchJob:
    name: str
    logs: Path
    log_name: str  # with sbatch's % patterns
    flags: list[str]
    script: str

    def sbatch_command(self) -> list[str]:
        if "\\" in str(self.logs):
            raise GuardevalError(f"Slurm cannot log to {self.logs}: use a path with no backslash.")
        output = f"{str(self.logs).replace('%', '%%')}/{self.log_name}"
        place = [f"--job-name={self.name}", f"--output={output}", "--open-mode=append"]
        return ["sbatch", "--parsable", *place, *self.flags]

    def submit(self) -> str:
        """Queue the job, and give its id."""
        self.logs.mkdir(parents=True, exist_ok=True)
        job_id = (
            _run_slurm_command(self.sbatch_command(), self.script).split()[-1].partition(";")[0]
        )
        (self.logs / f"{job_id}.sh").write_text(self.script, encoding="utf-8")
        return job_id


def queued_or_running_job_ids(name: str) -> list[str]:
    # Without --all, jobs in hidden partitions are left out.
    command = ["squeue", "--all", "--noheader", f"--name={name}", "--format=%F"]
    return sorted(set(_run_slurm_command(command).split()))


def _run_slurm_command(command: list[str], script: str = "") -> str:
    done = subprocess.run(command, input=script, capture_output=True, encoding="utf-8")
    if done.returncode:
        reason = " ".join(done.stderr.split()).rstrip(".")
        raise GuardevalError(f"{command[0]} refused ({reason}): fix that and submit again.")
    return done.stdout
