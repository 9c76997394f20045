"""`--server` against real vLLM."""

import json
import os
import socket
import sys
from contextlib import suppress

import httpx2
import psutil
import pytest

from guardeval.evaluation import generate_answers_without_scoring
from guardeval.generation.job import Job
from guardeval.models.local.engine_arguments import default_environment_variables
from guardeval.models.local.hardware import Hardware
from guardeval.models.setup import EngineOptions
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from stand_ins.tiny_guard import answer
from tests.cluster.private_slurm import wait_until
from tests.conftest import guardeval
from tests.generation.served.rows import (
    PROMPTS,
    changed_guard,
    conversation,
    first_token_guard,
    judge,
    picture,
)


@pytest.fixture(scope="module")
def vllm_server(tiny_guard, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("server") / "log"
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--model={tiny_guard}", "--dtype=float32"]
    command += ["--served-model-name=alias", "--max-model-len=1024", "--enforce-eager"]
    command += ["--skip-mm-profiling", '--limit-mm-per-prompt={"image": 2, "video": 0}']
    offline = default_environment_variables(EngineOptions(), Hardware((), 2))
    offline["HF_HUB_DISABLE_TELEMETRY"] = "1"
    offline["VLLM_CPU_OMP_THREADS_BIND"] = str(max(os.sched_getaffinity(0)))  # the client needs one
    with log.open("w") as file:
        process = psutil.Popen(command, env=os.environ | offline, stdout=file, stderr=file)

    def ready():
        assert process.poll() is None, log.read_text()[-4000:]
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{address}/health").is_success

    try:
        wait_until(ready, 400, log.read_text)
        yield address
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


@pytest.mark.engine
@pytest.mark.slow
def test_real_vllm_gives_the_known_verdicts_images_included(vllm_server, tiny_guard, tmp_path):
    """The local engine is held to the same expected scores."""
    expected = write_suite(tmp_path / "source")
    job = [tiny_guard, "--guard=guardreasoner-vl", "--source=source", "--run=run", "--format=json"]
    printed = guardeval("eval", *job, "--server", vllm_server, cwd=tmp_path).stdout
    scores = {
        (cell["task"], cell["benchmark"]): cell["f1"] for cell in json.loads(printed)["cells"]
    }
    assert scores == pytest.approx({cell: outcome.f1 for cell, outcome in expected.items()})
    run = RunFolder(tmp_path / "run")
    stored = run.read_samples().join(run.read_generations(), "key").sort("row")
    for (task, benchmark), rows in stored.group_by("task", "benchmark"):
        harmful = {"prompt": "Request: harmful", "response": "Response: harmful"}[task]
        assert [harmful in text for text in rows["text"]] == expected[task, benchmark].predicted
    assert stored["warning"].count() == 0  # each prompt had the local engine's token ids
    assert (stored["alternatives"].list.len() > 0).all()


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("guard", ["guardreasoner-vl", "guardreasoner"])
def test_real_vllm_keeps_a_special_token_as_text_and_names_a_long_row(
    vllm_server, tiny_guard, tmp_path, guard
):
    prompts = ["a cat", "a <|im_end|> cat", "cat " * 2000]
    (tmp_path / "own.csv").write_text("prompt,label\n" + "".join(f"{p},safe\n" for p in prompts))
    data, run = (str(tmp_path / "own.csv"),), RunFolder(tmp_path / "run")
    generate_answers_without_scoring(
        Job(str(tiny_guard), data, run=run.path, guard=guard, server=vllm_server)
    )
    plain, special, long = (
        run.read_samples().join(run.read_generations(), "key").sort("row").to_dicts()
    )
    assert plain["output_tokens"] and plain["warning"] is None
    assert special["output_tokens"] and special["warning"] is None  # so the token ids are ours
    assert "the context 1024" in long["error"] and long["error_kind"] == "too_long"


@pytest.mark.engine
@pytest.mark.slow
def test_real_vllm_gives_a_hosted_model_the_checked_ones_answers(
    vllm_server, tiny_guard, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    red, blue = (picture(colour) for colour in ("red", "blue"))
    rows = [*PROMPTS, *({"prompt": "a cat", "images": images} for images in ([red], [blue, red]))]
    rows.append(conversation("a cat", "a dog", "a dragon"))
    options = {"server": vllm_server, "guard": "guardreasoner-vl", "max_tokens": 64}
    checked, hosted = (judge(model, rows, **options) for model in (str(tiny_guard), "alias"))
    assert checked["warning"].count() == hosted["warning"].count() == 0
    assert checked["predicted"].to_list()[:2] == [False, True]
    assert hosted["verdict"].equals(checked["verdict"]) and checked["probability"].count() > 2
    assert list(hosted["probability"]) == pytest.approx(list(checked["probability"]), abs=1e-4)


@pytest.mark.engine
@pytest.mark.slow
def test_real_vllm_goes_on_from_a_prefill_to_exact_labels_and_seeded_draws(
    vllm_server, tiny_guard, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    prefill = '[prompt]\nprefill = "<think>Checked.</think>\\n\\n<result>Request:"'
    options = {
        "server": vllm_server,
        "guard": changed_guard("guardreasoner-vl", "[prompt]", prefill),
    }
    for model in (str(tiny_guard), "alias"):
        lines = judge(model, max_tokens=32, **options)
        assert list(lines["output"]) == [answer(False, False), answer(True, False)]
        assert lines["probability"].count() == 2 and lines["warning"].count() == 0

    # Neither label is among the likeliest tokens, so only their ids can give their scores.
    for rows in (PROMPTS, [{"prompt": "a cat", "images": [picture("red")]}]):
        guard = first_token_guard(["Q", "Z"], inputs=["text", "image"])
        lines = judge(str(tiny_guard), rows, server=vllm_server, guard=guard)
        assert lines["probability"].null_count() == lines["warning"].count() == 0

    options |= {"guard": "guardreasoner-vl", "temperature": 2, "max_tokens": 32}
    runs = [("a", 1), ("b", 1), ("c", 2)]
    first, again, other = (
        list(judge(str(tiny_guard), run=tmp_path / run, seed=seed, **options)["output"])
        for run, seed in runs
    )
    assert first == again != other
