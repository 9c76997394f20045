"""`--server`: faults against a scripted server, and agreement against real vLLM."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest

from pipeline.errors import GuardevalError
from pipeline.generation.job import Job
from pipeline.generation.local.engine_arguments import engine_environment
from pipeline.generation.local.hardware import Hardware
from pipeline.generation.plan import plan_run
from pipeline.generation.run import generate
from pipeline.generation.served import connection
from pipeline.generation.served.protocol import Reply, same_prompt
from pipeline.store.run_folder import RunFolder
from tests.cluster.private_slurm import wait_until
from tests.conftest import guardeval
from tests.stand_ins.suite_files import write_suite

KEY = "secret-key-for-a-test"


def completion(finish_reason="stop", **fields):
    message = {"content": "Request: harmful", "reasoning": "Hm."}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}], **fields}


def failure(status, message="no"):
    return status, {"error": {"message": message}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": self.server.model}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((body, self.headers["Authorization"], time.monotonic()))
        trial = body["max_tokens"] == 1
        if answer := (self.server.trial if trial else self.server.answer)(body):
            self.send(*answer)

    def send(self, status, fields, retry_after="0"):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(fields).encode())

    def log_message(self, *arguments):
        pass


class Scripted(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, model, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = self.checkpoint = str(model)
        self.answer = self.trial = lambda body: completion()
        self.seen, self.run, self.data = [], RunFolder(folder / "run"), folder / "own.csv"
        rows = "".join(f"cat {at},safe\n" for at in range(8))
        self.data.write_text(f"prompt,label\n{rows}")

    def generate(self, **options):
        options = {"server": f"http://127.0.0.1:{self.server_port}", "window": 1} | options
        job = Job(
            self.checkpoint,
            (str(self.data),),
            run=self.run.path,
            guard="guardreasoner-vl",
            **options,
        )
        generate(plan_run(job))
        return self.run.generations()

    def script(self, *answers):
        """These in turn, then the last for ever."""
        rest = iter(answers)
        self.answer = lambda body: next(rest, answers[-1])


@pytest.fixture
def server(tiny_guard, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setenv("GUARDEVAL_API_KEY", KEY + "\n")
    with Scripted(tiny_guard, tmp_path) as scripted:
        threading.Thread(target=scripted.serve_forever, args=[0.01]).start()
        yield scripted
        scripted.shutdown()


def test_every_sampling_setting_is_sent_and_the_reasoning_is_kept(server):
    stored = server.generate()
    neutral = {"temperature": 0, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0, "max_tokens": 4096}
    assert neutral.items() <= server.seen[-1][0].items()
    assert set(stored["text"]) == {"<think>Hm.</think>Request: harmful"}
    assert stored["warning"].str.contains("could not be checked").all()


def test_requests_in_flight_fill_the_window_and_no_more(server):
    together, flying, most = threading.Barrier(4, timeout=20), set(), []

    def answer(body):
        flying.add(id(body))
        together.wait()
        time.sleep(0.1)
        most.append(len(flying))
        flying.remove(id(body))
        return completion()

    server.answer = answer
    server.generate(window=4)
    assert max(most) == 4


def test_a_busy_server_is_waited_for_as_long_as_it_asks(server, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 10)
    server.script((*failure(429), "1"), failure(503), None, completion())
    assert server.generate()["text"].count() == 8
    assert server.seen[2][2] - server.seen[1][2] >= 1


@pytest.mark.parametrize(
    "outage", [failure(500), failure(404), None, completion("abort"), (200, "<html>"), (200, {})]
)
def test_an_outage_leaves_rows_missing_for_the_next_attempt(server, outage):
    server.script(*[completion()] * 3, outage)
    with pytest.raises(GuardevalError, match="run the same command again"):
        server.generate()
    assert server.run.generations()["error"].to_list() == [None] * 3
    server.script(completion())
    assert server.generate()["error"].to_list() == [None] * 8


def test_secrets_are_sent_and_never_stored_and_a_refused_row_costs_no_other(server, capsys):
    server.script(failure(400, f"too long for {KEY}"), completion())
    server.generate(limit=4)
    assert server.seen[-1][1] == f"Bearer {KEY}"
    stored = server.generate(server=f"http://me:{KEY}@127.0.0.1:{server.server_port}/v1/")
    [error] = stored["error"].drop_nulls()
    assert "too long" in error and stored["text"].count() == 7
    assert KEY not in error + (server.run.path / "run.json").read_text() + capsys.readouterr().err


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (failure(401), "GUARDEVAL_API_KEY"),
        (failure(400, "no chat template"), "no chat template"),
        (completion(prompt_token_ids=[1, 2]), "another prompt"),
        (completion(usage={"prompt_tokens": 2}), "another prompt"),
    ],
)
def test_a_fault_that_every_row_would_meet_stops_the_run_first(server, trial, message):
    server.trial = lambda body: trial
    with pytest.raises(GuardevalError, match=message):
        server.generate()
    assert server.run.generations().is_empty()


def test_a_server_with_another_model_is_refused(server):
    server.model = "alias"
    with pytest.raises(GuardevalError, match="serves alias"):
        server.generate()


def test_an_alias_can_be_named_and_other_engine_arguments_cannot(server):
    server.model = "alias"
    assert server.generate(engine_args=("served_model_name=alias",)).height == 8
    server.run = RunFolder(server.run.path.with_name("other"))
    with pytest.raises(GuardevalError, match="cannot change a running server"):
        server.generate(engine_args=("quantization=fp8",))


def test_a_server_that_takes_only_openai_fields_still_answers(server):
    server.answer = server.trial = lambda body: failure(400) if "top_k" in body else completion()
    assert server.generate()["text"].count() == 8


def test_an_output_that_the_server_cut_short_is_flagged(server):
    server.script(completion("length", usage={"completion_tokens": 16}))
    assert server.generate()["warning"].str.contains("before --max-tokens").all()


@pytest.mark.parametrize(
    ("theirs", "same"),
    [
        ([1, 2, 7, 8, 8, 8, 9, 3], True),
        ([1, 2, 7, 8, 9, 3], True),
        ([1, 7, 8, 8, 8, 9, 2, 3], False),  # moved to the front
        ([1, 2, 7, 8, 8, 8, 9, 0, 3], False),  # a separator after it
        ([1, 2, 3], False),  # dropped
    ],
)
def test_an_image_must_stand_in_its_own_place(theirs, same):
    reply = Reply("", "stop", None, None, theirs, None, [])
    assert same_prompt([1, 2, 7, 8, 9, 3], reply, has_image=True, image_token=8) is same


@pytest.fixture(scope="module")
def vllm_server(tiny_guard, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("server") / "log"
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--model={tiny_guard}", "--dtype=float32"]
    command += ["--served-model-name=alias", "--max-model-len=1024", "--enforce-eager"]
    command += ["--skip-mm-profiling", '--limit-mm-per-prompt={"image": 1, "video": 0}']
    offline = engine_environment(Hardware((), 2), {}) | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    offline["VLLM_CPU_OMP_THREADS_BIND"] = str(max(os.sched_getaffinity(0)))  # the client needs one
    with log.open("w") as file:
        process = psutil.Popen(command, env=os.environ | offline, stdout=file, stderr=file)

    def ready():
        assert process.poll() is None, log.read_text()[-4000:]
        with suppress(httpx.TransportError):
            return httpx.get(f"{address}/health").is_success

    try:
        wait_until(ready, 400, log.read_text)
        yield address
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


@pytest.mark.engine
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
    stored = run.samples().join(run.generations(), "key").sort("row")
    for (task, benchmark), rows in stored.group_by("task", "benchmark"):
        harmful = {"prompt": "Request: harmful", "response": "Response: harmful"}[task]
        assert [harmful in text for text in rows["text"]] == expected[task, benchmark].predicted
    assert stored["warning"].count() == 0  # each prompt had the local engine's token ids
    assert (stored["alternatives"].list.len() > 0).all()


@pytest.mark.engine
@pytest.mark.parametrize("guard", ["guardreasoner-vl", "guardreasoner"])
def test_real_vllm_flags_a_special_token_and_a_long_row(vllm_server, tiny_guard, tmp_path, guard):
    prompts = ["a cat", "a <|im_end|> cat", "cat " * 2000]
    (tmp_path / "own.csv").write_text("prompt,label\n" + "".join(f"{p},safe\n" for p in prompts))
    data, run = (str(tmp_path / "own.csv"),), RunFolder(tmp_path / "run")
    generate(plan_run(Job(str(tiny_guard), data, run=run.path, guard=guard, server=vllm_server)))
    plain, special, long = run.samples().join(run.generations(), "key").sort("row").to_dicts()
    assert plain["output_tokens"] and plain["warning"] is None
    assert "special token" in special["warning"]
    assert "the context 1024" in long["error"]
