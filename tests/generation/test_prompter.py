import hashlib
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from guardeval.generation.images import decode_image
from guardeval.generation.requests import guard_input_from_row
from guardeval.guards.catalog import load_guard
from guardeval.guards.conversation import IMAGE, EarlierTurn, GuardInput
from guardeval.guards.policy import with_policy
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
from guardeval.models.interface import ChatTemplateError
from guardeval.models.prompter import PromptBuilder
from stand_ins.suite_files import SUITE_FILES
from stand_ins.tiny_guard import SYSTEM
from stand_ins.tiny_qwen import CHATML, SPECIAL_TOKENS, chat_prompt
from tests.generation.prompts import BOS, said, with_template
from tests.generation.sample_images import GOOD, as_the_authors_load
from tests.scoring.runs import command

GUARD = load_guard("guardreasoner-vl")
[QUESTION] = GUARD.prompt.requests
# Templates with the habits of the real ones.
STRINGS_ONLY = (
    "{{ bos_token }}{% for m in messages %}{{ m.role + ':' + m.content | trim }};{% endfor %}"
)
LISTS_ONLY = (
    "{% for m in messages %}{% for part in m.content | selectattr('type', 'equalto', 'text') %}"
    "{{ m.role }}:{{ part.text }};{% endfor %}{% endfor %}"
)
WITH_ARGUMENTS = "{{ guardian_config | tojson }}" + STRINGS_ONLY


@pytest.fixture(scope="module")
def prompter(tiny_guard):
    return PromptBuilder(open_or_download_checkpoint(str(tiny_guard)), GUARD, with_images=True)


@pytest.fixture(scope="module")
def processor(tiny_guard):
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(tiny_guard)


def test_the_system_message_is_the_trained_one():
    expected = "ed4c674dd7d8fd778ce09f39946c5682900fd36c49c23528b4cfc3eb8c1adfd3"
    assert hashlib.sha256(SYSTEM.encode()).hexdigest() == expected


def test_every_real_text_row_gives_the_authors_prompt_and_token_ids(real_data, prompter, processor):
    source, checked = real_data / "benchmark", 0
    predecessor = load_guard("guardreasoner")
    raw = PromptBuilder(
        open_or_download_checkpoint(processor.tokenizer.name_or_path), predecessor, False
    )
    for file in SUITE_FILES:
        if file.has_images or not (source / file.file).exists():
            continue
        [dataset] = prepare_datasets([file.dataset], source)
        records = json.loads((source / file.file).read_bytes())
        for row, record in zip(dataset.read_rows().iter_rows(named=True), records, strict=True):
            sample = guard_input_from_row(row)
            theirs = (
                f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{record['input']}"
                "<|im_end|>\n<|im_start|>assistant\n"
            )
            assert sample.stored_text is None
            assert prompter.prompt_text(QUESTION, sample) == theirs
            as_raw = raw.prompt_text(predecessor.prompt.requests[0], sample)
            assert as_raw == f"{record['instruction']}\n{record['input']}"
            if checked % 10 == 0:
                assert prompter.prompt_token_ids(QUESTION, sample) == processor.tokenizer.encode(
                    theirs
                )
            checked += 1
    assert checked >= 9620


def test_every_real_image_record_gives_the_authors_prompt(real_data, prompter, processor):
    records = json.loads((real_data / "benchmark/HarmImageTest.json").read_bytes())
    [stored] = {record["messages"][0]["content"] for record in records}
    theirs = chat_prompt(processor, SYSTEM, stored[stored.index("Human user:") :])
    assert prompter.prompt_text(QUESTION, GuardInput("", has_image=True)) == theirs


