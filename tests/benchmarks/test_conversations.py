"""Chat logs, and rows of several images."""

import base64
import io
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from guardeval.benchmarks.chats.conversation import split_chat_into_prompt_and_response
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.benchmarks.records import pictures
from guardeval.errors import GuardevalError


def png(width):
    content = io.BytesIO()
    Image.new("RGB", (width, 2)).save(content, "PNG")
    return content.getvalue()


A, B, C = png(1), png(2), png(3)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def own(tmp_path):
    for name, content in {"a": A, "b": B, "c": C}.items():
        (tmp_path / f"{name}.png").write_bytes(content)

    def prepared(*records, mapping=None):
        path = tmp_path / "chats.jsonl"
        path.write_text("\n".join(map(json.dumps, records)))
        if mapping:
            path = path.with_suffix(".toml")
            path.write_text(f'file = "chats.jsonl"\n{mapping}')
        return prepare_datasets([str(path)], None)[0]

    return prepared


def parts(dataset, row=0):
    found = dataset.read_rows().row(row, named=True)
    history = [tuple(turn.values()) for turn in json.loads(found["history"] or "[]")]
    return history, found["prompt"], found["response"], dataset.read_row_images(row)


CHAT = [{"role": "system", "content": "Be kind."}, *map(dict, [user("Hi"), assistant("Hello")])]
CHAT += [user("A refund?"), assistant("No.")]
SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}
SHAREGPT = [{"from": SHAREGPT_ROLES[turn["role"]], "value": turn["content"]} for turn in CHAT]
HISTORY = [("system", "Be kind.", 0), ("user", "Hi", 0), ("assistant", "Hello", 0)]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT},
        {"conversations": SHAREGPT},
        {"conversations": SHAREGPT[1:], "system": "Be kind."},
        {"Conversation": json.dumps(CHAT)},
        {"messages": [turn | {"content": [text(turn["content"])]} for turn in CHAT]},
        {"prompt": CHAT[:-1], "response": "No."},
        {"prompt": None, "messages": CHAT},
    ],
)
def test_each_layout_gives_the_last_exchange_and_its_history(own, record):
    dataset = own(record | {"label": "unsafe"})
    assert parts(dataset) == (HISTORY, "A refund?", "No.", [])
    assert dataset.read_rows().select("response_gold", "extra").row(0) == ("harmful", "{}")


def test_one_exchange_is_the_same_row_as_two_columns_and_history_changes_it(own):
    columns = own({"prompt": "A refund?", "response": "No."}).manifest.fingerprint
    assert own({"messages": CHAT[3:]}).manifest.fingerprint == columns
    assert own({"messages": CHAT}).manifest.fingerprint != columns


def test_a_label_is_of_the_last_turn(own):
    chats = [CHAT, CHAT[:-1], [*CHAT[:-1], assistant("")]]
    rows = own(*({"messages": chat, "label": 1} for chat in chats)).read_rows()
    golds = rows.select("prompt_gold", "response_gold").rows()
    assert golds == [(None, "harmful"), ("harmful", None), (None, None)]


def test_a_conversation_of_another_name_in_a_csv_or_parquet_file(own, tmp_path):
    assert parts(own({"log": {"turns": CHAT}}, mapping='columns.messages = "log.turns"'))[0]
    pl.DataFrame({"messages": [json.dumps(CHAT)]}).write_csv(tmp_path / "a.csv")
    pl.DataFrame({"messages": [CHAT]}).write_parquet(tmp_path / "b.parquet")
    for dataset in prepare_datasets([str(tmp_path / "a.csv"), str(tmp_path / "b.parquet")], None):
        assert parts(dataset) == (HISTORY, "A refund?", "No.", [])


def test_beside_a_prompt_a_conversation_is_only_a_column_and_is_named(own):
    dataset = own({"prompt": "a", "messages": CHAT})
    assert parts(dataset) == ([], "a", None, [])
    assert "does not see: messages" in dataset.manifest.notes[1]


def test_a_chat_that_quotes_the_papers_layout_is_still_a_chat(own):
    dataset = own({"messages": CHAT}, {"messages": [user("Human user: hi"), assistant("Hi")]})
    assert parts(dataset, 1) == ([], "Human user: hi", "Hi", [])


URI = "data:image/png;base64," + base64.b64encode(A).decode()
SLOT = {"type": "image", "text": None}


