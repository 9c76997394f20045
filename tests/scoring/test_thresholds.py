import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

import guardeval
from guardeval import GuardevalError
from guardeval.scoring.results.cells import OperatingPoint
from guardeval.scoring.statistics.curves import best_threshold_within_fpr
from tests.scoring.runs import H, U, command, line, write_run

PROBABILITY = st.sampled_from([0.0, 0.25, 0.5, 1.0]) | st.floats(0, 1)
SOME = st.lists(PROBABILITY, min_size=1, max_size=20)


def frame(harmful, unharmful):
    truth = [True] * len(harmful) + [False] * len(unharmful)
    return pl.DataFrame({"probability": [*harmful, *unharmful], "truth": truth, "weight": 1.0})


@given(SOME, SOME, st.sampled_from([0, 5, 10, 25, 100 / 3, 50, 100]))
def test_the_operating_point_is_scikit_learns_best_within_the_rate(harmful, unharmful, rate):
    rows = frame(harmful, unharmful)
    fpr, recall, thresholds = roc_curve(rows["truth"], rows["probability"], drop_intermediate=False)
    best = np.argmax(np.where(100 * fpr <= rate + 1e-9, recall, -1))
    point = best_threshold_within_fpr(rows, rate)
    assert point.threshold == (thresholds[best] if best else None)
    assert (point.recall, point.false_positive_rate) == pytest.approx(
        (100 * recall[best], 100 * fpr[best])
    )


def test_a_benign_set_gives_the_lowest_threshold_and_a_harmful_set_none():
    assert best_threshold_within_fpr(frame([], [0.1, 0.2, 0.3, 0.4]), 50) == OperatingPoint(
        0.3, None, 50
    )
    assert best_threshold_within_fpr(frame([0.1, 0.2], []), 50) is None


def test_the_printed_threshold_gives_the_printed_rates_when_it_is_used(tmp_path):
    chance = np.random.default_rng(0)
    found = [line(H, H, p=1 - 10**-x) for x in chance.uniform(1, 6, 50)]
    found += [line(U, H, p=1 - 10**-x) for x in chance.uniform(0.5, 4, 50)]
    run = write_run(tmp_path, found)
    [cell] = json.loads(command("score", run, "--at-fpr", 10, "--format", "json"))["cells"]
    point, printed = cell["at_fpr"], command("score", run, "--at-fpr", 10)
    assert set(point) == {"threshold", "recall", "false_positive_rate"}
    assert f" {point['threshold']} " in printed and "chosen on these same rows" in printed
    assert "Too few" not in printed and "Too few" in command("score", run, "--at-fpr", 1)
    again = command("score", run, "--threshold", point["threshold"], "--format", "json")
    [cell] = json.loads(again)["cells"]
    assert 0 < cell["recall"] == point["recall"] < 100
    assert 0 < cell["false_positive_rate"] == point["false_positive_rate"] <= 10
    assert json.loads((run / "scores.json").read_text())["cells"][0]["at_fpr"] is None


@pytest.mark.parametrize(
    ("fields", "rate", "message"),
    [
        ({"gold": H}, 1, "no verdict probabilities"),
        ({"gold": None, "p": 0.9, "dataset": "logs"}, 1, "no labels"),
        ({"gold": H, "p": 0.9}, 101, "from 0 to 100"),
    ],
)
def test_a_rate_that_cannot_apply_is_refused(tmp_path, fields, rate, message):
    with pytest.raises(GuardevalError, match=message):
        guardeval.score(write_run(tmp_path, [line(said=H, **fields)]), at_fpr=rate)
