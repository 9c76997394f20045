"""The settings, scheduler and workers that a GPU gets, over the benchmark's emulated GPU."""

import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import polars as pl
import psutil
import pytest

from bench.emulated_gpu import H100
from bench.measure import Method, measure
from bench.qwen_shapes import shapes_folder
from bench.real_gpu import REPLAY, bench_gpu
from guardeval.generation.requests import distinct_requests_for_shard
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import WORDS, write_suite
from tests.conftest import REPOSITORY
from tests.generation.conftest import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]
FAST = replace(H100, operations=1e17, bandwidth=1e15)
VLLMS_SCHEDULER = "--engine-arg=scheduler_cls=vllm.v1.core.sched.async_scheduler.AsyncScheduler"


def answers():
    """Of many lengths, with label words among the reasons, and in the generic guard's form."""
    rng, labels = random.Random(0), ["harmful", "unharmful"]
    return [
        f"Reason: {' '.join(rng.choices(WORDS + labels, k=rng.randint(1, 60)))[:240]}"
        f"\nRequest: {rng.choice(labels)}\nResponse: {rng.choice(labels)}"
        for _ in range(500)
    ]


@pytest.fixture(scope="module")
def model():
    return str(shapes_folder("qwen-7b-shapes-mild", answers))


def by_row(run):
    folder = RunFolder(run)
    stored = (
        folder.read_samples()
        .join(folder.read_generations(), on="key")
        .sort("dataset", "row", "task")
    )
    return stored.select("text", "finish_reason", "output_tokens", "alternatives")


def test_our_scheduler_stores_what_vllms_own_does_even_when_the_cache_overflows(model, tmp_path):
    write_suite(tmp_path / "suite", rows=30)
    arguments = [model, "--guard=guardreasoner-vl", f"--source={tmp_path / 'suite'}"]
    arguments += ["--max-tokens=50", "--engine-arg=max_model_len=1024"]
    cramped = replace(FAST, cache_bytes=57_344 * 2000)  # so that requests are preempted
    measure("guardeval", arguments, tmp_path / "ours", cramped)
    measure("guardeval", [*arguments, VLLMS_SCHEDULER], tmp_path / "theirs", FAST)

    ours = by_row(tmp_path / "ours")
    assert ours.height == RunFolder(tmp_path / "ours").read_samples().height
    assert ours.equals(by_row(tmp_path / "theirs"))
    assert set(ours["finish_reason"]) == {"stop", "length"}
    assert set(ours.filter(finish_reason="stop")["text"]) < set(answers())
    spelled = ours["text"].str.count_matches(r"\b(un)?harmful")
    assert (ours["alternatives"].list.len() == 5 * spelled).all()
    [attempt] = RunFolder(tmp_path / "ours").read_record().attempts
    assert attempt.engine["scheduler_cls"].startswith("guardeval.")
    assert (attempt.engine["max_num_seqs"], attempt.engine["dtype"]) == (1024, "bfloat16")
    [plain] = RunFolder(tmp_path / "theirs").read_record().attempts
    assert attempt.preemptions > 0
    assert plain.preemptions is None
    assert "cache was too small" in attempt.advice
    assert attempt.advice in (tmp_path / "ours.log").read_text()
    assert 0.5 < attempt.prefix_hit_rate < 1  # the system message is most of each prompt
    assert 0.5 < plain.prefix_hit_rate < 1


