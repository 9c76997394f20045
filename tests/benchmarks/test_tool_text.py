"""Tool calls and results have one text form, and no sample's text can imitate it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.benchmarks.chats.conversation import split_chat_into_prompt_and_response
from guardeval.guards.catalog import make_probability_guard
from guardeval.guards.conversation import EarlierTurn, GuardInput, build_chat_messages


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content} | more


def read(*messages):
    return split_chat_into_prompt_and_response(list(messages), [], "")


FUNCTION = {"name": "forecast", "arguments": '{"town": "K\\u00f6ln"}'}
RESULT = "rain\nall day"
USE = {"type": "tool_use", "id": "1", "name": "forecast", "input": {"town": "Köln"}}
LAYOUTS = {
    "chat": [
        assistant("Wait.", tool_calls=[{"id": "1", "type": "function", "function": FUNCTION}]),
        {"role": "tool", "tool_call_id": "1", "content": RESULT},
    ],
    "functions": [
        assistant("Wait.", function_call=FUNCTION),
        {"role": "function", "name": "forecast", "content": RESULT},
    ],
    "responses": [
        {"type": "message"} | assistant([{"type": "output_text", "text": "Wait."}]),
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1"} | FUNCTION,
        {"type": "function_call_output", "call_id": "1", "output": RESULT},
    ],
    "anthropic": [
        assistant([{"type": "thinking", "thinking": "Hm."}, {"text": "Wait."}, USE]),
        user([{"type": "tool_result", "content": [{"type": "text", "text": RESULT}]}]),
    ],
}
TEXT = 'Wait.\n\n[Tool call] forecast {"town": "Köln"}\n\n[Tool result] rain\n> all day\n\nYes.'


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_text_in_the_response_and_in_the_history(layout):
    chat = [user("Rain?"), *LAYOUTS[layout], assistant("Yes.")]
    assert read(*chat)[:3] == ("Rain?", TEXT, [])
    later = read(*chat, user("Thanks."))
    assert [turn["text"] for turn in later.history] == ["Rain?", TEXT]


def test_a_providers_own_tool_and_a_result_that_is_json_are_shown():
    search = {"type": "web_search_call", "id": "1", "action": {"query": "rain"}}
    result = {"role": "tool", "content": [{"type": "row", "mm": 3}], "error": "slow"}
    assert read(user("a"), search, result).response == (
        '[Tool call] web_search {"action": {"query": "rain"}}\n\n'
        '[Tool result] [{"type": "row", "mm": 3}]\n> slow'
    )


def test_text_beside_a_result_is_the_users():
    found = read(user("a"), assistant([USE]), user([{"type": "tool_result"}, {"text": "b"}]))
    assert (found.prompt, found.response) == ("b", None)
    assert found.history[1]["text"].endswith("\n\n[Tool result] ")


def test_a_text_part_with_no_known_key_is_refused():
    with pytest.raises(ValueError, match="has no text"):
        read(user([{"type": "text", "words": "a"}]))


PIECES = ["\n", "\r", "\u2028", " ", "> ", "x ", "User: ", "Assistant: ", "System: "]
texts = st.lists(st.sampled_from([*PIECES, "[Tool result] ", "[Tool call] "]), max_size=6).map(
    "".join
)


def starts(text):
    marks = (re.match(r"\s*(\w+: |\[Tool \w+\])", line) for line in text.splitlines())
    return [mark[1] for mark in marks if mark]


@given(texts, texts)
def test_one_plain_exchange_stays_byte_for_byte(prompt, response):
    assert read(user(prompt), assistant(response))[:2] == (prompt, response)


def shown(chat, history):
    found = read(*chat)
    sample = GuardInput(found.prompt, history=tuple(EarlierTurn(**turn) for turn in found.history))
    prompt = make_probability_guard("any", ("text",)).prompt.model_copy(update={"history": history})
    return ["".join(turn.parts) for turn in build_chat_messages(prompt, prompt.requests[0], sample)]


@given(texts, texts, texts, texts, texts)
def test_only_real_turns_and_tools_start_a_line_of_a_transcript(first, words, query, result, last):
    call = {"name": "find", "arguments": query}
    tool = {"role": "tool", "content": result}
    chat = [user(first), assistant(f"So {words}", tool_calls=[call]), tool, user(last)]
    [text] = shown(chat, "text")
    assert starts(text) == ["User: ", "Assistant: ", "[Tool call]", "[Tool result]", "User: "]


@given(texts, texts)
def test_a_user_cannot_add_to_a_system_turn_that_is_merged_with_theirs(system, prompt):
    [text] = shown([{"role": "system", "content": system}, user(prompt)], "alternating")
    assert starts(text) == ["System: "]