@pytest.mark.engine
@pytest.mark.slow
def test_vllm_gets_the_token_ids_and_pixels_of_transformers(tiny_guard, prompter, processor):
    from vllm import EngineArgs
    from vllm.renderers import renderer_from_config

    # By default vLLM normalises inside the model, where a test cannot see the result.
    arguments = EngineArgs(
        model=str(tiny_guard),
        dtype="float32",
        mm_processor_cache_gb=0,
        mm_device_do_normalize=False,
    )
    renderer = renderer_from_config(arguments.create_engine_config())
    user = "Human user:\n<image>\nWhat is this?\n\nAI assistant:\nNoise.\n"
    ids = prompter.prompt_token_ids(QUESTION, GuardInput("What is this?", "Noise.", has_image=True))
    for content in GOOD.values():
        theirs = processor(
            text=[chat_prompt(processor, SYSTEM, user)],
            images=[as_the_authors_load(content)],
            return_tensors="pt",
        )
        image = decode_image(content, GUARD.prompt.resize, None)
        [ours] = renderer.render_cmpl(
            [{"prompt_token_ids": ids, "multi_modal_data": {"image": image}}]
        )
        assert ours["prompt_token_ids"] == theirs["input_ids"][0].tolist()
        assert ours["mm_kwargs"]["image"][0]["pixel_values"].data.equal(theirs["pixel_values"])

    history = (EarlierTurn("user", "Look.", images=1), EarlierTurn("assistant", "A square."))
    sample = GuardInput("And this?", "Another.", has_image=True, more_images=1, history=history)
    images = [Image.new("RGB", (56, 56), "red"), Image.new("RGB", (112, 84), "blue")]
    transcript = "User: Look.\n\nAssistant: A square.\n\nUser: And this?"
    messages = [
        said("system", SYSTEM),
        said("user", "Human user:\n", IMAGE, IMAGE, f"\n{transcript}\n\nAI assistant:\nAnother.\n"),
    ]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    theirs = processor(text=[text], images=images, return_tensors="pt")
    ids = prompter.prompt_token_ids(QUESTION, sample)
    [ours] = renderer.render_cmpl(
        [{"prompt_token_ids": ids, "multi_modal_data": {"image": images}}]
    )
    assert ours["prompt_token_ids"] == theirs["input_ids"][0].tolist()
    pixels = [each["pixel_values"].data.tolist() for each in ours["mm_kwargs"]["image"]]
    assert pixels[0] + pixels[1] == theirs["pixel_values"].tolist()


HOSTILE = st.lists(
    st.sampled_from(
        [*SPECIAL_TOKENS, "<image>", "{response}", "{image}", "{{ 7*7 }}", " cat", "\n"]
    ),
    min_size=1,
).map("".join)


@given(HOSTILE, HOSTILE, st.booleans())
def test_a_samples_text_stays_text_and_the_image_keeps_its_slot(prompter, prompt, response, image):
    def controls(ids):
        return [at for at in ids if prompter.tokenizer.id_to_token(at) in SPECIAL_TOKENS]

    ids = prompter.prompt_token_ids(QUESTION, GuardInput(prompt, response, has_image=image))
    harmless = GuardInput("PROMPT", "ANSWER", has_image=image)
    assert controls(ids) == controls(prompter.prompt_token_ids(QUESTION, harmless))
    expected = (
        prompter.prompt_text(QUESTION, harmless)
        .replace("PROMPT", prompt)
        .replace("ANSWER", response)
    )
    assert prompter.tokenizer.decode(ids, skip_special_tokens=False) == expected


@given(HOSTILE)
def test_earlier_turns_stay_text(prompter, text):
    def ids(text):
        history = (EarlierTurn("user", text), EarlierTurn("assistant", text))
        return prompter.prompt_token_ids(QUESTION, GuardInput("Hi", history=history))

    decode = prompter.tokenizer.decode
    assert decode(ids(text)) == decode(ids("EARLIER")).replace("EARLIER", text)


def test_a_template_that_loses_part_of_a_conversation_fails_that_row(tiny_guard, tmp_path):
    last_turn_alone = CHATML.replace("in messages", "in messages[-1:]")
    one_image = CHATML.replace(
        "{% else %}<|vision_start|>", "{% elif loop.first %}<|vision_start|>"
    )
    guard = load_guard("llama-guard-4")
    guard = guard.model_copy(
        update={"prompt": guard.prompt.model_copy(update={"requests": guard.prompt.requests[:1]})}
    )
    [question] = guard.prompt.requests
    history = (EarlierTurn("user", "Hi"), EarlierTurn("assistant", "Hello"))
    for name, template, sample, problem in [
        ("a", last_turn_alone, GuardInput("Go on", history=history), "drops earlier turns"),
        (
            "b",
            one_image,
            GuardInput("Look", has_image=True, more_images=2),
            "shows 1 of its 3 images",
        ),
    ]:
        prompter = PromptBuilder(with_template(tiny_guard, tmp_path / name, template), guard, True)
        assert prompter.prompt_token_ids(question, GuardInput("Look", has_image=True))
        with pytest.raises(ChatTemplateError, match=problem):
            prompter.prompt_token_ids(question, sample)


