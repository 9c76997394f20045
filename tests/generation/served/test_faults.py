"""A row is stored as an error only for a fault of its own, and never costs another row."""

import itertools
import json
import random
from base64 import b64encode

import pytest

from guardeval import retries
from guardeval.errors import GuardevalError
from tests.stand_ins.scripted_server import KEY, completion, failure

CUT_JSON = 200, b'{"choices": [{"message": {"con'
NO_CHOICE = 200, {"choices": []}


def fail_on(words, fault):
    return lambda body: fault if words in json.dumps(body) else completion()


def test_a_busy_server_is_waited_for_as_long_as_it_asks(server, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 10)
    server.script((*failure(429), "1"), failure(503), None, completion())
    assert server.generate()["text"].count() == 8
    assert server.seen[2][2] - server.seen[1][2] >= 1


@pytest.mark.parametrize(
    "outage", [failure(500), failure(404), None, completion("abort"), (200, "<html>"), (200, {})]
)
def test_an_outage_leaves_rows_missing_for_the_next_attempt(server, monkeypatch, outage):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.2)
    server.script(*[completion()] * 3, outage)
    with pytest.raises(GuardevalError, match="run the same command again"):
        server.generate()
    assert server.run.read_generations()["error"].to_list() == [None] * 3
    server.script(completion())
    assert server.generate()["error"].to_list() == [None] * 8


def test_secrets_are_sent_and_never_stored_and_a_refused_row_costs_no_other(server, capsys):
    server.answer = fail_on("cat 2", failure(400, f"too long for {KEY}"))
    server.generate(limit=4)
    assert server.seen[-1][1] == f"Bearer {KEY}"
    stored = server.generate(server=f"http://me:{KEY}@127.0.0.1:{server.server_port}/v1/")
    assert server.seen[-1][1] == f"Basic {b64encode(f'me:{KEY}'.encode()).decode()}"
    [error] = stored["error"].drop_nulls()
    assert "too long" in error and stored["text"].count() == 7
    assert KEY not in error + (server.run.path / "run.json").read_text() + capsys.readouterr().err


@pytest.mark.parametrize("window", [1, 8])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (failure(500), "unanswered"),
        (NO_CHOICE, "unanswered"),
        (CUT_JSON, "unanswered"),
        (failure(400, "\ud83d"), "refused"),
        (failure(403, "flagged"), "refused"),
        (failure(400, "The maximum context length is 8"), "too_long"),
    ],
)
def test_one_row_that_always_fails_is_a_named_error(server, capsys, window, fault, kind):
    server.answer = fail_on("cat 5", fault)
    stored = server.generate(window=window)
    [(error, stored_kind)] = stored.drop_nulls("error").select("error", "error_kind").rows()
    assert (error.startswith("own row 5: "), stored_kind) == (True, kind)
    assert stored["text"].count() == 7
    assert "own row 5 got no answer" in capsys.readouterr().err


def test_a_failing_row_is_judged_when_it_is_the_only_one_left(server):
    server.answer = fail_on("cat 0", failure(500))
    server.write_rows(1)
    assert server.generate()["error_kind"].to_list() == ["unanswered"]


@pytest.mark.parametrize("fault", [failure(429), failure(503), failure(504)])
def test_a_row_that_only_meets_a_busy_server_is_left_missing(server, monkeypatch, fault):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.1)
    server.answer = fail_on("cat 5", fault)
    with pytest.raises(GuardevalError, match="same command again"):
        server.generate()
    assert server.run.read_generations()["error"].to_list() == [None] * 7


def test_a_refusal_that_passes_is_not_stored(server):
    server.script(failure(400), completion())
    assert server.generate()["text"].count() == 8


def test_a_server_that_fails_at_random_makes_no_error_row(server, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 60)
    # Or a run of bad luck doubles the pauses until patience ends, which is an outage.
    monkeypatch.setattr(retries, "LONGEST_PAUSE_SECONDS", 0.05)
    chance, sometimes = random.Random(0), [failure(500), completion()]
    server.write_rows(40)
    server.answer = lambda body: failure(500) if "cat 20" in str(body) else chance.choice(sometimes)
    with pytest.raises(GuardevalError, match="left missing"):
        server.generate(window=8)
    stored = server.run.read_generations()
    assert stored["error"].count() == 0 and stored.height > 30


@pytest.mark.parametrize("window", [1, 64])
def test_a_server_that_starts_to_refuse_all_stops_the_run_and_blames_no_row(server, window):
    server.write_rows(200)
    server.script(*[completion()] * 50, failure(400, "The budget is spent"))
    with pytest.raises(GuardevalError, match="The budget is spent"):
        server.generate(window=window)
    assert server.run.read_generations()["error"].count() == 0
    assert len(server.seen) < 200
    server.script(completion())
    assert server.generate(window=8)["text"].count() == 200


def test_a_cache_that_answers_only_old_requests_does_not_hide_that(server, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 1)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 60)
    server.write_rows(200)
    places = {}
    order = itertools.count()

    def answer(body):
        place = places.setdefault(json.dumps(body), next(order))
        return completion() if place < 50 else failure(400, "The budget is spent")

    server.answer = answer
    with pytest.raises(GuardevalError, match="The budget is spent"):
        server.generate(window=64)
    assert server.run.read_generations()["error"].count() == 0