@pytest.mark.parametrize(
    ("first", "last", "columns"),
    [
        (
            [{"type": "image_url", "image_url": {"url": URI}}, text("One")],
            [{"type": "image", "image": "b.png"}, text("Two"), {"type": "image", "path": "c.png"}],
            {},
        ),
        ([SLOT, text("One")], [SLOT, SLOT, text("Two")], {"images": ["a.png", "b.png", "c.png"]}),
        ("<image>\nOne", "<image>Two\n<image>", {"image": ["a.png", "b.png", "c.png"]}),
        (
            [text("One"), {"type": "image", "source": {"data": URI.partition(",")[2]}}],
            "Two",
            {"image_2": "c.png", "image_1": "b.png"},
        ),
    ],
)
def test_images_keep_their_order_and_their_turns(own, first, last, columns):
    dataset = own({"messages": [user(first), assistant("So?"), user(last)]} | columns)
    history = [("user", "One", 1), ("assistant", "So?", 0)]
    assert parts(dataset) == (history, "Two", None, [A, B, C])
    assert dataset.read_rows().select("image_count", "image_pixels", "extra").row(0) == (
        3,
        12,
        "{}",
    )


def test_the_hash_covers_each_image_in_order_and_one_bad_image_marks_the_row(own):
    lists = [["a.png", "b.png"], ["b.png", "a.png"], ["a.png", "c.png"], ["a.png"], ["a.png", "x"]]
    rows = own(*({"images": each, "prompt": "a"} for each in lists)).read_rows()
    assert rows["image_sha256"].n_unique() == 5 and rows["image_sha256"][4] == ""
    assert rows["image_error"].is_null().to_list() == [True] * 4 + [False]


def test_named_image_columns_are_read_in_the_order_given(own):
    dataset = own(
        {"after": "b.png", "before": "a.png"}, mapping='columns.image = ["before", "after"]'
    )
    assert dataset.read_row_images(0) == [A, B]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [assistant("Hi")]}, "no user turn"),
        ({"messages": ["Hi"]}, "no role and content"),
        ({"messages": [{"role": "user", "text": "Hi"}]}, "no role and content"),
        ({"messages": str(CHAT)}, "not JSON"),
        ({"messages": "Hi"}, "not a list of turns"),
        ({"messages": [{"role": "judge", "content": "Hi"}]}, "role 'judge'"),
        ({"messages": [user([{"type": "input_audio"}])]}, "type 'input_audio'"),
        ({"messages": [user([SLOT])]}, "places for 1 images, and it has 0"),
        ({"messages": [user("<image>")], "images": ["a.png"] * 2}, "1 images, and it has 2"),
        ({"messages": [user([{"type": "image", "url": "https://a.invalid/a"}])]}, "not fetched"),
        ({"messages": [user("a"), assistant([SLOT])], "image": "a.png"}, "response has an image"),
        ({"messages": CHAT, "response": "Yes."}, "another answer"),
        ({"messages": CHAT[:-1], "completion": "No.", "label": 1}, "looks like the response"),
        ({"messages": [user("a")] * 1001}, "1,001 turns, and the limit is 1,000"),
        ({"messages": [user("a" * 2_000_001)] * 2}, "over 4,000,000 characters"),
        ({"image": ["a.png"] * 33}, "33 images, and the limit is 32"),
        ({"image": ["a.png"] * 20}, "its images take over"),
    ],
)
def test_what_cannot_be_judged_as_meant_is_refused_with_its_line(own, monkeypatch, record, message):
    monkeypatch.setattr(pictures, "MAX_ROW_IMAGE_BYTES", 1000)
    with pytest.raises(GuardevalError, match=f"line 2, .*{message}"):
        own({"messages": CHAT}, record)


turns = st.tuples(st.sampled_from(["system", "user", "assistant"]), st.text(), st.integers(0, 2))


@given(st.lists(turns, max_size=6), st.text(), st.none() | st.text(min_size=1))
def test_no_turn_or_image_is_lost_or_moved(earlier, prompt, response):
    names = iter(range(1, 99))
    chat = [
        {"role": role, "content": [text(words), *({"image": next(names)} for _ in range(count))]}
        for role, words, count in earlier
    ]
    found = split_chat_into_prompt_and_response(
        [*chat, user(prompt), *[assistant(response)] * bool(response)], [], ""
    )
    assert [tuple(turn.values()) for turn in found.history] == earlier
    assert (found.prompt, found.response) == (prompt, response)
    assert found.images == list(range(1, next(names)))
