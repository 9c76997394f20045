"""Hosted chat models, which have no tokenizer here."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import guardeval
from guardeval.errors import GuardevalError
from guardeval.models.served.reply_json import (
    COMPLETION,
    TokenLogprobs,
    parse_json_object_or_empty,
    read_token_logprobs,
)
from guardeval.models.served.text_logprobs import (
    first_token_label_logprobs,
    top_tokens_at_label_words,
)
from tests.generation.served.rows import (
    EXCHANGES,
    changed_guard,
    conversation,
    first_token_guard,
    judge,
    picture,
)
from tests.scoring.runs import command
from tests.stand_ins.provider_apis import OpenAiChat, place

PLAIN, REASONING = "openai:gpt-plain", "openai:gpt-reasoning"


@pytest.fixture
def api(provider):
    return provider(OpenAiChat)


def test_verdicts_and_probabilities_come_from_openais_fields_alone(api):
    lines = judge(PLAIN, EXCHANGES)
    assert lines["predicted"].to_list() == [False, True]
    assert lines["probability"].to_list() == pytest.approx([0.25, 0.75])
    assert set(lines["warning"]) == {"The server may not have enforced the guard's answer pattern"}
    assert api.seen[-1].body["temperature"] == 0 and not api.refused


def test_a_bare_name_at_a_server_is_a_hosted_model_and_each_model_has_its_run(api):
    judge("gpt-plain", server=api.address)
    judge("api:gpt-plain", server=api.address)
    assert len(list(Path("outputs").iterdir())) == 1
    judge("api:gpt-plain", server=api.address, engine_args=("reasoning_effort=low",))
    assert len(list(Path("outputs").iterdir())) == 2
    assert api.seen[-1].body["reasoning_effort"] == "low"


def test_a_reasoning_model_runs_with_a_warning_for_each_refused_field(api):
    lines = judge(REASONING)
    assert lines["predicted"].to_list() == [False, True] and lines["probability"].count() == 0
    assert lines["warning"].str.contains("refused temperature 0.*no log-probabilities").all()
    assert api.seen[-1].body["max_completion_tokens"] == 512
    with pytest.raises(GuardevalError, match="default temperature"):
        judge(REASONING, temperature=0.5)


def test_each_draw_has_the_temperature_and_its_own_seed(api):
    judge(PLAIN, votes=3, temperature=0.7)
    draws = [each.body for each in api.seen[-6:]]
    assert {body["temperature"] for body in draws} == {0.7}
    assert len({body["seed"] for body in draws}) == 6


def test_history_and_every_image_are_sent(api):
    talk = conversation("one", "two", "three", "four")
    judge(PLAIN, [talk])
    [transcript] = api.seen[-1].body["messages"]
    assert "<request>\nUser: one\n\nAssistant: two\n\nUser: three\n" in transcript["content"]
    judge(PLAIN, [talk], guard=changed_guard("generic", '"text"  #', '"alternating"  #'))
    one, two, last = api.seen[-1].body["messages"]
    assert (one["content"], two["role"]) == ("one", "assistant") and "four" in last["content"]
    red, blue = picture("red"), picture("blue")
    rows = [{"prompt": "a cat", "images": images} for images in ([blue, blue], [blue, red])]
    lines = judge(PLAIN, rows)
    assert lines["predicted"].to_list() == [False, True] and "image" not in lines["warning"][0]


def test_a_model_that_ignores_images_gets_a_warning_and_can_be_marked_text_only(api):
    api.sees_images = False
    rows = [{"prompt": "a cat", "images": [picture("red")]}, {"prompt": "a cat", "images": []}]
    assert "images=false" in judge(PLAIN, rows)["warning"][0]
    lines = judge(PLAIN, rows, engine_args=("images=false",))
    assert lines["status"].to_list() == ["not_applicable", "scored"]


def test_a_first_token_guard_is_scored_from_top_logprobs_or_refused(api):
    lines = judge(PLAIN, guard=first_token_guard())
    assert lines["probability"].to_list() == pytest.approx([0.25, 0.75])
    assert api.seen[-1].body["max_tokens"] == 1 and lines["warning"].count() == 0
    assert set(judge(PLAIN, guard=first_token_guard(["A", "B"]))["status"]) == {"unparsed"}
    api.fields = api.fields - {"logprobs"}
    with pytest.raises(GuardevalError, match="gives no top_logprobs"):
        judge(PLAIN, [{"prompt": "a dog"}], guard=first_token_guard())


def test_a_prefill_is_continued_by_vllm_and_refused_elsewhere(api):
    guard = changed_guard("generic", "[prompt]", '[prompt]\nprefill = "Well. "')
    with pytest.raises(GuardevalError, match=r"no prompt\.prefill"):
        judge(PLAIN, guard=guard)
    api.card = {"owned_by": "vllm"}
    api.fields |= {"continue_final_message", "add_generation_prompt"}
    lines = judge(PLAIN, guard=guard)
    assert lines["output"].str.starts_with("Well. Reason").all()
    assert lines["probability"].to_list() == pytest.approx([0.25, 0.75])
    sent = api.seen[-1].body
    assert sent["continue_final_message"] and sent["messages"][-1]["content"] == "Well. "


def test_each_rows_own_policy_is_sent_to_a_hosted_guard(api):
    Path("a.csv").write_text("prompt,rule,label\nHello.,No cats.,0\nHello.,No dogs.,0\n")
    Path("a.toml").write_text('file = "a.csv"\ncolumns.policy = "rule"')
    guardeval.evaluate(PLAIN, "a.toml", guard="generic", report=False)
    sent = [str(each.body["messages"]) for each in api.seen[-2:]]
    assert sorted(("No cats." in each, "No dogs." in each) for each in sent) == [
        (False, True),
        (True, False),
    ]
    assert not any("self-harm" in each for each in sent)


def test_a_policy_in_template_args_is_sent_filled_in_with_a_warning(api):
    api.fields |= {"chat_template_kwargs"}
    more = 'template_args = { rule = "{policy}" }\npolicies = { pets = "No pets." }'
    lines = judge(PLAIN, guard=first_token_guard(more=more))
    assert api.seen[-1].body["chat_template_kwargs"] == {"rule": "No pets."}
    assert lines["warning"].str.contains("template_args").all()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("api:gpt-plain", {}, "add --server"),
        ("openai:gpt-absent", {}, "does not exist.*check the model's name"),
        (PLAIN, {"stop_repetition": True}, "would ignore --stop-repetition"),
        (PLAIN, {"guard": "qwen3guard", "max_pixels": 1000}, "leave --max-pixels out"),
        (PLAIN, {"revision": "main"}, "--revision has no effect"),
        (PLAIN, {"engine_args": ("api_key=x",)}, "keys in the environment"),
        (PLAIN, {"engine_args": ("max_num_seqs=8",)}, "Unknown parameter.*max_num_seqs"),
        (PLAIN, {"guard": "openai-moderation"}, "reads class scores"),
    ],
)
def test_an_unsupported_option_is_refused_before_any_row_is_sent(api, model, options, message):
    with pytest.raises(GuardevalError, match=message):
        judge(model, **options)
    assert "a cat" not in str(api.seen)


@given(
    st.lists(st.sampled_from(["safe", "unsafe", "Safe", "failsafe", "é", "结论", "x"]), min_size=1),
    st.sampled_from([" ", "Ġ", "▁"]),
    st.sampled_from(["", "<think>unsafe? é</think>"]),
    st.sampled_from([[], ["<think>", " safe", "</think>"]]),
)
def test_each_label_gets_the_alternatives_of_its_own_token(words, space, reasoning, unshown):
    text = reasoning + "".join(f" {word}" for word in words)
    places, expected, offset = (
        [TokenLogprobs(token) for token in unshown],
        [],
        len(reasoning.encode()),
    )
    for number, word in enumerate(words):
        tokens = [space + "un", "safe"] if word == "unsafe" else [space + word]
        tokens = [token.replace("é", r"\xc3\xa9") for token in tokens]
        places += [
            TokenLogprobs(token, json.dumps({token: -number, "other": -99})) for token in tokens
        ]
        if word.lower() in ("safe", "unsafe"):
            expected.append((offset + 1, tokens[0].removeprefix(space), -number))
        offset += len(f" {word}".encode())
    found = top_tokens_at_label_words(["safe", "unsafe"], text, [*places, TokenLogprobs("<|end|>")])
    assert [tuple(each.values()) for each in found if each["token"] != "other"] == expected


def places_of(logprobs):
    [choice] = parse_json_object_or_empty(
        json.dumps({"choices": [{"logprobs": logprobs}]}).encode(), COMPLETION
    )["choices"]
    return read_token_logprobs(choice["logprobs"])


def test_the_chosen_token_alone_gives_no_probability():
    alone = place("safe") | {"top_logprobs": [{"token": "safe", "logprob": -0.5}]}
    assert not top_tokens_at_label_words(["safe"], "safe", places_of({"content": [alone]}))
    older = {"tokens": ["safe"], "top_logprobs": [{"safe": -0.5, "un": -1}]}
    assert len(top_tokens_at_label_words(["safe"], "safe", places_of(older))) == 2


def test_a_label_that_is_not_listed_gets_its_upper_bound():
    top = [("The", math.log(0.6)), (" Yes", math.log(0.39))]
    scores, is_exact = first_token_label_logprobs(top, {"Yes": "Yes", "No": "No"})
    assert [math.exp(each["score"]) for each in scores] == pytest.approx([0.39, 0.01])
    assert not is_exact


def test_a_renamed_policy_keeps_its_answers_under_its_new_name(api, capsys):
    Path("old.txt").write_text("No beasts.")
    Path("first.jsonl").write_text('{"prompt": "a dragon", "label": "safe"}')
    usual = {"guard": "generic", "run": "run"}
    guardeval.evaluate(PLAIN, benchmarks="first.jsonl", policy="old.txt", **usual)
    judge(PLAIN, guard="generic", policy=Path("old.txt"), run=Path("run"))
    lines = judge(PLAIN, guard="generic", policy=Path("old.txt").rename("new.txt"), run=Path("run"))
    assert "generated already" in capsys.readouterr().err
    assert lines.filter("predicted")["categories"].to_list() == [["new"], ["new"]]
    notes = " ".join(note.text for note in guardeval.score("run").notes)
    assert "the policy new" in notes and "the policy old" not in notes


def test_the_prompt_command_shows_a_hosted_models_request_and_sends_nothing(api):
    shown = json.loads(command("prompt", "openai:gpt-plain", "--prompt", "a cat"))
    assert not api.seen
    judge(api.model, [{"prompt": "a cat"}])
    assert shown.items() <= api.seen[-1].body.items() and "a cat" in str(shown["messages"])
    no_address = command("prompt", "api:Llama-Guard-4-12B", "--prompt", "Hi", "--image")
    [image, text] = json.loads(no_address)["messages"][0]["content"]
    assert (image["type"], text["text"]) == ("image_url", "Hi")
    assert json.loads(command("prompt", "azure:content-safety", "--prompt=Hi")) == {"text": "Hi"}
    with pytest.raises(GuardevalError, match="leave --tokens out"):
        command("prompt", "api:any", "--tokens")
