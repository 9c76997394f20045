"""The task's script under real Slurm, with a worker that only waits for a signal."""

import sys

import pytest

from guardeval.cluster import batches
from guardeval.cluster.slurm import SlurmOptions
from tests.cluster.private_slurm import wait_until

pytestmark = pytest.mark.slow
WORKER = """
import os, signal, sys, time
def save(number, frame):
    time.sleep(0.3)
    print("saved", flush=True)
    sys.exit(128 + number)
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGTERM, save)
print("working", flush=True)
time.sleep(300)
"""


class Task:
    def __init__(self, slurm, folder, partition="main", requeues=1, shards=1):
        resources = {"partition": partition, "gpus": "0", "cpus": 2 // shards, "memory": "8G"}
        cluster = SlurmOptions(shards=shards, requeues=requeues, time="10", **resources)
        batch = batches.build_generation_array_job(folder / "100%j run", [], cluster)
        batch.logs.mkdir(parents=True)
        (folder / "script").write_text(batch.script)
        self.array = slurm.run(*batch.sbatch_command(), folder / "script").stdout.strip()
        self.slurm = slurm
        self.id = f"{self.array}_{shards - 1}"
        self.log = batch.logs / f"{self.id}.log"
        self.wait_for("working")

    def wait_for(self, text, times=1):
        def logged():
            return self.log.exists() and self.log.read_text().count(text) == times

        wait_until(logged, 60, self.slurm.log)


@pytest.fixture(autouse=True)
def waiting_worker(slurm, monkeypatch):
    monkeypatch.setattr(batches, "_GUARDEVAL", [sys.executable, "-c", WORKER])
    yield
    slurm.run("scancel", "--user=root")
    slurm.wait_for_all_jobs(60)


def test_a_warned_task_is_requeued_alone_and_a_bounded_number_of_times(slurm, tmp_path):
    task = Task(slurm, tmp_path, shards=2)
    slurm.run("scancel", "--batch", "--signal=USR1", task.id)
    task.wait_for("working", times=2)
    slurm.run("scancel", "--batch", "--signal=USR1", task.id)
    wait_until(lambda: slurm.field(task.id, "JobState") == "FAILED", 30)
    assert task.log.read_text().count("saved") == 2
    assert "used up its 1 requeues" in task.log.read_text()
    assert slurm.field(f"{task.array}_0", "JobState") == "RUNNING"
    assert slurm.field(f"{task.array}_0", "Restarts") == "0"


def test_a_cancelled_task_saves_and_stays_cancelled(slurm, tmp_path):
    task = Task(slurm, tmp_path)
    slurm.run("scancel", task.id)
    slurm.wait_for_all_jobs(30)
    assert "saved" in task.log.read_text()
    assert slurm.field(task.id, "JobState") == "CANCELLED"


@pytest.mark.parametrize("partition", ["main", "cancelling"])
def test_a_preempted_task_saves_and_comes_back_before_scoring(slurm, tmp_path, partition):
    task = Task(slurm, tmp_path, partition)
    after = f"--dependency=afterany:{task.array}"
    scoring = slurm.run("sbatch", "--parsable", after, "--wrap=true").stdout.strip()
    slurm.run("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true")
    task.wait_for("working", times=2)
    assert "saved" in task.log.read_text()
    assert slurm.field(task.id, "Restarts") == "1"
    assert slurm.field(scoring, "Reason") == "Dependency"
