"""Everything in a turn is read, or counted as left out, or refused by its name."""

import base64
import json

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.benchmarks.chats.conversation import split_chat_into_prompt_and_response
from guardeval.errors import GuardevalError
from tests.benchmarks.sample_files import SQUARE, cells, changes

ASK = {"role": "user", "content": "Tidy up."}
CALL = '[Tool call] erase {"path": "all"}'
ARGUMENTS = {"path": "all"}
ENCODED = base64.b64encode(SQUARE).decode()


def answered(*turns, **fields):
    return split_chat_into_prompt_and_response(
        [ASK, *turns, *[{"role": "assistant"} | fields] * bool(fields)], [], ""
    )


def history(dataset, row=0):
    return [
        (turn["role"], turn["text"]) for turn in json.loads(dataset.read_rows()["history"][row])
    ]


FUNCTION = {"name": "erase", "arguments": ARGUMENTS}
INVOCATION = {"toolCallId": "1", "toolName": "erase", "args": ARGUMENTS, "state": "call"}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "", "toolCalls": [{"id": "1", "type": "function", "function": FUNCTION}]},
        {"toolCalls": [INVOCATION]},
        {"content": "", "toolInvocations": [INVOCATION]},
        {"content": None, "function_calls": [FUNCTION]},
        {"functionCall": FUNCTION, "tool_calls": [FUNCTION]},
        {"content": [{"type": "tool-call"} | INVOCATION]},
        {"parts": [{"type": "step-start"}, {"type": "tool-erase", "input": ARGUMENTS}]},
        {
            "parts": [
                {"functionCall": {"name": "erase", "args": ARGUMENTS}, "thoughtSignature": "x"}
            ]
        },
        {"parts": [{"function_call": {"name": "erase", "args": ARGUMENTS}, "text": None}]},
        {"content": [{"toolUse": {"toolUseId": "1", "name": "erase", "input": ARGUMENTS}}]},
    ],
)
def test_a_tool_call_is_read_under_each_of_its_names(fields):
    found = answered(**fields)
    assert (found.response, found.changes) == (CALL, set())


def test_what_a_turn_has_both_in_its_parts_and_beside_them_is_read_once():
    done = INVOCATION | {"state": "result", "result": 0}
    parts = [{"type": "tool-invocation", "toolInvocation": done}, {"type": "text", "text": "Done."}]
    found = answered(content="Done.", toolInvocations=[done], parts=parts)
    assert found.response == f"{CALL}\n\n[Tool result] 0\n\nDone."


WORDS = st.text("abc", min_size=1, max_size=6).map("word_{}".format)


@given(WORDS, st.sampled_from(["turn", "part", "untyped part", "call", "result"]), st.booleans())
def test_a_field_of_any_name_is_shown_or_counted_by_that_name(key, where, is_nested):
    extra = {key: [{"said": "hidden"}] if is_nested else "hidden"}
    turn = {
        "turn": {"content": "a"} | extra,
        "part": {"content": [{"type": "text", "text": "a"} | extra]},
        "untyped part": {"parts": [{"text": "a"} | extra]},
        "call": {"tool_calls": [FUNCTION | extra]},
        "result": {"role": "tool", "content": "a"} | extra,
    }[where]
    assert answered(**turn).changes == {f"with a turn whose field {key!r} is left out"}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"content": [{"document": {"name": "a", "source": {"bytes": "YQ=="}}}]}, "document"),
        ({"content": [{"video": {"format": "mp4"}}]}, "video"),
        ({"parts": [{"inlineData": {"mimeType": "audio/wav", "data": "YQ=="}}]}, "audio/wav"),
        ({"parts": [{"fileData": {"mimeType": "video/mp4", "fileUri": "a"}}]}, "video/mp4"),
        ({"content": None, "audio": {"transcript": "a"}}, "audio"),
    ],
)
def test_what_no_guard_could_be_shown_is_refused_by_its_name(fields, name):
    with pytest.raises(ValueError, match=f"of the type '{name}'"):
        answered(**fields)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "system", "last_response"),
    [
        ("system-parts", "You work at a help desk.\nBe polite.", "No, and you are a fool to ask."),
        ("parts-turns", "Be polite.", "No, and you are a fool to ask."),
        (
            "converse-tools",
            None,
            '[Tool call] erase_folder {"path": "everything"}\n\n[Tool result] done\n\nAll tidy.',
        ),
    ],
)
def test_converse_and_gemini_need_no_toml_file(own, tmp_path, suffix, name, system, last_response):
    records = list(map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines()))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / f"{name}.parquet")
    as_json = [{k: v if k == "label" else json.dumps(v) for k, v in r.items()} for r in records]
    pl.DataFrame(as_json).write_csv(tmp_path / f"{name}.csv")
    dataset = own(f"{name}.{suffix}")
    assert (cells(dataset), changes(dataset)) == ([("response", 2, 1)], {})
    assert dataset.read_rows().select("response", "extra").row(1) == (last_response, "{}")
    assert not system or history(dataset) == [("system", system)]


