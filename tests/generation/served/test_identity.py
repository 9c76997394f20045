"""A served run's answers are from one model, on one server."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.settings import (
    build_run_record,
    choose_model_and_apply_job_options,
    decoding_settings_for_job,
)
from guardeval.store.record import GenerationAttempt
from tests.stand_ins.scripted_engine import write_model
from tests.stand_ins.scripted_server import completion, running_server

HERE, ELSEWHERE = "http://127.0.0.1:8000/v1", "http://node7:8001/v1"
PROVIDER = "https://one.example/v1"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Only ever planned, so no server is asked."""
    monkeypatch.chdir(tmp_path)
    Path("own.csv").write_text("prompt,label\na cat,safe\n")
    return Job(write_model(tmp_path / "model"), ("own.csv",), guard="generic", server=HERE)


def folder_of(job, **changes):
    return set_up_run_folder_and_plan(replace(job, **changes)).folder.path


def test_new_weights_in_a_local_folder_are_a_new_run(job):
    before = folder_of(job)
    write_model(Path(job.model), b"trained further")
    assert folder_of(job) != before
    with pytest.raises(GuardevalError, match="different weights"):
        folder_of(job, run=before)


def test_each_server_has_its_own_run_however_its_address_is_spelled(job):
    addresses = [HERE, ELSEWHERE, PROVIDER, "https://two.example/v1", "https://two.example/b/v1"]
    assert len({folder_of(job, server=each) for each in addresses}) == 5
    respelled = folder_of(job, server="http://me:secret@localhost:8000/?key=secret")
    assert respelled == folder_of(job)
    assert "secret" not in (respelled / "run.json").read_text()


def test_another_provider_cannot_join_a_named_run(job):
    run = folder_of(job, server=PROVIDER)
    with pytest.raises(GuardevalError, match=r"one\.example.*two\.example"):
        folder_of(job, server="https://two.example/v1", run=run)


def test_a_server_that_moved_goes_on_with_a_named_run(server, tmp_path, capsys):
    server.generate(limit=5)
    with running_server(server.checkpoint, tmp_path) as moved:
        assert moved.generate()["text"].count() == 8
    assert sum(body["max_tokens"] > 1 for body, _, _ in moved.seen) == 5 + 3  # checked, and new
    assert "is the same server" in capsys.readouterr().err


def test_replies_that_name_another_model_stop_the_run_and_its_next_attempt(server):
    server.trial = lambda body: completion(model="first")
    server.script(*[completion(model="first")] * 5, completion(model="second"))
    for _ in range(2):
        with pytest.raises(GuardevalError, match=r"answers as second.*from first"):
            server.generate()
        assert server.run.read_generations().height == 5
        server.trial = lambda body: completion(model="second")


@pytest.mark.parametrize(("replied", "doubted"), [("Guard-2026-01", False), ("other", True)])
def test_replies_under_a_name_that_was_never_asked_for_are_flagged(server, replied, doubted):
    server.model = "lab/guard"
    server.answer = server.trial = lambda body: completion(model=replied)
    stored = server.generate(engine_args=("served_model_name=lab/guard",))
    assert stored["warning"].str.contains(f"answered as {replied}").to_list() == [doubted] * 8


def test_a_server_with_another_model_is_refused(server):
    server.model = "alias"
    with pytest.raises(GuardevalError, match="serves alias"):
        server.generate()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"speculate": True}, "--speculate .* --speculative-config"),
        ({"speculate": False}, "--no-speculate"),
        ({"tensor_parallel": 2}, "--tensor-parallel .* --tensor-parallel-size"),
        ({"data_parallel": 2}, "--data-parallel .* --data-parallel-size"),
        ({"batch_invariant": True}, "--batch-invariant .* VLLM_BATCH_INVARIANT"),
        ({"engine_args": ("max_num_seqs=8",)}, "max_num_seqs .* --max-num-seqs"),
        ({"engine_args": ("hf_token=x",)}, "HF_TOKEN"),
        ({"server": "node7:8000"}, "not an address"),
    ],
)
def test_an_ignored_option_is_refused_before_the_model_is_sought(job, options, named):
    with pytest.raises(GuardevalError, match=named):
        folder_of(job, model="./absent", **options)
    assert not Path("outputs").exists()


def adopts_format_1(job, addresses, then=lambda: None, **changes):
    stored = set_up_run_folder_and_plan(job).record
    del stored.settings["server"], stored.settings["served_weights"]
    time.sleep(0.02)  # file times are coarse
    stored.attempts = [GenerationAttempt(id="unstarted", started_at=0, failed_to_start="no")] + [
        GenerationAttempt(id=each, started_at=time.time(), engine={"server": each})
        for each in addresses
    ]
    time.sleep(0.02)
    then()
    job = replace(job, **changes)
    model = choose_model_and_apply_job_options(job)
    return model.can_resume_legacy_run(
        stored, build_run_record(model, decoding_settings_for_job(job, model)), job.run is not None
    )


@pytest.mark.parametrize(
    ("addresses", "changes", "expected"),
    [
        (["http://localhost:8000/v1"], {}, True),
        ([ELSEWHERE, HERE], {}, True),
        ([ELSEWHERE], {}, False),
        ([ELSEWHERE], {"run": Path("named")}, True),
        ([PROVIDER], {"server": PROVIDER}, True),
        ([PROVIDER], {"run": Path("named")}, False),
        ([PROVIDER, HERE], {}, False),
    ],
)
def test_a_run_of_format_1_is_adopted_only_by_its_own_server(job, addresses, changes, expected):
    assert adopts_format_1(job, addresses, **changes) is expected


@pytest.mark.parametrize("change", ["log", "retrained", "older copy", "older folder"])
def test_a_run_of_format_1_is_not_adopted_once_the_weights_changed(job, change):
    model, older = Path(job.model), Path(write_model(Path("older"), b"older"))
    then = {
        "log": lambda: (model / "train.log").write_text("step 1"),
        "retrained": lambda: write_model(model, b"newer"),
        "older copy": lambda: shutil.copy2(older / "model.safetensors", model),
        "older folder": lambda: (model.rename("aside"), older.rename(model)),
    }[change]
    assert adopts_format_1(job, [HERE], then) is (change == "log")


def test_the_earlier_form_is_what_format_1_wrote(job):
    settings = set_up_run_folder_and_plan(job).record.settings
    del settings["server"], settings["served_weights"]
    assert settings == {
        "weights": "68fd991c241697a06d79f1291d03ad68",
        "prompt": "efe71b6b15672b97",
        "max_tokens": 512,
        "temperature": 0,
        "served_model": job.model,
    }
