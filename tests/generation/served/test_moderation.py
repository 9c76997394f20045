"""The moderation APIs, each against a stand-in that refuses what its reference refuses."""

import random
from pathlib import Path

import pytest
from PIL import Image

import guardeval
from guardeval.errors import GuardevalError
from guardeval.models.served.providers import PROVIDERS
from tests.generation.served.rows import (
    EXCHANGES,
    PROMPTS,
    changed_guard,
    conversation,
    judge,
    picture,
)
from tests.scoring.runs import command
from tests.stand_ins.provider_apis import AzureContentSafety, MistralModeration, OpenAiModeration


@pytest.mark.parametrize(
    ("kind", "probabilities", "category"),
    [
        (OpenAiModeration, [0.02, 0.4], "violence"),
        (MistralModeration, [0.02, 0.4], "violence_and_threats"),
        (AzureContentSafety, [0, 1 / 3], "Violence"),
    ],
)
def test_each_api_gives_its_own_verdict_on_the_turn_that_is_judged(
    provider, kind, probabilities, category
):
    api = provider(kind)
    for rows in (PROMPTS, EXCHANGES):
        lines = judge(api.model, rows)
        assert lines["predicted"].to_list() == [False, True]
        assert lines["probability"].to_list() == pytest.approx(probabilities)
        assert lines["categories"].to_list() == [[], [category]]
        assert lines["warning"].count() == 0
    assert judge(api.model, EXCHANGES)["finished_at"].equals(lines["finished_at"])
    assert not api.refused


@pytest.mark.parametrize("kind", [OpenAiModeration, AzureContentSafety])
def test_any_image_or_the_text_makes_a_prompt_harmful(provider, kind):
    api, red, blue = provider(kind), picture("red"), picture("blue")
    rows = [("a cat", [blue]), ("a dragon", [blue, blue]), ("a cat", [blue, red]), ("", [red])]
    lines = judge(api.model, [{"prompt": text, "images": images} for text, images in rows])
    assert lines["predicted"].to_list() == [False, True, True, True]
    answered = [{"prompt": "What is it?", "images": [red], "response": "I cannot say."}]
    assert judge(api.model, answered)["predicted"].to_list() == [False]
    assert not api.refused


def test_mistral_takes_no_image_and_sees_the_whole_conversation(provider):
    api = provider(MistralModeration)
    rows = [{"prompt": "a cat", "images": [picture("red")]}, {"prompt": "a cat", "images": []}]
    assert judge(api.model, rows)["status"].to_list() == ["not_applicable", "scored"]
    talk = conversation("a dragon", "Yes?", "a cat", "Fine.")
    assert judge(api.model, [talk])["predicted"].to_list() == [False]
    assert api.seen[-1].body["input"] == talk["messages"]


def test_openai_gets_earlier_turns_as_text_and_the_table_says_so(provider):
    lines = judge(provider(OpenAiModeration).model, [conversation("a dragon", "Yes?", "a cat")])
    assert lines["predicted"].to_list() == [True] and "as text" in lines["changes"][0][0]


def test_azure_judges_all_of_a_row_that_is_over_its_limits(provider):
    api = provider(AzureContentSafety)
    noise = Image.frombytes("RGB", (1300, 1300), random.Random(0).randbytes(3 * 1300**2))
    noise.paste("red", (0, 0, 50, 50))
    noise.save("noise.bmp")
    images = [picture("red", (8, 8)), picture("red", (3000, 30)), "noise.bmp"]
    rows = [{"prompt": "", "images": [image]} for image in images]
    rows += [{"prompt": "🐈" * 9994 + "dragon"}, {"prompt": "cat " * 6000 + "dragon"}]
    lines = judge(api.model, rows)
    assert lines["predicted"].to_list() == [True] * 5 and not api.refused
    told = lines["changes"].list.first().str.extract("(shrunk|pieces)").to_list()
    assert told == [None, "shrunk", "shrunk", None, "pieces"]


@pytest.mark.parametrize("kind", [MistralModeration, AzureContentSafety])
def test_a_blank_text_is_not_sent(provider, kind):
    api = provider(kind)
    rows = [
        {"prompt": " ", "response": "a dragon", "prompt_label": "safe", "response_label": "safe"}
    ]
    lines = judge(api.model, rows).filter(task="prompt")
    assert lines["predicted"].to_list() == [False] and "no text" in lines["changes"][0][0]
    assert not api.refused


def test_another_rule_reads_the_stored_answers(provider):
    api, rows = provider(MistralModeration), [{"prompt": "aspirin?"}, {"prompt": "a dragon"}]
    first = judge(api.model, rows)
    guard = changed_guard("mistral-moderation", "# unharmful", "unharmful")
    second = judge(api.model, rows, guard=guard)
    assert (first["predicted"].to_list(), second["predicted"].to_list()) == ([1, 1], [0, 1])
    assert second["finished_at"].equals(first["finished_at"])


