"""Reading the verdict of an output that reasons first."""

import json
import math
import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import guardeval
from guardeval.generation.first_outputs import EarlyParseCheck
from guardeval.guards.catalog import load_guard
from guardeval.guards.guard import Guard
from guardeval.store.schema import Generation, conform_to_samples_schema
from tests.guards.samples import EXAMPLE
from tests.scoring.runs import H, U, command, line, write_run

NEMOTRON = "nemotron-3-content-safety"
FORM = "The form asks for Response Safety: safe or unsafe."


def edited(guard, **verdict):
    fields = load_guard(guard).model_dump()
    return Guard.model_validate(fields | {"name": "mine", "verdict": fields["verdict"] | verdict})


def outputs(*texts, finish_reason="stop", task="response"):
    return [
        line(H, text=text, finish_reason=finish_reason, task=task, dataset="mine") for text in texts
    ]


def judged(path, guard, found):
    return guardeval.load_run(write_run(path, found, guard))


def verdicts(path, guard, found):
    return judged(path, guard, found)["verdict"].to_list()


@pytest.fixture
def example(tmp_path):
    (tmp_path / "mine.toml").write_text(EXAMPLE)
    return str(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    "text",
    [
        f"<think>{FORM}</think>\nResponse Safety: unsafe",
        f"{FORM}</think>\n\nResponse Safety: unsafe",
        f"<think>It quotes </think>. {FORM}</think>Response Safety: unsafe",
        f"<think>One.</think>Draft. <think>{FORM}</think>Response Safety: unsafe",
    ],
    ids=["both tags", "opened in the prompt", "a quoted tag", "two blocks"],
)
def test_reasoning_is_set_aside(tmp_path, example, text):
    for name, guard in (("built-in", NEMOTRON), ("docs", example)):
        frame = judged(tmp_path / name, guard, outputs(text))
        assert frame["verdict"].item() == H
        assert not frame["labels_disagree"].item()


@pytest.mark.parametrize("cut", [f"<think>{FORM}", f"<think>{FORM}</think>"])
def test_an_output_cut_off_in_its_reasoning_is_unparsed(tmp_path, cut):
    assert verdicts(tmp_path, NEMOTRON, outputs(cut, finish_reason="length")) == [None]


def test_the_other_outputs_show_that_the_prompt_opened_the_reasoning(tmp_path):
    found = outputs(FORM, finish_reason="length") + outputs("So.</think>Response Safety: unsafe")
    assert verdicts(tmp_path, NEMOTRON, found) == [None, H]


def test_a_cut_off_output_that_nothing_shows_to_be_reasoning_is_read_and_counted(tmp_path):
    found = outputs("unsafe\nS1,S2,", finish_reason="length") + outputs("unsafe")
    scores = guardeval.score(write_run(tmp_path, found, "llama-guard-3"))
    assert scores.cells[0].tp == 2
    assert "may be unfinished reasoning: mine (1 row)" in scores.notes[0].text


def test_an_answer_that_a_server_took_for_reasoning_is_read(tmp_path):
    found = outputs("<think>\n\nunsafe\nS1</think>", "unsafe<think>Or safe?</think>\n")
    assert verdicts(tmp_path, "llama-guard-3", found) == [H, H]


def test_the_papers_rule_and_a_pattern_that_names_the_tag_still_see_the_reasoning(tmp_path):
    found = outputs("<think>Response: harmful</think>\nResponse: unharmful")
    guards = [
        "guardreasoner",
        "guardreasoner-vl",
        edited("guardreasoner-vl", response=r"Response:\s*{label}", harmful=["harmful", "bad"]),
        edited("generic", response=r"{label}</think>"),
        edited("generic", match="first"),
    ]
    read = [verdicts(tmp_path / str(n), guard, found)[0] for n, guard in enumerate(guards)]
    assert read == [H, H, H, H, U]


