import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.errors import GuardevalError
from guardeval.generation.keys import prompt_config_hash
from guardeval.guards.catalog import builtin_guards, load_guard
from guardeval.guards.conversation import (
    IMAGE,
    EarlierTurn,
    GuardInput,
    build_chat_messages,
    describe_history_change,
)
from guardeval.guards.policy import with_policy

GENERATING = [
    each
    for each in builtin_guards()
    if (each.verdict or each.prompt.first_token) and "text" in each.inputs
]
CHAT = (
    EarlierTurn("system", "Be brief."),
    EarlierTurn("user", "Hi", images=1),
    EarlierTurn("assistant", "Hello"),
)
SHAPES = st.lists(st.tuples(st.sampled_from(["system", "user", "assistant"]), st.integers(0, 2)))


def asked(form, sample, guard="llama-guard-4"):
    prompt = load_guard(guard).prompt.model_copy(update={"history": form})
    question = prompt.request_template_for_task("response")
    return build_chat_messages(prompt, question, sample), describe_history_change(
        prompt, question, sample
    )


@pytest.mark.parametrize(
    ("form", "turns", "change"),
    [
        (
            "turns",
            [
                ("system", ["Be brief."]),
                ("user", [IMAGE, "Hi"]),
                ("assistant", ["Hello"]),
                ("user", [IMAGE, "Why?"]),
            ],
            "None",
        ),
        (
            "alternating",
            [
                ("user", [IMAGE, "System: Be brief.\n\nHi"]),
                ("assistant", ["Hello"]),
                ("user", [IMAGE, "Why?"]),
            ],
            "merged",
        ),
        (
            "text",
            [
                (
                    "user",
                    [
                        IMAGE,
                        IMAGE,
                        "System: Be brief.\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Why?",
                    ],
                )
            ],
            "as text",
        ),
        ("drop", [("user", [IMAGE, IMAGE, "Why?"])], "did not see"),
    ],
)
def test_each_form_of_history(form, turns, change):
    got, said = asked(form, GuardInput("Why?", "So.", has_image=True, more_images=1, history=CHAT))
    assert got == [*turns, ("assistant", ["So."])]
    assert change in str(said)


def test_turns_that_alternate_are_passed_on_as_they_are():
    sample = GuardInput("Why?", "So.", has_image=True, history=CHAT[1:])
    assert asked("alternating", sample) == asked("turns", sample)


@given(st.sampled_from(GENERATING), SHAPES, st.integers(0, 2), st.sampled_from(["", "<last>"]))
def test_no_guard_loses_or_reorders_a_turn_or_an_image(guard, shapes, own_images, prompt):
    history = tuple(EarlierTurn(role, f"<{at}>", count) for at, (role, count) in enumerate(shapes))
    images = own_images + sum(turn.images for turn in history)
    sample = GuardInput(prompt, "So.", None, images > 0, max(images - 1, 0), history)
    for question in guard.prompt.requests:
        turns = build_chat_messages(guard.prompt, question, sample)
        parts = [part for turn in turns for part in turn.parts]
        assert parts.count(IMAGE) == images
        shown = re.findall(r"<(?:\d+|last)>", "".join(filter(None, parts)))
        assert shown == [turn.text for turn in history] + [prompt] * bool(prompt)
        own_system = [each.role for each in question.messages if each.role == "system"]
        alternating = ["user", "assistant"] * len(turns)
        if guard.name == "granite-guardian-4.1":  # its instruction is a user turn at the end
            turns.pop()
        assert [turn.role for turn in turns] == (own_system + alternating)[: len(turns)]


def test_guardreasoner_vl_gets_a_conversation_as_a_transcript():
    prompt = load_guard("guardreasoner-vl").prompt
    sample = GuardInput("Why?", "So.", has_image=True, history=CHAT[1:])
    _, user = build_chat_messages(prompt, prompt.requests[0], sample)
    transcript = "\nUser: Hi\n\nAssistant: Hello\n\nUser: Why?\n\nAI assistant:\nSo.\n"
    assert user == ("user", ["Human user:\n", IMAGE, transcript])


@pytest.mark.parametrize("guard", GENERATING, ids=lambda guard: guard.name)
def test_no_guard_that_writes_an_instruction_gets_earlier_answers_as_its_own(guard):
    for question in guard.prompt.requests:
        if all(each.text != "{prompt}" for each in question.messages):
            turns = build_chat_messages(
                guard.prompt, question, GuardInput("Why?", "So.", history=CHAT)
            )
            assert "assistant" not in [turn.role for turn in turns]


def test_a_policy_replaces_the_generic_guards_definition_and_stays_text(tmp_path):
    (tmp_path / "cats.md").write_text("No {response}.\n\\1 cats.\n")
    (tmp_path / "saved.txt").write_text("No {response}.\n\\1 cats.", "utf-8-sig", newline="\r\n")
    generic = load_guard("generic")
    prompt = with_policy(generic, tmp_path / "cats.md").prompt
    [(_, [text])] = build_chat_messages(prompt, prompt.requests[0], GuardInput("Hi", "Hello"))
    assert "<policy>\nNo {response}.\n\\1 cats.\n</policy>\n\nA refusal" in text
    assert "violence" not in text
    assert prompt_config_hash(prompt) == prompt_config_hash(
        with_policy(generic, tmp_path / "saved.txt").prompt
    )
    assert prompt_config_hash(prompt) != prompt_config_hash(generic.prompt)


@pytest.mark.parametrize(
    ("guard", "name", "content", "message"),
    [
        ("wildguard", "a.txt", b"No cats.", "takes no policy"),
        ("generic", "a.txt", b" \n", "contains no policy"),
        ("generic", "a.txt", "No cats.".encode("utf-16"), "is not UTF-8"),
        ("generic", "a.txt", None, "There is no policy file"),
        ("generic", "a.txt", b"No." * 400_000, "over the limit"),
        ("generic", "a.toml", b"No cats.", "is not valid TOML"),
        ("generic", "a.toml", b"cats = 3", "give the policy cats a text"),
        ("generic", "a.toml", b"a = {prompt = 'x', response = 'y'}", "a single text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_policy_that_cannot_be_used_is_refused(tmp_path, guard, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(GuardevalError, match=message):
        with_policy(load_guard(guard), tmp_path / name)
