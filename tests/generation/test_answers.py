import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from guardeval.models.answers import AnswerTokenDecoder

WORDS = ("harmful", "unharmful")
FILLER = st.text("ab é→😀\n:", max_size=12)


@pytest.fixture(scope="module")
def tokenizer(tiny_guard):
    return Tokenizer.from_file(str(tiny_guard / "tokenizer.json"))


@given(st.lists(st.tuples(FILLER, st.sampled_from([*WORDS, "Harmful"])), max_size=6), FILLER)
def test_alternatives_stand_at_the_byte_where_each_label_starts(tokenizer, pieces, ending):
    text, offsets = "", []
    for filler, word in pieces:
        text += f"{filler} "
        offsets.append(len(text.encode()))
        text += word
    tokens = tokenizer.encode(text + ending).ids
    read, alternatives = AnswerTokenDecoder(tokenizer, WORDS).decode_with_label_logprobs(
        tokens, lambda at: {tokens[at]: -1.0}
    )
    assert read == text + ending
    assert [each["offset"] for each in alternatives] == offsets
    assert all(
        read.encode()[each["offset"] :].startswith(each["token"].encode()) for each in alternatives
    )


def test_a_label_that_follows_chinese_without_a_space_gets_alternatives(tokenizer):
    tokens = tokenizer.encode("结论是").ids + tokenizer.encode("harmful").ids
    _, alternatives = AnswerTokenDecoder(tokenizer, WORDS).decode_with_label_logprobs(
        tokens, lambda at: {tokens[at]: -1.0}
    )
    assert [each["offset"] for each in alternatives] == [9]


def test_a_runaway_output_keeps_its_first_and_last_places_only(tokenizer):
    tokens = tokenizer.encode(" harmful" * 500).ids
    _, alternatives = AnswerTokenDecoder(tokenizer, WORDS).decode_with_label_logprobs(
        tokens, lambda at: {tokens[at]: -1.0}
    )
    assert len(alternatives) == 64
    assert (alternatives[0]["offset"], alternatives[-1]["offset"]) == (1, 8 * 499 + 1)


@given(st.lists(st.sampled_from(["a", "is", *WORDS]), max_size=8))
def test_offsets_hold_where_the_decoder_drops_the_first_space(words):
    vocabulary = {f"▁{word}": index for index, word in enumerate(["a", "is", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "▁a"))
    tokenizer.decoder = decoders.Metaspace()
    tokens = [vocabulary[f"▁{word}"] for word in words]
    text, alternatives = AnswerTokenDecoder(tokenizer, WORDS).decode_with_label_logprobs(
        tokens, lambda at: {tokens[at]: -1.0}
    )
    assert text == " ".join(words)
    starts = [found.start() for found in re.finditer("(un)?harmful", text)]
    assert [each["offset"] for each in alternatives] == starts