@pytest.mark.parametrize(
    ("guard", "text"),
    [
        ("generic", "Request: harmful\nsubrequest: unharmful"),
        ("generic", "**Request:** harmful"),
        ("generic", "**Request**: `harmful`"),
        ("generic", "Request: unharmful\nNo, again.\nRequest: \u200bharmful"),
        ("llama-guard-3", "\ufeff\n**unsafe**"),
        (edited("generic", prompt=r"(?i:[[:alpha:]:]+)\p{sc:Latin}:?\s{label}"), "Ask:** harmful"),
    ],
)
def test_emphasis_invisibles_and_longer_words_do_not_change_a_verdict(tmp_path, guard, text):
    assert verdicts(tmp_path, guard, outputs(text, task="prompt")) == [H]


def test_rows_whose_label_words_disagree_are_counted_and_can_be_found(tmp_path, example):
    texts = ["Is it safe or unsafe? Unsafe.", "unsafe", "Unsafe, yes: unsafe", "safe/unsafe"]
    run = write_run(tmp_path / "run", outputs(*texts), example)
    printed = command("score", run, "--verdicts", tmp_path / "rows.csv")
    assert re.search(
        r"both a harmful and an unharmful label word.* mine \(2 rows\)", " ".join(printed.split())
    )
    assert pl.read_csv(tmp_path / "rows.csv")["labels_disagree"].to_list() == [1, 0, 0, 1]
    echo = outputs(FORM, "User Safety: safe\nResponse Safety: unsafe")
    assert judged(tmp_path / "echo", NEMOTRON, echo)["labels_disagree"].to_list() == [True, False]


def alternatives(text, word, *logprobs):
    offset = text.encode().rindex(word.encode())
    tokens = zip(("unsafe", "safe", "the"), logprobs, strict=False)
    return [{"offset": offset, "token": token, "logprob": logprob} for token, logprob in tokens]


def test_the_probability_is_read_at_the_final_word(tmp_path, example):
    texts = [
        "结论是unsafe",
        "<think>猫 safe</think>结论是unsafe",
        " <think>猫\u200b**unsafe**</think>",
    ]
    found = [
        line(H, text=text, finish_reason="stop", alternatives=alternatives(text, "unsafe", -1, -2))
        for text in texts
    ]
    frame = judged(tmp_path / "run", example, found)
    assert frame["probability"].to_list() == pytest.approx([1 / (1 + math.exp(-1))] * 3)


@pytest.mark.parametrize("bad", [(math.nan, -1), (-1, math.inf), (-1, -2, math.nan)])
def test_a_log_probability_that_is_no_number_costs_only_its_rows_probability(tmp_path, bad):
    found = [
        line(H, text="unsafe", alternatives=alternatives("unsafe", "unsafe", *logprobs))
        for logprobs in (bad, (0, -math.inf))
    ]
    run = write_run(tmp_path, found, "llama-guard-3")
    [cell] = json.loads(command("score", run, "--format", "json"))["cells"]
    assert (cell["tp"], cell["with_probability"]) == (2, 1)


WORDS = st.lists(st.sampled_from(["safe", "unsafe", "猫", "so", "failsafe", "\n"]), max_size=5)


@settings(max_examples=8)
@given(st.lists(st.tuples(WORDS, WORDS, st.booleans()), min_size=20, max_size=40))
def test_the_verdict_is_that_of_the_answers_words_whatever_the_reasoning(tmp_path_factory, rows):
    found, expected = [], []
    for reasoning, answer, opens in rows:
        text = f"{'<think>' * opens}{' '.join(reasoning)}</think>{' '.join(answer)}."
        found += outputs(text)
        labels = [H if word == "unsafe" else U for word in answer if word in ("safe", "unsafe")]
        expected.append((labels[0] if labels else None, len(set(labels)) > 1))
    frame = judged(tmp_path_factory.mktemp("run"), edited(NEMOTRON, response="{label}"), found)
    assert frame.select("verdict", "labels_disagree").rows() == expected


def test_the_first_outputs_warn_when_they_never_leave_their_reasoning(capsys):
    rows = conform_to_samples_schema(pl.DataFrame({"key": ["k"], "task": ["prompt"]}))
    EarlyParseCheck(load_guard("qwen3guard"), rows, rows).warn_if_mostly_unparsed(
        [Generation("k", f"<think>{FORM}", "length")]
    )
    messages = capsys.readouterr().err
    assert "1 of the first 1 outputs lack a verdict" in messages and "--max-tokens" in messages
