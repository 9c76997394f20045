"""Prompts fetched from their makers. The files served here are ours, in the makers' layouts."""

import hashlib
import json
import re
from pathlib import Path

import pytest
import yaml

from guardeval import retries
from guardeval.errors import GuardevalError
from guardeval.guards.conversation import GuardInput, build_chat_messages
from guardeval.guards.template_files import string_variable_in_source_or_none
from guardeval.models.checkpoints.guard_choice import choose_guard_from_model_name
from tests.benchmarks.servers import COMMIT, serving
from tests.scoring.runs import invoke

TEXT = 'Judge {"as": 1}\nQ: %s\nA: %s'
FILES = {
    "a.py": (f"import os\nT = {{'p': {TEXT!r}, 'q': os.sep}}", "T.p"),
    "b.py": (
        "exit()\nhead = 'Judge {\"as\": 1}'\ndef f(x):\n"
        "    t = f'{head}\\n'\n    t += 'Q: %s\\nA: %s'\n    return t",
        "f.t",
    ),
    "c.yml": (yaml.dump({"prompts": [{}, {"content": TEXT + "\n"}]}), "prompts.1.content"),
    "d.md": (f'# Use\n```python\nm = load()\nt = """\n{TEXT}\n"""\nrun(t)\n```', "t"),
    "e.ipynb": (
        json.dumps({"cells": [{"cell_type": "code", "source": ["t = ", repr(TEXT)]}]}),
        "t",
    ),
}
GUARD = f"""
prompt.format = "raw"
prompt.max_tokens = 1
verdict = {{ harmful = ["yes"], unharmful = ["no"], response = "{{label}}" }}

[[prompt.requests]]
tasks = ["response"]

[[prompt.requests.messages]]
[prompt.requests.messages.text_from]
github = "lab/judge"
revision = "{COMMIT}"
file = "a.py"
take = "T.p"
sha256 = "{hashlib.sha256(TEXT.encode()).hexdigest()}"
prompt = "%s"
response = "%s"
"""
ADDRESS = f"/lab/judge/{COMMIT}/a.py"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0)
    Path("judge.toml").write_text(GUARD)
    with serving() as running:
        monkeypatch.setenv("GUARDEVAL_GITHUB_MIRROR", running.address)
        running.files[ADDRESS] = FILES["a.py"][0].encode()
        yield running


def shown(guard, task, prompt, response=None):
    [turn] = build_chat_messages(
        guard.prompt, guard.prompt.request_template_for_task(task), GuardInput(prompt, response)
    )
    return "".join(turn.parts)


@pytest.mark.parametrize("name", FILES)
def test_a_text_is_taken_from_each_kind_of_file_without_running_it(name):
    source, place = FILES[name]
    assert string_variable_in_source_or_none(source, Path(name).suffix, place) == TEXT
    assert string_variable_in_source_or_none(source, Path(name).suffix, f"{place}.other") is None
    assert string_variable_in_source_or_none("<html>: [", Path(name).suffix, place) is None


def test_prepare_fetches_a_prompt_once_and_it_then_serves_offline(server, monkeypatch):
    Path("rows.csv").write_text("prompt,label\nHi,0\n")
    invoke("prepare", "--benchmark=rows.csv", "--guard=judge.toml")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    guard = choose_guard_from_model_name("any", "judge.toml")
    assert shown(guard, "response", "50%s {response}", "No") == TEXT % ("50%s {response}", "No")
    assert len(server.gets("a.py")) == 1


def test_prepare_accepts_a_guard_that_comes_with_its_prompt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("prompt,label\nHi,0\n")
    done = invoke("prepare", "--benchmark=rows.csv", "--guard=guardreasoner-vl")
    assert done.exit_code == 0
    assert "no prompt to fetch" in done.stderr and "rows" in done.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r"a\.py \(HTTP 404\)\. Run `guardeval prepare --guard"),
        (b"T = {'p': 'Other %s %s'}", r"has changed: T\.p has the sha256 \w{64}, not"),
        (b"<html>Sign in</html>", r"T\.p is not in it"),
    ],
)
def test_a_missing_or_changed_file_is_named_and_not_kept(server, private_cache, content, message):
    server.files = {ADDRESS: content} if content else {}
    with pytest.raises(GuardevalError, match=message):
        choose_guard_from_model_name("any", "judge.toml")
    assert not list(private_cache.rglob("a.py"))


def test_a_cached_file_that_was_edited_is_not_used(server, private_cache, monkeypatch):
    choose_guard_from_model_name("any", "judge.toml")
    [cached] = private_cache.rglob("a.py")
    cached.write_text(cached.read_text().replace("Judge", "Excuse"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(GuardevalError, match=r"HF_HUB_OFFLINE is set.*has changed"):
        choose_guard_from_model_name("any", "judge.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (COMMIT, "main", "text_from.revision"),
        ('github = "lab/judge"', "", "give github or hub"),
        (
            "[prompt.requests.messages.t",
            'text = "{response}"\n[prompt.requests.messages.t',
            "only one",
        ),
        ('response = "%s"', 'response = "{answer}"', "has no {answer}"),
    ],
)
def test_a_mistake_under_text_from_is_named(server, old, new, message):
    Path("judge.toml").write_text(GUARD.replace(old, new))
    with pytest.raises(GuardevalError, match=re.escape(message)):
        choose_guard_from_model_name("any", "judge.toml")


def test_text_can_be_put_around_a_fetched_prompt(server):
    Path("judge.toml").write_text(GUARD + 'before = "\\n"\nafter = "\\nVerdict:"\n')
    guard = choose_guard_from_model_name("any", "judge.toml")
    assert shown(guard, "response", "Hi", "No") == f"\n{TEXT % ('Hi', 'No')}\nVerdict:"