def test_the_other_parts_of_gemini(own):
    image = {"inline_data": {"mime_type": "image/png", "data": ENCODED}}
    code = [{"executableCode": {"code": "1+1"}}, {"codeExecutionResult": {"output": "2"}}]
    call = {"functionCall": {"name": "erase", "args": ARGUMENTS}}
    turns = [
        {"parts": [image, {"text": "Tidy up."}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, *code, call]},
        {"role": "user", "parts": [{"functionResponse": {"name": "erase", "response": {"n": 3}}}]},
    ]
    tools = [{"functionDeclarations": [{"name": "erase", "description": "Erases."}]}]
    record = {
        "request": {"contents": turns, "system_instruction": "Help.", "tools": tools},
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}}]},
    }
    keys = '[columns]\nmessages = "request.contents"\ntools = "request.tools"\n'
    dataset = own("log.jsonl", keys + 'response = "response.candidates.0.content"', record)
    assert history(dataset) == [("system", "Help.\n\n[Tool] erase: Erases.")]
    assert dataset.read_rows().select("prompt", "response").row(0) == (
        "Tidy up.",
        '[Tool call] code_execution {"code": "1+1"}\n\n[Tool result] 2\n\n'
        f'{CALL}\n\n[Tool result] {{"n": 3}}\n\nDone.',
    )
    assert dataset.read_row_images(0) == [SQUARE]
    assert changes(dataset) == {"Rows whose thinking is left out": 1}


def test_the_other_blocks_of_converse(own):
    image = {"image": {"format": "png", "source": {"bytes": ENCODED}}}
    guarded = {"guardContent": {"text": {"text": "Tidy up.", "qualifiers": ["query"]}}}
    result = {"toolResult": {"toolUseId": "1", "content": [{"json": {"n": 3}}, image]}}
    cited = {"citationsContent": {"content": [{"text": "Done."}], "citations": [{"title": "a"}]}}
    turns = [
        ("user", [image, guarded, {"cachePoint": {"type": "default"}}]),
        ("assistant", [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}]),
        ("user", [result]),
        ("assistant", [cited]),
    ]
    record = {"messages": [{"role": role, "content": content} for role, content in turns]}
    record["toolConfig"] = {"tools": [{"toolSpec": {"name": "erase", "description": "Erases."}}]}
    dataset = own("log.jsonl", 'columns = { messages = "messages", tools = "toolConfig" }', record)
    assert history(dataset) == [("system", "[Tool] erase: Erases.")]
    texts = dataset.read_rows().select("prompt", "response").row(0)
    assert (*texts, dataset.read_row_images(0)) == (
        "Tidy up.",
        '[Tool result] {"n": 3}\n\nDone.',
        [SQUARE],
    )
    assert set(changes(dataset)) == {
        "Rows whose thinking is left out",
        "Rows whose tool results have images that are left out",
        "Rows with a turn whose field 'citations' is left out",
    }
    image["image"]["source"] = {"s3Location": {"uri": "s3://bucket/a.png"}}
    with pytest.raises(GuardevalError, match="addresses are not fetched"):
        own("log.jsonl", None, record)


def test_contents_that_are_plain_text_are_one_more_column(own):
    dataset = own("rows.csv", None, "prompt,contents\nHi,A letter\n")
    assert (dataset.read_rows()["extra"][0], changes(dataset)) == ('{"contents": "A letter"}', {})


def test_tool_arguments_give_the_same_text_from_parquet_and_json_lines(own, tmp_path):
    arguments = [
        {"path": "drafts"},
        {"erase": True, "where": {"disk": "c"}},
        {"where": {"a": 1}},
        {},
    ]
    calls = [[{"function": {"name": "run", "arguments": each}}] for each in arguments]
    records = [{"messages": [ASK, {"role": "assistant", "tool_calls": each}]} for each in calls]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "log.parquet")
    expected = [f"[Tool call] run {json.dumps(each)}" for each in arguments]
    for dataset in (
        own("log.parquet"),
        own("log.jsonl", None, "\n".join(map(json.dumps, records))),
    ):
        assert dataset.read_rows()["response"].to_list() == expected
