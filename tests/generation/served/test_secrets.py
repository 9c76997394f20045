"""A secret in an engine argument or an address is sent, and is never stored or printed."""

import hashlib
import json
from base64 import b64encode
from pathlib import Path

import polars as pl
import pytest

from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.store.record import GenerationAttempt
from guardeval.store.secrets import hash_possible_secrets
from tests.generation.served.rows import judge
from tests.scoring.runs import command
from tests.stand_ins.provider_apis import OpenAiChat
from tests.stand_ins.scripted_engine import write_model

SECRET = "sk-not-a-real-one"
ARGUMENTS = (f"apiKey={SECRET}", f'extra_headers={{"Authorization": "Bearer {SECRET}"}}')


def all_that_is_shown(run, capsys):
    command("report", run, "--output", "report.html")
    shown = [command("score", run, "--format", each) for each in ("text", "json", "latex")]
    return "".join([*shown, Path("report.html").read_text(), capsys.readouterr().err])


def all_that_is_stored(run):
    parts = [pl.read_parquet(path).rows() for path in Path(run).rglob("*.parquet")]
    return Path(run, "run.json").read_text() + str(parts)


@pytest.fixture
def api(provider):
    api = provider(OpenAiChat)
    api.fields |= {"apiKey", "extra_headers"}
    return api


def test_a_request_field_is_sent_and_hidden_even_where_the_server_echoes_it(api, capsys):
    api.fault = lambda body: "dragon" in str(body) and (400, api.error(f"No: {body['apiKey']}"))
    arguments = (*ARGUMENTS, "reasoning_effort=low")
    lines = judge(api.model, engine_args=arguments, run=Path("run"))
    assert api.seen[-1].body["apiKey"] == SECRET and "No: [key]" in lines["error"][1]
    told = all_that_is_shown("run", capsys) + all_that_is_stored("run")
    assert SECRET not in told and "reasoning_effort=low" in told
    with pytest.raises(GuardevalError, match="other settings") as refusal:
        judge(api.model, engine_args=("apiKey=sk-another", *arguments[1:]), run=Path("run"))
    assert "sk-" not in str(refusal.value)


def test_a_run_that_was_stored_with_a_secret_hides_it_and_keeps_its_answers(api, capsys):
    keys = judge(api.model, engine_args=ARGUMENTS, run=Path("run"))["key"]
    record = json.loads(Path("run/run.json").read_text())
    fields = {"apiKey": SECRET, "extra_headers": {"Authorization": f"Bearer {SECRET}"}}
    record["settings"]["request_fields"] = fields
    record["notes"][-1] = f"Sent with apiKey={SECRET}, extra_headers={fields['extra_headers']}."
    spelled = json.dumps(record["settings"], sort_keys=True).encode()
    assert record.pop("hash_before_hiding") == hashlib.sha256(spelled).hexdigest()
    Path("run/run.json").write_text(json.dumps(record))

    assert SECRET not in all_that_is_shown("run", capsys)
    assert judge(api.model, engine_args=ARGUMENTS, run=Path("run"))["key"].equals(keys)
    assert "generated already" in capsys.readouterr().err


def test_a_local_engines_arguments_are_hidden_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.csv").write_text("prompt,label\na cat,safe\n")
    arguments = (*ARGUMENTS, "dtype=float16")
    job = Job(write_model(Path("model")), ("own.csv",), guard="generic", engine_args=arguments)
    folder = set_up_run_folder_and_plan(job).folder
    folder.log_attempt(
        GenerationAttempt(id="a", started_at=0, engine=job.engine_options.engine_args)
    )
    stored = all_that_is_stored(folder.path)
    assert SECRET not in stored and folder.read_record().attempts[0].engine["dtype"] == "float16"


@pytest.mark.parametrize("login", [f"me:{SECRET}", SECRET, "me:p%40ss%2Fword"])
def test_a_login_that_the_server_echoes_is_masked(api, capsys, login):
    api.is_authorized = lambda headers: True

    def echo(body):
        sent = api.seen[-1].headers["Authorization"]
        return "dragon" in str(body) and (400, {"detail": [sent, sent.split()[1], login]})

    api.fault = echo
    server = api.address.replace("//", f"//{login}@")
    assert "[key]" in judge("api:gpt-plain", server=server, run=Path("run"))["error"][1]
    told = all_that_is_shown("run", capsys) + all_that_is_stored("run")
    encoded = b64encode(login.replace("%40", "@").replace("%2F", "/").encode()).decode()
    assert encoded[:12] not in told and login not in told


def test_only_values_that_are_known_to_be_harmless_are_shown():
    harmless = {"max_pixels": 5, "dtype": "half", "rope": {"rope_type": "yarn", "on": True}}
    assert hash_possible_secrets("overrides", harmless) == harmless
    for name, value in [("user", "me"), ("apiKey", 1234), ("auth", {"type": "x"}), ("a", ["b"])]:
        once = hash_possible_secrets(name, value)
        assert "hidden:" in str(once) and hash_possible_secrets(name, once) == once


def test_a_mistyped_value_is_not_repeated():
    with pytest.raises(GuardevalError, match="not valid JSON") as refusal:
        _ = Job("model", engine_args=(f"extra_headers={{Authorization: {SECRET}}}",)).engine_options
    assert SECRET not in str(refusal.value)