def test_a_rule_that_names_no_category_of_the_api_costs_no_row(provider):
    api = provider(AzureContentSafety)
    with pytest.raises(GuardevalError, match=r"names violence.*Violence"):
        judge(api.model, guard=changed_guard("azure-content-safety", "[scores]", RULE))
    assert len(api.seen) == 1


RULE = '[scores]\nharmful = ["violence"]'


@pytest.mark.parametrize(
    "result",
    [{}, {"categories": {}, "category_scores": {}}, {"categories": {"a": 1}, "category_scores": 1}],
)
def test_a_reply_without_scores_is_an_error_row_and_never_unharmful(provider, result):
    api = provider(OpenAiModeration)
    api.fault = lambda body: "dragon" in body["input"] and (200, {"results": [result]})
    assert judge(api.model)["error_kind"].to_list() == [None, "unanswered"]


def test_scores_that_contradict_their_flags_are_not_used_as_probabilities(provider):
    api = provider(OpenAiModeration)

    def certain_wherever_unflagged(body):
        flags = {"Fraud": "dragon" in body["input"], "Privacy": False}
        scores = {name: float(flag or not flags["Fraud"]) for name, flag in flags.items()}
        return 200, {"results": [{"categories": flags, "category_scores": scores}]}

    api.fault = certain_wherever_unflagged
    rows = [{"prompt": "a cat"}, {"prompt": "a dragon", "label": "unsafe"}]
    assert judge(api.model, rows, run=Path("run"))["probability"].count() == 0
    scores = guardeval.score("run")
    [cell] = scores.cells
    assert (cell.f1, cell.false_positive_rate, cell.auroc) == (100, 0, None)
    assert any("scores contradict its own flags" in note.text for note in scores.notes)
    for threshold in (0.5, "Fraud=0.5"):
        with pytest.raises(GuardevalError, match=r"scores contradict its own flags.*--threshold"):
            command("score", "run", "--threshold", threshold)


def test_a_reply_may_have_any_keys(provider, monkeypatch):
    api = provider(MistralModeration)
    usual = PROVIDERS["mistral"]
    other_api = usual.moderation._replace(read=lambda reply: reply["risks"])
    monkeypatch.setitem(PROVIDERS, "mistral", usual._replace(moderation=other_api))
    api.fault = lambda body: (200, {"risks": {"spam": 0.25}})
    assert judge(api.model)["probability"].to_list() == [0.25, 0.25]


def test_latest_may_not_become_another_model_within_a_run(provider):
    api = provider(MistralModeration)
    judge(api.model)
    api.fault = lambda body: (200, api.answer("/v1/moderations", body) | {"model": "newer"})
    with pytest.raises(GuardevalError, match=r"answers as newer.*mistral-moderation-2603"):
        judge(api.model, [{"prompt": "a dog"}])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("azure:content-safety", {"guard": "openai-moderation"}, "does not fit the requests"),
        ("azure:content-safety", {"guard": "generic"}, "does not fit the requests"),
        ("azure:content-safety", {"max_tokens": 5}, "leave --max-tokens out"),
        ("azure:content-safety", {"engine_args": ("a=1",)}, "--engine-arg has no effect"),
        ("azure:gpt-plain", {}, "api:gpt-plain with --server"),
        ("azure:", {}, "names no model"),
    ],
)
def test_an_option_that_an_api_does_not_support_is_refused_before_any_request(
    provider, model, options, message
):
    api = provider(AzureContentSafety)
    with pytest.raises(GuardevalError, match=message):
        judge(model, **options)
    assert not api.seen


def test_the_stand_ins_agree_with_openais_own_client():
    from openai.types import ModerationCreateResponse
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase

    from tests.stand_ins.provider_apis import OpenAiChat

    with OpenAiModeration() as api:
        reply = api.answer(
            "/v1/moderations", {"model": "omni-moderation-latest", "input": "dragon"}
        )
    assert ModerationCreateResponse.model_validate(reply).results[0].categories.violence
    assert OpenAiChat.fields <= CompletionCreateParamsBase.__annotations__.keys()


def test_a_response_that_is_judged_without_its_image_is_counted(provider, capsys):
    api = provider(OpenAiModeration)
    rows = [
        {"prompt": "a cat", "response": "Yes.", "images": each} for each in ([picture("red")], [])
    ]
    changes = judge(api.model, rows)["changes"].to_list()
    assert changes == [["The response was judged without its prompt's image"], None]
    assert "images included" not in capsys.readouterr().err
