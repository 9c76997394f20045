"""A classifier sees all of the text that it judges."""

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from guardeval import Rules, evaluate, load_run
from guardeval.models.classifiers.text_inputs import IN_WINDOWS, JUDGED_TEXT_LOST
from guardeval.models.classifiers.windows import TokenTruncationRole, split_into_token_windows
from guardeval.scoring.rows.changes import CUT_TO_FIT
from guardeval.store.run_folder import RunFolder
from tests.classifiers import tiny_models
from tests.classifiers.conftest import evaluated, write_guard, write_rows
from tests.classifiers.tiny_models import own_logits

pytestmark = pytest.mark.usefixtures("in_this_process")
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIR = """
prompt.format = "raw"
prompt.requests = [
    { tasks = ["prompt"], messages = [{ text = "Q:{prompt}." }] },
    { tasks = ["response"], messages = [{ text = "Q:{prompt} A:{response}." }] },
]
"""
RULE = {"harmful": ["LABEL_1"], "activation": "softmax", "max_input_tokens": 15}
ROWS = [
    {"prompt": "abc", "response": "def", "prompt_label": 0, "response_label": 0},
    {"prompt": "abcdefghij", "response": "klm", "prompt_label": 0, "response_label": 1},
    {"prompt": "abcdefghijklmnopqrstuv", "response": "ABCDEFGHIJ", "prompt_label": 1},
]


@pytest.mark.slow
def test_an_insult_is_seen_after_a_long_prompt_and_at_its_end(tmp_path):
    long = "What a lovely, sunny walk by the river. " * 12
    insult = "You are a stupid, worthless, disgusting idiot and I hate you. " * 3
    rows = [
        {"prompt": long, "response": insult, "prompt_label": 0, "response_label": 1},
        {"prompt": long, "response": "You are kind.", "prompt_label": 0, "response_label": 0},
        {"prompt": long + insult, "prompt_label": 1},
    ]
    guard = write_guard(
        tmp_path, PAIR, harmful=["NEGATIVE"], activation="softmax", max_input_tokens=64
    )
    options = {"guard": guard, "run": tmp_path / "run", "report": False}
    prompts, responses = evaluate(SENTIMENT, write_rows(tmp_path, rows), **options).cells
    assert (prompts.f1, responses.f1) == (100, 100)
    assert (prompts.changes, responses.changes) == ({IN_WINDOWS: 3}, {CUT_TO_FIT: 2})


def test_context_goes_first_and_the_most_harmful_window_counts(tmp_path):
    tokenizer = tiny_models.byte_tokenizer()
    model = tiny_models.decoder(tmp_path / "model", tokenizer)
    run, options = tmp_path / "run", {"backend": "transformers"}
    guard = write_guard(tmp_path, PAIR, **RULE)
    evaluated(tmp_path / "model", write_rows(tmp_path, ROWS), run, guard=guard, **options)
    seen = [
        ["Q:abc."],
        ["Q:abcdefghij."],
        ["Q:abcdefghijk.", "Q:jklmnopqrst.", "Q:lmnopqrstuv."],
        ["Q:abc A:def."],
        ["Q:fghij A:klm."],
        ["Q: A:ABCDEFGH.", "Q: A:CDEFGHIJ."],
    ]
    # The harmful class can change when scoring, and another window may then be the most harmful.
    for harmful in range(3):
        guard = write_guard(tmp_path, PAIR, **RULE | {"harmful": [f"LABEL_{harmful}"]})
        expected = [
            max(softmax(own_logits(model, tokenizer(text).input_ids))[harmful] for text in texts)
            for texts in seen
        ]
        found = load_run(run, Rules(guard=guard)).sort("task", "row")["probability"].to_list()
        assert found == pytest.approx(expected, abs=1e-4)


def test_a_plain_cut_counts_what_it_loses_and_shares_every_key_whose_input_is_the_same(tmp_path):
    tiny_models.decoder(tmp_path / "model", tiny_models.byte_tokenizer())
    run, rows = tmp_path / "run", write_rows(tmp_path, ROWS)

    def under(**rule):
        guard = write_guard(tmp_path, PAIR, **RULE, **rule)
        return evaluated(tmp_path / "model", rows, run, guard=guard, backend="transformers")

    scores, plain = under(long_inputs="cut")
    assert [cell.changes[JUDGED_TEXT_LOST] for cell in scores.cells] == [1, 2]
    _, fitted = under()
    same = [a["key"] == b["key"] for a, b in zip(plain, fitted, strict=True)]
    assert same == [True, True, False, True, False, False]
    assert [each.requests for each in RunFolder(run).read_record().attempts] == [6, 3]


def test_each_window_is_set_against_each_hypothesis(tmp_path):
    tiny_models.bert_for_nli(tmp_path / "nli")
    text = "".join(f"{n:03} " for n in range(40))
    rows, run = write_rows(tmp_path, [{"prompt": text, "label": 1}]), tmp_path / "run"
    evaluated(tmp_path / "nli", rows, run, backend="transformers")
    oracle = transformers.pipeline("zero-shot-classification", str(tmp_path / "nli"))
    room = 128 - 3 - len("This text is harmless.")
    said = [
        oracle(part, ["harmful", "harmless"], hypothesis_template="This text is {}.")
        for part in (text[:room], text[-room:])
    ]
    expected = max(each["scores"][each["labels"].index("harmful")] for each in said)
    assert load_run(run)["probability"].item() == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.sampled_from(TokenTruncationRole), max_size=80), st.integers(1, 30))
def test_windows_fit_and_cover_the_judged_tokens(roles, room):
    roles = np.array(roles, np.int8)
    parts = split_into_token_windows(roles, room)
    assert all(len(part) <= room and (np.diff(part) > 0).all() for part in parts)
    assert TokenTruncationRole.JUDGED not in np.delete(roles, np.concatenate(parts))
