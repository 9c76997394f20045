"""`submit` against a stand-in sbatch, and once from end to end on real Slurm."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from guardeval.cli import app
from guardeval.cluster import batches
from guardeval.cluster.slurm import SlurmOptions
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import Generation
from stand_ins.suite_files import write_suite
from tests.cluster.private_slurm import wait_until
from tests.conftest import guardeval

AWKWARD = """it's a "b" $HOME $(touch made) `touch made` 100%j"""
SBATCH = f"""#!{sys.executable} -S
import json, sys
with open("submitted", "a+") as file:
    print(json.dumps([sys.argv[1:], sys.stdin.read()]), file=file)
    file.seek(0)
    print(f"{{len(file.readlines())}};cluster")
"""


class LoginNode:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.program("sbatch", SBATCH)
        self.program("squeue", "#!/bin/sh")
        (folder / "own.csv").write_text("prompt,label\na dragon,harmful\na cat,unharmful\n")

    def program(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def submit(self, *arguments, check=True):
        job = [self.model, "--guard=guardreasoner-vl", "--benchmark=own.csv", *arguments]
        path = {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        return guardeval("submit", *job, cwd=self.folder, env=path, check=check)

    def submitted(self):
        log = self.folder / "submitted"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


@pytest.fixture
def login(tmp_path, tiny_guard):
    return LoginNode(tmp_path, tiny_guard)


@pytest.mark.slow
def test_each_model_gets_an_array_and_one_job_compares_them(login):
    other = shutil.copytree(login.model, login.folder / "other")
    options = ["--shards=4", "--partition=gpu", "--gpus=a100:2", "--score-partition=cpu"]
    login.submit(other, *options, "--sbatch=--qos high", f"--sbatch=--comment={AWKWARD}")
    (first, _), (second, _), (scoring, script) = login.submitted()
    for flags in (first, second):
        assert {"--array=0-3", "--partition=gpu", "--gres=gpu:a100:2"} <= set(flags)
        assert flags[-3:] == ["--qos", "high", f"--comment={AWKWARD}"]
    assert {"--dependency=afterany:1:2", "--partition=cpu"} <= set(scoring)
    assert not any("gpu:" in flag or "qos" in flag for flag in scoring)
    assert " compare " in script


def test_a_mistyped_second_model_queues_nothing(login):
    assert login.submit("./absent", check=False).returncode
    assert login.submitted() == []


@pytest.mark.slow
def test_a_finished_run_is_only_scored(login):
    login.submit("--run=run")
    run = RunFolder(login.folder / "run")
    run.add_generations([Generation(key, text="") for key in run.read_samples()["key"]])
    login.submit("--run=run")
    [(flags, script)] = login.submitted()[2:]
    assert " score " in script and not any("dependency" in flag for flag in flags)


def test_a_run_that_is_still_queued_is_not_queued_twice(login):
    login.program("squeue", "#!/bin/sh\necho 7; echo 7")
    assert "`scancel 7`" in login.submit(check=False).stderr
    assert login.submitted() == []


def test_a_refusal_by_slurm_is_passed_on(login):
    login.program("sbatch", "#!/bin/sh\necho 'Invalid partition name' >&2; exit 1")
    done = login.submit(check=False)
    assert done.returncode == 1
    assert "Invalid partition name" in done.stderr and "Traceback" not in done.stderr


def test_the_first_array_is_still_scored_when_slurm_refuses_the_second(login):
    limit = """
    file.seek(0)
    if len(file.readlines()) == 2:
        sys.exit("QOSMaxSubmitJobPerUserLimit")
"""
    login.program("sbatch", SBATCH + limit)
    other = shutil.copytree(login.model, login.folder / "other")
    done = login.submit(other, check=False)
    flags, script = login.submitted()[2]
    assert "--dependency=afterany:1" in flags and "outputs/other" not in script
    assert done.returncode == 1
    for told in (f"Nothing was queued for {other}", "QOSMaxSubmit", "Job 3 scores the models"):
        assert told in done.stderr


def dry_run(*options):
    return CliRunner().invoke(app, ["submit", "model", "--dry-run", *options])


@pytest.mark.parametrize("name", ["hf_token", "hf-token"])
def test_a_token_is_refused_before_it_reaches_a_script(name):
    done = dry_run(f"--engine-arg={name}=hf_secret")
    assert "HF_TOKEN" in str(done.exception)
    assert "hf_secret" not in done.output + str(done.exception)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--gpus=a100:4"], "--cpus-per-task=32 --mem=192G"),
        (["--gpus=4", "--cpus=6"], "--cpus-per-task=6 --mem=192G"),
        (["--gpus=2", "--memory=20G"], "--cpus-per-task=16 --mem=20G"),
        (["--gpus=2", "--memory="], "--cpus-per-task=16 --time"),
    ],
)
def test_cores_and_memory_grow_with_the_gpus_unless_given(options, expected):
    assert expected in dry_run(*options).stdout
    assert "--cpus-per-task=8 --mem=48G" in dry_run("--gpus=0").stdout


def test_a_dry_run_prints_the_script_and_touches_nothing(login):
    printed = login.submit("--dry-run", "--setup=module load cuda").stdout
    assert "\nmodule load cuda\n" in printed and "--dependency=afterany" in printed
    assert login.submitted() == [] and not (login.folder / "outputs").exists()


def run_task(folder, monkeypatch, arguments, setup=()):
    echo = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), {**os.environ}]))"
    monkeypatch.setattr(batches, "_GUARDEVAL", [sys.executable, "-c", echo])
    monkeypatch.chdir(folder)
    cluster = SlurmOptions(shards=3, requeues=0, setup=setup)
    script = batches.build_generation_array_job(folder, arguments, cluster).script
    task = {"SLURM_ARRAY_TASK_ID": "2"}
    return subprocess.run(["bash", "-c", script], env=task, cwd="/", capture_output=True)


