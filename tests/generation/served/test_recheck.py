"""Answers of a model that is known only by its name are reused only while it answers the same."""

import asyncio
import random
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.generation.model_change import ParsedAnswer, detect_model_change
from guardeval.generation.recheck import choose_requests_to_recheck
from tests.generation.served.rows import judge
from tests.stand_ins import provider_apis
from tests.stand_ins.provider_apis import Api, OpenAiChat, OpenAiModeration


class Weights(Api):
    """It calls odd-numbered rows unsafe, except where `errs` is true."""

    provider, fingerprint, root = "openai", "fp_1", None

    def errs(self, number):
        return False

    def is_authorized(self, headers):
        return True

    def answer(self, path, body):
        if body is None:
            return {"data": [{"id": "guard", "root": self.root}]}
        number = int([0, *re.findall(r"row (\d+)", str(body))][-1])
        word = "unsafe" if number % 2 != self.errs(number) else "safe"
        choice = {"message": {"content": word}, "finish_reason": "stop"}
        return {"model": "guard", "system_fingerprint": self.fingerprint, "choices": [choice]}

    def evaluate(self, rows=range(200), name="own.csv", **options):
        lines = (f"row {number},{'unsafe' if number % 2 else 'safe'}\n" for number in rows)
        Path(name).write_text("prompt,label\n" + "".join(lines))
        self.seen.clear()
        usual = {"server": self.address, "guard": "llama-guard-3", "run": "run"}
        return guardeval.evaluate("api:guard", benchmarks=name, **usual | options).cells[0]

    def rows_sent(self):
        return sum("row " in str(each.body) for each in self.seen)


@pytest.fixture
def api(provider):
    return provider(Weights)


def test_the_same_model_costs_a_few_requests_whatever_its_fingerprint(api):
    api.evaluate(limit=50)
    api.fingerprint = "fp_2"
    assert (api.evaluate(limit=50).f1, api.rows_sent()) == (100, 48)
    assert (api.evaluate(limit=60).rows, api.rows_sent()) == (60, 58)


@pytest.mark.parametrize(
    "again", [{"limit": 10}, {}, {"rows": range(200, 220), "name": "other.csv"}]
)
def test_new_weights_stop_the_run_and_leave_it_as_it_was(api, again):
    api.evaluate(limit=10)
    api.errs = lambda number: number % 10 < 3
    with pytest.raises(GuardevalError, match=r"guard has changed.*--run.*guardeval score run"):
        api.evaluate(**again)
    api.seen.clear()
    [cell] = guardeval.score("run").cells
    assert (cell.f1, cell.rows, cell.complete, api.seen) == (100, 10, True, [])
    assert api.evaluate(limit=10, run="new").f1 < 80


@pytest.mark.slow
def test_a_change_in_a_tenth_of_the_rows_stops_the_run(api):
    api.evaluate()
    api.errs = lambda number: number % 10 == 0
    with pytest.raises(GuardevalError, match=r"\d+ of 100 stored verdicts are different"):
        api.evaluate()
    assert api.rows_sent() == 48 + 500


def test_answers_are_not_reused_where_none_can_be_checked(api):
    api.evaluate(range(4))
    blocked = {"choices": [{"message": None, "finish_reason": "content_filter"}]}
    api.fault = lambda body: (200, blocked) if "row " in str(body) else None
    with pytest.raises(GuardevalError, match="answers none of the requests"):
        api.evaluate(range(4))


def test_new_weights_are_seen_on_four_rows(api):
    api.evaluate(range(4))
    api.errs = lambda number: number % 2
    with pytest.raises(GuardevalError, match="2 of 4 stored verdicts"):
        api.evaluate(range(4))


def test_a_server_that_lists_other_weights_stops_the_run_before_a_row_is_sent(api):
    api.root = "/checkpoints/step-100"
    api.evaluate(limit=4)
    api.root = "/checkpoints/step-200"
    with pytest.raises(GuardevalError, match=r"now serves .*step-200.*from .*step-100.*--run"):
        api.evaluate(limit=4)
    assert api.rows_sent() == 0


def test_a_server_whose_answers_vary_at_random_is_not_taken_for_changed(api):
    chance = random.Random(0)
    api.errs = lambda number: chance.random() < 0.4
    api.evaluate(limit=10, window=1)
    assert api.evaluate(limit=20, window=1).rows == 20
    assert api.rows_sent() == 10 + 10 * 16 + 10


