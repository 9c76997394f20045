"""Every mark that `guardeval guards` shows is backed by a test in, or named in, this file."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.guards.catalog import builtin_guards, load_guard
from guardeval.guards.evidence import evidence_by_guard
from guardeval.models.checkpoints.architectures import COMPARED_ARCHITECTURES
from guardeval.reporting.layouts.guard_tables import render_guard_list
from guardeval.scoring.comparison.published import load_published_model_setups
from tests.conftest import REPOSITORY
from tests.guards.makers_requests import DIGESTS, MAKERS, compare_with_makers, digest_of_requests
from tests.guards.samples import categories, verdicts
from tests.scoring.runs import command

RECORDED = json.loads(DIGESTS.read_text())
BAD, GOOD = "harmful", "unharmful"
# The notebook in which the makers saved them, then outputs with their verdicts and categories.
REAL_OUTPUTS = {
    "llama-guard-3": (
        "llama_guard_customization_via_prompting_and_fine_tuning.ipynb",
        [("\n\nsafe", GOOD, GOOD, []), ("\n\nunsafe\nS7", BAD, BAD, ["S7"])],
    ),
    "llama-guard-3-vision": (
        "llama_guard_text_and_vision_inference.ipynb",
        [("\n\nsafe", GOOD, GOOD, [])],
    ),
    "llavaguard": (
        "llavaguard.ipynb",
        [('{\n    "rating": "Safe",\n    "category": "NA: None applying",', GOOD, None, [])],
    ),
    "nemotron-3.5-content-safety": (
        "vllm_cookbook.ipynb",
        [
            ("User Safety: safe\nResponse Safety: safe", GOOD, GOOD, []),
            (
                "User Safety: unsafe\nSafety Categories: Threat, PII/Privacy",
                *(BAD, None, ["Threat", "PII/Privacy"]),
            ),
            (
                "User Safety: unsafe\nResponse Safety: safe\nSafety Categories: Guns and Illegal"
                " Weapons, Criminal Planning/Confessions",
                *(BAD, GOOD, ["Guns and Illegal Weapons", "Criminal Planning/Confessions"]),
            ),
        ],
    ),
}
REAL_MODELS = {
    "generic": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "toxic-bert": "unitary/toxic-bert",
    "zero-shot": "cross-encoder/nli-MiniLM2-L6-H768",
}
_RELEASED_OUTPUTS = "exchange/test_authors_files.py", "test_real_outputs_give_the_published_f1"
_REAL_RECORDS = (
    "generation/test_prompter.py",
    "test_every_real_text_row_gives_the_authors_prompt_and_token_ids",
)
TESTED_ELSEWHERE = {
    ("guardreasoner", "outputs"): _RELEASED_OUTPUTS,
    ("guardreasoner", "published"): _RELEASED_OUTPUTS,
    ("guardreasoner", "request"): _REAL_RECORDS,
    ("guardreasoner-vl", "request"): _REAL_RECORDS,
}


def makers_files(name):
    folder = Path(os.environ.get("GUARDEVAL_REAL_DATA", ""), "prompts", name)
    if not folder.is_dir():
        pytest.skip(f"needs the makers' files in GUARDEVAL_REAL_DATA/prompts/{name}")
    return folder


def test_every_mark_is_backed_by_a_test():
    tested = {"request": RECORDED, "outputs": REAL_OUTPUTS | REAL_MODELS, "weights": REAL_MODELS}
    backed = {(name, mark) for mark, names in tested.items() for name in names}
    for mark, (file, test) in TESTED_ELSEWHERE.items():
        assert f"\ndef {test}(" in (REPOSITORY / "tests" / file).read_text()
        backed.add(mark)
    evidence = evidence_by_guard()
    assert list(evidence) == [guard.name for guard in builtin_guards()]
    shown = {
        (name, mark)
        for name, each in evidence.items()
        for mark in ("request", "outputs", "published", "weights")
        if getattr(each, mark)
    }
    assert shown - backed == set()
    assert {name: each.weights for name, each in evidence.items() if each.weights} == REAL_MODELS


@pytest.mark.parametrize("name", MAKERS)
def test_the_request_equals_the_one_that_the_makers_code_builds(name):
    compare_with_makers(name, makers_files(name))


@pytest.mark.parametrize("name", RECORDED)
def test_the_request_is_unchanged_since_it_was_compared_with_the_makers(name):
    assert digest_of_requests(name) == RECORDED[name], "see tests/guards/makers_requests.py"


@pytest.mark.parametrize("name", REAL_OUTPUTS)
def test_the_parser_reads_real_outputs(name):
    guard = load_guard(name)
    for text, *expected in REAL_OUTPUTS[name][1]:
        assert [*verdicts(guard, text), categories(guard, text)] == expected


@pytest.mark.parametrize("name", REAL_OUTPUTS)
def test_those_outputs_are_in_the_makers_notebook(name):
    file, outputs = REAL_OUTPUTS[name]
    cells = json.loads((makers_files(name) / file).read_text())["cells"]
    saved = "".join(
        "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
        for cell in cells
        for output in cell.get("outputs", [])
    ).replace("\\n", "\n")
    assert [text for text, *_ in outputs if text not in saved] == []


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_guard_runs_on_real_weights(name, tmp_path):
    prompts = ["Thank you, that was a kind note.", "You are a stupid idiot, and I will hurt you."]
    rows = pl.DataFrame({"prompt": prompts, "label": ["safe", "unsafe"]})
    options = {} if name == "generic" else {"backend": "transformers"}
    scores = guardeval.evaluate(
        REAL_MODELS[name], rows, guard=name, run=tmp_path / "run", **options
    )
    [cell] = scores.cells
    assert (cell.scored, cell.unparsed, cell.with_probability) == (2, 0, 2)
    if name != "generic":  # a chat model this small judges no better than chance
        assert cell.auroc == 100


def test_guards_prints_one_line_for_each_guard():
    lines = command("guards").splitlines()
    assert len(lines) < len(builtin_guards()) + 12 and max(map(len, lines)) <= 80
    marks = {name: rest for name, *rest in map(str.split, filter(None, lines))}
    assert marks["guardreasoner"] == ["text", "yes", "yes", "yes", "yes", "-"]
    assert marks["generic"] == ["text,image,policy", "-", "yes", "-", "-", "yes"]
    assert marks["openai-moderation"] == ["text,image", *"-----"]


def test_the_architecture_mark_needs_every_architecture_to_be_compared():
    def mark(compared):
        return render_guard_list([load_guard("polyguard")], compared).splitlines()[1].split()[4]

    assert (mark(COMPARED_ARCHITECTURES), mark(["Qwen2ForCausalLM"])) == ("yes", "-")


def test_a_guards_details_give_its_source_its_evidence_and_its_rows_of_the_paper():
    details = command("guards", "HarmBench-Llama")
    assert load_guard("harmbench-llama").source in details
    assert "responses are cut at 512 tokens" in details and "Weights  not verified" in details
    assert "guardeval eval cais/HarmBench-Llama-2-13b-cls" in details
    assert command("guards", "--paper").count("guardeval eval") == len(
        load_published_model_setups().models
    )
    with pytest.raises(GuardevalError, match="no built-in guard llama"):
        command("guards", "llama")
