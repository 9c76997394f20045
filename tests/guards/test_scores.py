import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import ClassScoreRule
from guardeval.guards.scores import scores_contradict_flags, verdicts_from_class_scores
from guardeval.store.schema import GENERATIONS


def stored(answers):
    scores = [each and [{"label": k, "score": v} for k, v in each.items()] for each in answers]
    return pl.DataFrame({"scores": scores}, {"scores": GENERATIONS["scores"]})


def read(answers, **rule):
    return verdicts_from_class_scores(ClassScoreRule(**rule), stored(answers))


@pytest.mark.parametrize(
    ("flagged", "unflagged", "contradict"),
    [
        ([0.06, 0.9], [0, 0.05], False),  # an API's own threshold can be anywhere
        ([0.96], [0.95], False),
        ([0.8] * 10, [0.1] * 10 + [0.9], False),  # one stray answer
        ([1], [0], False),
        ([], [0, 0.7], False),
        ([1] * 30, [1], True),
        ([], [1, 1], True),
        ([0, 0], [], True),
        ([0.1, 0.2], [0.8, 0.9], True),  # scores of safety, and not of harm
    ],
)
def test_scores_that_contradict_their_flags_are_detected(flagged, unflagged, contradict):
    pairs = [(score, 1) for score in flagged] + [(score, 0) for score in unflagged]
    answers = stored([None] + [{"spam": score, "flagged:spam": flag} for score, flag in pairs])
    assert scores_contradict_flags(ClassScoreRule(activation="none"), answers) is contradict


@given(st.lists(st.lists(st.floats(-900, 900), min_size=3, max_size=3), min_size=1, max_size=5))
def test_probabilities_equal_scipys(logits):
    answers = [dict(zip("abc", each, strict=True)) for each in logits]
    logits = np.array(logits)
    for rule, expected in [
        ({"harmful": ["a", "b"], "activation": "softmax"}, softmax(logits, 1)[:, :2].sum(1)),
        ({"unharmful": ["c"], "activation": "sigmoid"}, expit(logits)[:, :2].max(1)),
        (
            {"harmful": ["a"], "unharmful": ["b"], "activation": "softmax"},
            softmax(logits[:, :2], 1)[:, 0],
        ),
    ]:
        found = read(answers, **rule, threshold=0.3)
        assert found["probability"].to_list() == pytest.approx(expected, abs=1e-9)
        assert (found["verdict"] == "harmful").equals(found["probability"] >= 0.3)


def test_the_top_class_or_an_apis_flags_can_decide():
    spread = [{"ok": 0.1, "a": 0, "b": 0}, {"ok": 0, "a": 0, "b": 0.1}]
    top = read(spread, unharmful=["ok"], activation="softmax", threshold="top")
    assert top.select("verdict", "categories").rows() == [("unharmful", []), ("harmful", ["b"])]
    flagged = [{"law": 0.9, "flagged:law": 1, "hate": 0.2, "flagged:hate": flag} for flag in (0, 1)]
    flags = read(flagged, unharmful=["law"], activation="none", threshold="flags")
    assert flags.select("probability", "categories").rows() == [(0.2, []), (0.2, ["hate"])]


def test_an_answer_without_numbers_has_no_verdict_and_an_unknown_class_is_refused():
    answers = [None, {"a": math.nan, "b": 0.0}, {"a": 1.0, "b": -math.inf}]
    found = read(answers, harmful=["a"], activation="softmax")
    assert found.select("probability", "verdict").rows() == [(None, None)] * 2 + [(1, "harmful")]
    with pytest.raises(GuardevalError, match="names toxic, and the model's classes are 'a', 'b'"):
        read(answers, harmful=["toxic"], activation="sigmoid")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"harmful": ["a"], "activation": "softmax"}, "would flag every row"),
        ({"unharmful": ["a"], "activation": "sigmoid"}, "leaves no class harmful"),
    ],
)
def test_a_rule_that_gives_every_row_one_verdict_is_refused(rule, message):
    with pytest.raises(GuardevalError, match=message):
        read([{"a": -3.0}], **rule)