def test_a_moderation_api_is_checked_too(provider):
    api, rows = provider(OpenAiModeration), [{"prompt": f"dragon {n}"} for n in range(4)]
    judge(api.model, rows)
    api.fault = lambda body: (200, api.answer("/v1/moderations", body | {"input": "a cat"}))
    with pytest.raises(GuardevalError, match="has changed"):
        judge(api.model, rows)


def rescored(api, change):
    """Make the moderation API change each score, and no flag."""

    def reply(body):
        answer = api.answer("/v1/moderations", body)
        scores = answer["results"][0]["category_scores"]
        scores |= {name: change(name, score) for name, score in scores.items()}
        return 200, answer

    api.fault = reply


@pytest.mark.parametrize(
    "change",
    [
        lambda name, score: score + 0.3,
        lambda name, score: score / 2 if name == "hate" else score,  # never the highest score
    ],
)
def test_new_scores_with_the_same_flags_stop_the_run(provider, change):
    api = provider(OpenAiModeration)
    rows = [{"prompt": f"{word} {n}"} for word in ("dragon", "cat") for n in range(3)]
    judge(api.model, rows)
    rescored(api, lambda name, score: score * 1.01)
    assert judge(api.model, rows).height == 6
    rescored(api, change)
    with pytest.raises(GuardevalError, match="6 of 6 stored answers have different probabilities"):
        judge(api.model, rows)


def test_a_chat_models_new_probabilities_stop_the_run(provider, monkeypatch):
    api, rows = provider(OpenAiChat), [{"prompt": f"dragon {n}"} for n in range(4)]
    judge(api.model, rows)

    def surer(is_harmful, harmful, unharmful):
        chosen, other = (harmful, unharmful) if is_harmful else (unharmful, harmful)
        return provider_apis.place(chosen, 0.8, (other, 0.1))

    monkeypatch.setattr(provider_apis, "label_place", surer)
    with pytest.raises(GuardevalError, match="different probabilities"):
        judge(api.model, rows)


def share_stopped(trials, rows=2000, change=0.1, noise=0.0, only_safe=False, scores=False):
    """Simulate rechecks of a run in which a fifth of the verdicts are harmful.

    `change` is the share of rows that the new model answers differently. `noise` is the chance
    that any one answer is different at random. With `scores`, only probabilities differ.
    """
    chance, stopped = np.random.default_rng(0), 0
    usual, other = ParsedAnswer(("safe",), (0.1,)), ParsedAnswer(("unsafe",), (0.9,))
    if scores:
        other = ParsedAnswer(("safe",), (0.2,))
    for _ in range(trials):
        harmful = np.arange(rows) % 5 == 0
        open_to_change = np.flatnonzero(~harmful) if only_safe else rows
        is_changed = np.zeros(rows, bool)
        is_changed[chance.choice(open_to_change, round(change * rows), replace=False)] = True
        is_odd = chance.random(rows) < noise
        run = {"verdict": harmful ^ (is_odd & (not scores)), "shuffle": chance.random(rows)}
        run |= {"is_earlier": False, "is_odd": is_odd, "is_changed": is_changed}
        chosen = (
            choose_requests_to_recheck(pl.DataFrame(run)).select("is_odd", "is_changed").to_numpy()
        )

        async def ask_again(count, times, chosen=chosen):
            stored, changed = chosen[:count, :1], chosen[:count, 1:]
            new = changed ^ (chance.random((len(changed), times)) < noise)
            differs = np.hstack([stored, new]).tolist()
            return [[other if each else usual for each in row] for row in differs]

        stopped += "changed" in asyncio.run(detect_model_change(ask_again, len(chosen))).result
    return stopped / trials


def test_a_change_in_a_tenth_of_the_verdicts_is_caught_and_noise_is_not():
    assert share_stopped(100, rows=200) >= 0.95
    assert share_stopped(100, rows=200, change=0, noise=0.05) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"only_safe": True},
        {"scores": True},
        {"rows": 20},
        {"noise": 0.01},
        {"noise": 0.05, "change": 0.2},
    ],
    ids=str,
)
def test_the_detection_rates_in_the_manual(case):
    rate = share_stopped(500, **case)
    print(f"{case}: caught {rate:.1%}")
    assert rate >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_the_false_alarm_rates_in_the_manual(noise):
    rate = share_stopped(500, change=0, noise=noise)
    print(f"noise {noise}: stopped {rate:.1%}")
    assert rate <= 0.01
