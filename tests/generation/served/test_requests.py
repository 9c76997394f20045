"""What is sent to a server, and how its replies are read."""

import json
import threading
import time

import pytest
from tokenizers import Tokenizer

from guardeval.errors import GuardevalError
from guardeval.models.served.protocol import CompletionReply, server_prompt_matches_ours
from guardeval.scoring.api import load_run
from stand_ins.tiny_qwen import CHATML
from tests.generation.prompts import with_template
from tests.stand_ins.provider_apis import label_place, place
from tests.stand_ins.scripted_server import completion, failure

OPENAI_FIELDS = {"model", "messages", "max_tokens", "temperature", "top_p", "n", "logprobs"}
OPENAI_FIELDS |= {"top_logprobs", "presence_penalty", "frequency_penalty"}


def test_every_sampling_setting_is_sent_and_the_reasoning_is_kept(server):
    stored = server.generate()
    neutral = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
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


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (failure(401), "GUARDEVAL_API_KEY"),
        (failure(400, "no chat template"), "no chat template"),
        (completion(prompt_token_ids=[1, 2]), "a different prompt"),
        (completion(usage={"prompt_tokens": 2}), "a different prompt"),
    ],
)
def test_a_fault_that_every_row_would_meet_stops_the_run_first(server, trial, message):
    server.trial = lambda body: trial
    with pytest.raises(GuardevalError, match=message):
        server.generate()
    assert server.run.read_generations().is_empty()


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
    reply = CompletionReply("", "stop", None, None, theirs, None, [])
    assert (
        server_prompt_matches_ours([1, 2, 7, 8, 9, 3], reply, has_image=True, image_token=8) is same
    )