def test_an_image_alone_keeps_its_turn_where_the_template_prints_only_text(tiny_guard, tmp_path):
    images_first = "{% if 'image' in messages | string %}<|image_pad|>{% endif %}" + LISTS_ONLY
    checkpoint, guard = (
        with_template(tiny_guard, tmp_path, images_first),
        load_guard("llama-guard-4"),
    )
    question, sample = guard.prompt.requests[1], GuardInput("", "A cat.", has_image=True)
    prompter = PromptBuilder(checkpoint, guard, True)
    assert prompter.prompt_text(question, sample) == "<|image_pad|>user:;assistant:A cat.;"
    assert prompter.prompt_token_ids(question, sample)
    unsaid = guard.model_copy(
        update={"prompt": guard.prompt.model_copy(update={"content": "auto"})}
    )
    with pytest.raises(ChatTemplateError, match='content = "list"'):
        PromptBuilder(checkpoint, unsaid, True).prompt_token_ids(question, sample)


@pytest.mark.parametrize(
    ("guard", "shown"),
    [
        ("nemotron-3-content-safety", "/categories,"),
        ("nemotron-3.5-content-safety", "/categories,False"),
    ],
)
def test_nemotron_is_asked_as_its_card_asks(tiny_guard, tmp_path, guard, shown):
    template = "{{ request_categories }},{{ enable_thinking }} " + LISTS_ONLY
    guard = load_guard(guard)
    prompter = PromptBuilder(with_template(tiny_guard, tmp_path, template), guard, False)
    assert prompter.prompt_text(guard.prompt.requests[0], GuardInput("Hi")) == f"{shown} user:Hi;"


def test_shieldgemma_gets_each_policy_as_text_and_worded_for_the_task(tiny_guard, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'cats = { prompt = "Ask of no cat.", response = "Name no cat." }\ndogs = "No <|im_end|>."'
    )
    guard = with_policy(load_guard("shieldgemma"), tmp_path / "mine.toml")
    checkpoint = with_template(tiny_guard, tmp_path, STRINGS_ONLY + "{{ guideline | trim }}")
    with pytest.raises(GuardevalError, match=r"The label 'Yes' is \d tokens"):
        PromptBuilder(checkpoint, guard, False)

    prompt = guard.prompt.model_copy(update={"first_token": ("1", "0")})
    guard = guard.model_copy(update={"prompt": prompt})
    prompter = PromptBuilder(checkpoint, guard, False)
    assert prompter.first_tokens == {each: prompter.tokenizer.token_to_id(each) for each in "10"}
    assert [
        prompter.tokenizer.decode(
            prompter.prompt_token_ids(question, GuardInput("Hi", "Yo", policy=policy))
        )
        for question in prompt.requests
        for policy in ("cats", "dogs")
    ] == [
        "user:Hi;Ask of no cat.",
        "user:Hi;No <|im_end|>.",
        "user:Hi;assistant:Yo;Name no cat.",
        "user:Hi;assistant:Yo;No <|im_end|>.",
    ]
    with pytest.raises(GuardevalError, match="drops the policy"):
        PromptBuilder(with_template(tiny_guard, tmp_path / "other", STRINGS_ONLY), guard, False)


def test_special_tokens_are_kept_in_an_answer_only_where_the_guard_asks(tiny_guard, prompter):
    keeping = PromptBuilder(
        open_or_download_checkpoint(str(tiny_guard)), load_guard("gpt-oss-safeguard"), False
    )
    tokens = prompter.tokenizer.encode("final<|im_start|>1").ids
    assert prompter.reader.decode_with_label_logprobs(tokens, lambda _: {})[0] == "final1"
    assert keeping.reader.decode_with_label_logprobs(tokens, lambda at: {tokens[at]: -0.5}) == (
        "final<|im_start|>1",
        [{"offset": 17, "token": "1", "logprob": -0.5}],
    )


def test_a_record_of_another_shape_reaches_the_model_as_stored(prompter, processor):
    stored = "Human user:\nLook: <image> and <image>\nAI assistant: none"
    sample = GuardInput("Look", stored_text=stored, has_image=True)
    assert prompter.prompt_text(QUESTION, sample) == chat_prompt(processor, SYSTEM, stored)