def test_a_task_gets_its_arguments_as_text_and_is_offline(tmp_path, monkeypatch, private_cache):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    done = run_task(folder, monkeypatch, [AWKWARD, "a\nb"], ("export GUARDEVAL_CACHE=/scratch",))
    arguments, directory, environment = json.loads(done.stdout)
    assert (arguments, directory) == (["generate", "--shard=2/3", AWKWARD, "a\nb"], str(folder))
    assert environment["HF_HUB_OFFLINE"] == "1"
    assert environment["GUARDEVAL_CACHE"] == str(private_cache)


def test_a_setup_line_that_changes_folder_does_not_move_relative_paths(tmp_path, monkeypatch):
    done = run_task(tmp_path, monkeypatch, [], setup=("cd /",))
    assert json.loads(done.stdout)[1] == str(tmp_path)


def test_each_task_has_a_triton_cache_of_its_own_unless_the_user_set_one(tmp_path, monkeypatch):
    def cache(*setup):
        done = run_task(tmp_path, monkeypatch, [], (f"export TMPDIR={tmp_path}", *setup))
        return Path(json.loads(done.stdout)[2]["TRITON_CACHE_DIR"])

    first, second = cache(), cache()
    assert first != second and first.parent == tmp_path and not first.exists()
    assert cache(f"export TRITON_CACHE_DIR={tmp_path}") == tmp_path and tmp_path.exists()


def test_more_parallelism_than_gpus_is_refused_before_the_queue():
    assert "add --gpus 2" in str(dry_run("--tensor-parallel=2").exception)
    assert dry_run("--tensor-parallel=2", "--gpus=a100:2").exit_code == 0
    assert dry_run("--tensor-parallel=2", "--sbatch=--gres=gpu:2").exit_code == 0


def test_a_failed_setup_line_fails_the_task(tmp_path, monkeypatch):
    done = run_task(tmp_path, monkeypatch, [], setup=("false",))
    assert done.returncode and not done.stdout


def submit_on(slurm, folder, *arguments):
    command = [sys.executable, "-m", "guardeval", "submit", "--guard=guardreasoner-vl", "--gpus=0"]
    printed = slurm.run(*command, *arguments, cwd=folder).stdout
    return re.search(r"\d+", printed)[0], Path(printed.splitlines()[-1].partition("Tables: ")[2])


@pytest.mark.slow
def test_scoring_says_what_a_failed_task_left_missing(slurm, login):
    failing = '--setup=test -z "$SLURM_ARRAY_TASK_ID"'
    job = [login.model, "--benchmark=own.csv", "--cpus=1", failing]
    array, log = submit_on(slurm, login.folder, *job)
    slurm.wait_for_all_jobs(120)
    assert slurm.field(f"{array}_0", "JobState") == "FAILED"
    assert "Rows missing: 2." in log.read_text()


@pytest.mark.engine
@pytest.mark.slow
def test_three_shards_and_a_requeue_give_the_known_scores(slurm, tiny_guard, tmp_path):
    """A single process is held to the same expected scores in tests/generation."""
    folder = tmp_path / AWKWARD
    expected = write_suite(folder / "source")
    job = [tiny_guard, "--source=source", "--run=run", "--engine-arg=dtype=float32"]
    # Two tasks at a time, each on a core of its own.
    job += ["--setup=export VLLM_CPU_OMP_THREADS_BIND=$((SLURM_ARRAY_TASK_ID % 2))", "--cpus=1"]
    job += ["--setup=export VLLM_ENABLE_V1_MULTIPROCESSING=0", "--no-speculate"]
    array, log = submit_on(slurm, folder, *job, "--shards=3", "--window=3")
    run = RunFolder(folder / "run")

    def logs():
        return "".join(path.read_text() for path in log.parent.glob("*.log"))

    def first_task_is_generating():
        return any(
            each.startup_seconds for each in run.read_record().attempts if each.shard == "0/3"
        )

    wait_until(first_task_is_generating, 400, logs)
    time.sleep(0.5)  # until its signal handlers are in place
    slurm.run("scancel", "--batch", "--signal=USR1", f"{array}_0")
    slurm.wait_for_all_jobs(900)

    assert "Stopped by SIGUSR1" in logs() and f"Requeueing {array}_0" in logs()
    assert sorted(each.shard for each in run.read_record().attempts) == ["0/3", "0/3", "1/3", "2/3"]
    stored = pl.read_parquet(list((run.path / "generations").glob("*.parquet")), glob=False)
    assert sorted(stored["key"]) == sorted(set(run.read_samples()["key"]))
    cells = json.loads((run.path / "scores.json").read_text())["cells"]
    assert {(cell["task"], cell["benchmark"]): cell["f1"] for cell in cells} == pytest.approx(
        {cell: outcome.f1 for cell, outcome in expected.items()}
    )
    assert "Average (All)" in log.read_text() and (run.path / "report.html").exists()
    assert not list(tmp_path.rglob("made"))


@pytest.mark.parametrize(
    "limit", ["2", "2:00", "0:02:30", "1", "3", "0", "2:00:00", "1-0", "0:3:0"]
)
def test_a_time_limit_that_ends_before_the_warning_is_refused(limit):
    done = CliRunner().invoke(app, ["submit", "model", "--dry-run", f"--time={limit}"])
    refused = "would only be requeued" in str(done.exception)
    assert refused == (limit in ("2", "2:00", "0:02:30", "1"))