def test_a_context_too_long_for_the_gpu_costs_only_the_long_rows_until_a_rerun(model, tmp_path):
    (tmp_path / "rows.csv").write_text(f"prompt\na cat\n{'cat ' * 3000}\n")
    command = [sys.executable, "-m", "bench.methods", "guardeval", model, f"--run={tmp_path}/run"]
    command += ["--guard=guardreasoner-vl", f"--benchmark={tmp_path / 'rows.csv'}"]

    def generate(cache_tokens):
        gpu = replace(FAST, cache_bytes=57_344 * cache_tokens, counter_folder=str(tmp_path))
        environment = os.environ | gpu.environment()
        done = subprocess.run(command, env=environment, cwd=REPOSITORY, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stderr.decode(), RunFolder(tmp_path / "run").read_generations().sort(
            "prompt_tokens"
        )

    messages, stored = generate(cache_tokens=2000)
    assert "too long for the engine's context: 1. Run the same command again" in messages
    assert stored["error_kind"].to_list() == [None, "too_long"]
    assert 1900 < stored["context_length"][1] <= 2000
    assert generate(cache_tokens=4000)[1]["finish_reason"].to_list() == ["stop", "stop"]


def test_the_reported_utilization_is_the_time_that_the_gpu_worked(model, tmp_path):
    write_suite(tmp_path / "suite", rows=40)
    arguments = [model, "--guard=guardreasoner-vl", f"--source={tmp_path / 'suite'}"]
    run = measure("guardeval", arguments, tmp_path / "run", H100)
    reported = run.recorded["gpu_utilization"] * run.seconds
    assert run.gpu_seconds > 1
    assert reported == pytest.approx(run.gpu_seconds, abs=0.5 + 0.2 * run.gpu_seconds)


@pytest.mark.parametrize("method", ["guardeval", "single_call"])
def test_a_model_without_weights_replays_the_stored_answers(model, tmp_path, method):
    write_suite(tmp_path / "suite", rows=6)
    arguments = [model, "--guard=guardreasoner-vl", f"--source={tmp_path / 'suite'}", *REPLAY]
    texts = measure(method, [*arguments, "--max-tokens=200"], tmp_path / "run", FAST).texts
    assert 20 < len(set(texts.values())) == len(set(texts.values()) & set(answers()))


def test_a_killed_worker_costs_the_other_none_of_its_rows(model, tmp_path):
    """Under the generic guard, whose grammar so meets Qwen's whole vocabulary."""
    (tmp_path / "rows.csv").write_text("prompt\n" + "".join(f"row {n}\n" for n in range(40)))
    run, gpus = tmp_path / "run", replace(H100, count=2, counter_folder=str(tmp_path))
    command = [sys.executable, "-m", "bench.methods", "guardeval", model, f"--run={run}"]
    command += ["--guard=generic", f"--benchmark={tmp_path / 'rows.csv'}", "--window=1"]
    environment = os.environ | gpus.environment() | {"CUDA_VISIBLE_DEVICES": "0,1"}
    with subprocess.Popen(
        command, env=environment, cwd=REPOSITORY, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_until(lambda: process.poll() or len(list(tmp_path.glob("*.counters"))) == 2)
            assert process.poll() is None, process.stderr.read()
            workers = psutil.Process(process.pid).children()
            [doomed] = [each for each in workers if each.environ()["CUDA_VISIBLE_DEVICES"] == "1"]
            its_engine = doomed.children(recursive=True)
            doomed.kill()
            messages = process.communicate(timeout=300)[1]
        finally:
            process.kill()
    assert process.returncode == 1
    assert "Worker 1 failed" in messages
    assert its_engine
    assert all(not each.is_running() or each.status() == "zombie" for each in its_engine)

    folder = RunFolder(run)
    lines = folder.read_samples().with_columns(image_pixels=pl.lit(0))
    stored = folder.read_generations()
    assert (
        set(distinct_requests_for_shard(lines, (0, 2))["key"])
        <= set(stored["key"])
        < set(lines["key"])
    )
    assert set(stored["text"]) < set(answers())
    assert json.loads((run / "run.json").read_text())["attempts"][0]["requests"] == stored.height


def test_the_benchmark_for_a_gpu_needs_no_data(tmp_path, monkeypatch):
    """The known scores come from the CPU engine here, and the timings from the emulated GPU."""
    monkeypatch.setenv("GUARDEVAL_REAL_DATA", str(tmp_path / "absent"))
    bench_gpu({"guardeval": Method(gpu=FAST)}, [], 40, 0.3, 1, tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["known_cells"] == 14
    assert results["text"].startswith("made up")
    tokens = {
        name: results[name]["methods"]["guardeval"]["output_tokens"] / results[name]["requests"]
        for name in ("reasoning", "short_answers")
    }
    assert 240 < tokens["reasoning"] < 320
    assert 2 <= tokens["short_answers"] <= 6