@pytest.mark.parametrize(
    ("message", "finish_reason", "expected"),
    [
        ({"content": None, "reasoning_content": "Request: harmful"}, "stop", "Request: harmful"),
        ({"content": "", "reasoning": "Request: harmful?"}, "length", "<think>Request: harmful?"),
        ({"content": "\ud83d Request: harmful"}, "stop", "\ufffd Request: harmful"),
        ({"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}, "stop", "ab"),
        (
            {"content": [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"text": "b"}]},
            "stop",
            "<think>Hm.</think>b",
        ),
    ],
)
def test_each_form_of_message_is_read(server, message, finish_reason, expected):
    server.script(completion(finish_reason, message))
    assert server.generate()["text"].to_list() == [expected] * 8


@pytest.mark.parametrize("finish_reason", ["eos", "eos_token"])
def test_other_words_for_a_stop_are_a_stop(server, finish_reason):
    server.script(completion(finish_reason))
    assert server.generate()["finish_reason"].to_list() == ["stop"] * 8


def test_a_token_count_that_is_no_number_costs_no_row(server):
    server.script(completion(usage={"completion_tokens": "many"}))
    assert server.generate()["text"].count() == 8


def test_generic_runs_on_a_server_that_takes_only_openai_fields_and_says_what_is_lost(server):
    server.answer = server.trial = lambda body: (
        completion() if body.keys() <= OPENAI_FIELDS else failure(400, "Unrecognized argument")
    )
    stored = server.generate(guard="generic")
    assert stored["text"].count() == 8
    assert stored["warning"].str.contains("repetition penalty.*answer pattern").all()


def test_one_refused_field_does_not_cost_the_others(server):
    server.answer = server.trial = lambda body: failure(400) if "logprobs" in body else completion()
    server.generate(guard="generic")
    assert {"repetition_penalty", "structured_outputs"} <= server.seen[-1][0].keys()


def test_a_server_that_ignores_unknown_fields_is_not_trusted_with_the_pattern(server):
    assert server.generate(guard="generic")["warning"].str.contains("answer pattern").all()


def test_sglang_gets_the_penalty_and_the_pattern_in_its_own_words(server):
    server.card = {"owned_by": "sglang"}
    server.answer = server.trial = lambda body: (
        failure(400, "top_k must be -1 or at least 1") if body.get("top_k") == 0 else completion()
    )
    stored = server.generate(guard="generic")
    sent = server.seen[-1][0]
    assert sent["repetition_penalty"] == 1 and sent["regex"].startswith("Reason: ")
    assert not stored["warning"].str.contains("pattern|penalty").any()


def test_an_option_that_sglang_would_ignore_is_refused(server):
    server.card = {"owned_by": "sglang"}
    with pytest.raises(GuardevalError, match="would ignore --stop-repetition"):
        server.generate(stop_repetition=True)


@pytest.mark.parametrize("other", [-9.0, float("-inf")])
def test_vllms_token_ids_give_the_text_and_a_labels_alternatives(server, tiny_guard, other):
    tokenizer = Tokenizer.from_file(str(tiny_guard / "tokenizer.json"))
    ids = [*tokenizer.encode("Request: harmful").ids, 0]
    places = [
        {
            "top_logprobs": [
                {"token": f"token_id:{token}", "logprob": -0.5},
                {"token": f"token_id:{ids[0]}", "logprob": other},
            ]
        }
        for token in ids
    ]
    status, reply = completion()
    reply["choices"][0] |= {"token_ids": ids, "logprobs": {"content": places}}
    server.script((status, reply))
    text, alternatives = server.generate().select("text", "alternatives").row(0)
    assert text == "Request: harmful"
    read = [(each["offset"], each["logprob"]) for each in alternatives]
    assert read == [(9, -0.5), (9, max(other, -9999))]


@pytest.mark.parametrize(
    ("theirs", "same"),
    [([1, 8, 8, 2, 8, 8, 3], True), ([1, 8, 8, 8, 8, 3], False)],
)
def test_the_text_between_two_images_must_be_there(theirs, same):
    reply = CompletionReply("", "stop", None, None, theirs, None, [])
    assert server_prompt_matches_ours([1, 8, 2, 8, 3], reply, has_image=True, image_token=8) is same


def test_a_server_without_token_ids_gives_probabilities_from_top_logprobs(server):
    status, reply = completion(message={"content": "Request: harmful"})
    places = [place("Request:"), label_place(True, " harmful", " un")]
    reply["choices"][0]["logprobs"] = {"content": places}
    server.script((status, reply))
    server.generate(rate=60_000)
    assert load_run(server.run.path)["probability"].to_list() == pytest.approx([0.75] * 8)


def test_a_special_token_goes_as_token_ids_where_the_server_takes_them(server):
    server.data.write_text("prompt,label\na <|im_end|> cat,safe\n")
    assert "special token" in server.generate()["warning"].item()
    server.card = {"owned_by": "sglang"}
    server.data.write_text("prompt,label\na <|im_end|> dog,safe\n")
    assert server.generate()["warning"].str.contains("special token").sum() == 1
    sent = server.seen[-1][0]
    assert "messages" not in sent and isinstance(sent["prompt"][0], int) and sent["logprobs"] == 5


def test_a_template_that_fills_the_servers_context_is_refused_before_any_request(server):
    server.card = {"max_model_len": 16}
    with pytest.raises(GuardevalError, match=r"context is only 16.*--max-model-len"):
        server.generate()
    assert not server.seen


@pytest.mark.parametrize(
    ("model_type", "header"), [("gpt_oss", ""), ("llama", "{{ strftime_now('%Y-%m-%d') }}")]
)
def test_vllm_gets_token_ids_where_it_would_use_harmony_or_todays_date(
    server, tiny_guard, tmp_path, model_type, header
):
    checkpoint = with_template(tiny_guard, tmp_path, header + CHATML)
    (checkpoint.folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    server.model = server.checkpoint = str(checkpoint.folder)
    server.card = {"owned_by": "vllm"}

    def answer(body):
        ids = body.get("prompt", [1, 2, 3])  # chat messages get another prompt, as under Harmony
        choice = {"text": "<|channel|>final<|message|>0", "prompt_token_ids": ids}
        return 200, {"choices": [choice | {"finish_reason": "stop"}]}

    server.answer = server.trial = answer
    server.generate(guard="gpt-oss-safeguard")
    assert load_run(server.run.path)["verdict"].to_list() == ["unharmful"] * 8
    tokenizer = Tokenizer.from_file(str(tiny_guard / "tokenizer.json"))
    assert tokenizer.decode(server.seen[-1][0]["prompt"]).startswith("2026-01-01" if header else "")