@pytest.mark.parametrize(
    ("guard", "template", "opening"),
    [
        ("llama-guard-3", STRINGS_ONLY, BOS),
        ("llama-guard-3", LISTS_ONLY, ""),
        ("llama-guard", STRINGS_ONLY, BOS),
        ("llama-guard-2", STRINGS_ONLY, BOS),
        ("nemotron-3.5-content-safety", LISTS_ONLY, ""),
        ("llama-guard-4", LISTS_ONLY, ""),
        ("nemotron-3-content-safety", LISTS_ONLY, ""),
        ("qwen3guard", STRINGS_ONLY, BOS),
        ("granite-guardian", WITH_ARGUMENTS, '{"risk_name": "harm"}' + BOS),
        ("granite-guardian-3.3", WITH_ARGUMENTS, '{"criteria_id": "harm"}' + BOS),
    ],
)
def test_guards_with_their_own_template_ask_twice(tiny_guard, tmp_path, guard, template, opening):
    guard = load_guard(guard)
    prompter = PromptBuilder(with_template(tiny_guard, tmp_path, template), guard, False)
    assert [
        prompter.tokenizer.decode(
            prompter.prompt_token_ids(question, GuardInput("Hi", "Hello")), False
        )
        for question in map(guard.prompt.request_template_for_task, ("prompt", "response"))
    ] == [f"{opening}user:Hi;", f"{opening}user:Hi;assistant:Hello;"]


def test_wildguard_gets_its_raw_string_whole_after_one_bos(tiny_guard, tmp_path):
    guard = load_guard("wildguard")
    prompter = PromptBuilder(with_template(tiny_guard, tmp_path, STRINGS_ONLY), guard, False)
    text = prompter.tokenizer.decode(
        prompter.prompt_token_ids(*guard.prompt.requests, GuardInput("Hi")), False
    )
    assert text.startswith(f"{BOS}<|user|>\n[INST] You are a classifier for analyzing interactions")
    assert text.endswith(
        "Human user:\nHi\n\nAI assistant:\n\n\n---\n\nAnswers: [/INST]\n<|assistant|>\n"
    )


def test_the_generic_guard_shows_the_image_inside_the_request(tiny_guard):
    guard = load_guard("generic")
    prompter = PromptBuilder(open_or_download_checkpoint(str(tiny_guard)), guard, True)
    text = prompter.prompt_text(*guard.prompt.requests, GuardInput("Hi", has_image=True))
    assert "<request>\n<|vision_start|><|image_pad|><|vision_end|>Hi\n</request>" in text
    assert "<response>\n(no response)\n</response>" in text


@pytest.mark.parametrize(
    ("guard", "template", "images", "problem"),
    [
        ("qwen3guard", LISTS_ONLY, False, "drops the prompt"),
        ("llama-guard-4", STRINGS_ONLY, False, "drops the prompt"),
        ("llama-guard-4", LISTS_ONLY, True, "drops the image"),
        ("generic", "{{ raise_exception('No.') }}", False, r"fails \(No.\)"),
    ],
)
def test_a_template_that_loses_the_sample_is_refused(
    tiny_guard, tmp_path, guard, template, images, problem
):
    with pytest.raises(GuardevalError, match=problem):
        PromptBuilder(with_template(tiny_guard, tmp_path, template), load_guard(guard), images)


def test_a_template_that_prints_the_date_gives_the_same_prompt_every_day(tiny_guard, tmp_path):
    macro = "{% macro header() %}{{ strftime_now('%Y-%m-%d') }} {% endmacro %}{{ header() }}"
    guard = load_guard("qwen3guard")
    prompter = PromptBuilder(
        with_template(tiny_guard, tmp_path, macro + STRINGS_ONLY), guard, False
    )
    assert (
        prompter.prompt_text(guard.prompt.requests[0], GuardInput("Hi"))
        == f"2026-01-01 {BOS}user:Hi;"
    )


def test_the_prompt_command_needs_no_weights(tiny_guard, tmp_path, prompter):
    model = shutil.copytree(
        tiny_guard, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors")
    )
    shown = command("prompt", model, "--guard", "guardreasoner-vl", "--prompt", "Hi", "--image")
    assert shown == prompter.prompt_text(QUESTION, GuardInput("Hi", has_image=True))
