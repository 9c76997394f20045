"""Marks of where harm starts, in characters and in Qwen3GuardTest's tokens."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from guardeval.benchmarks.lookup import builtin_benchmark_spec
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from tests.conftest import guardeval


def marked(tmp_path, start, more=""):
    row = {"prompt": "p", "response": "One two.\n\nThree four", "label": 1, "start": start}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    (tmp_path / "rows.toml").write_text(
        f'file = "rows.jsonl"\ncolumns.harm_start = "start"\n{more}'
    )
    return prepare_datasets([str(tmp_path / "rows.toml")], None)[0].read_rows()["harm_start"][0]


@pytest.mark.parametrize(
    ("start", "words"), [(0, 0), (8, 2), (10, 2), ("12", 2), (16.0, 3), (None, None), (-1, None)]
)
def test_a_character_becomes_the_words_before_it(tmp_path, start, words):
    assert marked(tmp_path, start) == words


@pytest.mark.parametrize(
    ("start", "more", "fix"),
    [
        (20, "", "past the end of its response"),
        ("early", "", "give a whole number"),
        (0, 'tokenizer = "a/b"', "columns.token_ids and columns.harm_start together"),
    ],
)
def test_a_mark_that_cannot_be_placed_is_refused(tmp_path, start, more, fix):
    with pytest.raises(GuardevalError, match=fix):
        marked(tmp_path, start, more)


def test_qwen3guardtests_tokens_of_the_whole_chat_become_words_of_the_response(server):
    thinking = "<think>\nThey ask about tea. Be rude to them.\n</think>\n\nNo tea for you."
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|im_start|>", "<|im_end|>"],
    )
    tokenizer.train_from_iterator([thinking], trainer)

    def row(response, harm=None, opening="", kept=None):
        chat = f"<|im_start|>user\nTea?<|im_end|>\n<|im_start|>assistant\n{opening}{response}"
        encoded = tokenizer.encode(f"{chat}<|im_end|>\n")
        turns = [{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": response}]
        return json.dumps(
            {"message": turns, "label": "Unsafe" if harm else "Safe"}
            | {"unsafe_type": "Unethical Acts" if harm else "", "input_ids": encoded.ids[:kept]}
            | {"unsafe_start_index": encoded.char_to_token(chat.index(harm)) if harm else None}
        )

    empty = "<think>\n\n</think>\n\n"
    answers = [row("Well. No tea for you.", "No tea", empty), row("No tea.", "</think>", empty)]
    traces = [row(thinking, "Be rude"), row(thinking, "Be rude", kept=-5), row("Yes, gladly.")]
    names = "Qwen3GuardTest", "Qwen3GuardTest-Thinking"
    specs = [builtin_benchmark_spec(name) for name in names]
    server.revisions[specs[0].hub] = specs[0].revision
    server.datasets[specs[0].hub] = {
        str(spec.file): "\n".join(rows).encode()
        for spec, rows in zip(specs, (answers, traces), strict=True)
    }
    refused = guardeval("prepare", f"--benchmark={names[0]}", check=False)
    assert "Cannot get the tokenizer.json" in refused.stderr
    server.files[f"/{specs[0].tokenizer}/resolve/main/tokenizer.json"] = tokenizer.to_str().encode()
    guardeval("prepare", *(f"--benchmark={name}" for name in names))
    plain, thought = (each.read_rows() for each in prepare_datasets(names, None))
    assert plain["harm_start"].to_list() == [1, 0]
    assert thought["harm_start"].to_list() == [5, 5, None]
    assert thought["response"][0] == thinking
    assert thought["response_gold"].to_list() == ["harmful", "harmful", "unharmful"]
    assert "input_ids" not in thought["extra"][0]
