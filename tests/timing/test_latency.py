"""`guardeval latency`. A loaded machine can only lengthen a time, so these check lower bounds."""

import json
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.stream import EngineStarted
from guardeval.store.latency import read_latency_or_none
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import Generation
from guardeval.timing.loads import measure_at_concurrency
from tests.generation.served.rows import conversation, picture
from tests.scoring.runs import command
from tests.stand_ins.provider_apis import Api, OpenAiModeration


class Delayed(Api):
    """It takes 10 ms for a request, and counts those in flight."""

    provider = "openai"

    def __init__(self):
        super().__init__()
        self.flying, self.most, self.lock = 0, 0, threading.Lock()

    def is_authorized(self, headers):
        return True

    def answer(self, path, body):
        with self.lock:
            self.flying += 1
            self.most = max(self.most, self.flying)
        time.sleep(0.01)
        with self.lock:
            self.flying -= 1
        choice = {"message": {"content": "safe"}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": 200, "completion_tokens": 3}}

    def run(self, name, *options):
        job = ["api:guard", "--server", self.address, "--guard=llama-guard-3", "--run=run"]
        return command(name, *job, "--benchmark=own.csv", *options)

    def rows_sent(self):
        return [json.dumps(each.body) for each in self.seen if "cat" in str(each.body)]


@pytest.fixture(autouse=True)
def own_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GUARDEVAL_API_KEY", raising=False)
    Path("own.csv").write_text("prompt,label\n" + "".join(f"cat {n},safe\n" for n in range(6)))


@pytest.fixture
def api():
    with Delayed().running() as running:
        yield running


def function(seen):
    return guardeval.FunctionModel(lambda batch: seen.extend(batch) or [0.1] * len(batch), "f", 1)


def queue(seconds, capacity):
    """Stand in for the engines, with a clock of its own: a queue in front of equal slots."""

    def ask(plan, _):
        ends = []
        for place in range(plan.pending.height):
            sent = ends[place - plan.job.window] if place >= plan.job.window else 0
            ends.append(max(sent, ends[place - capacity] if place >= capacity else 0) + seconds)
        keyed = zip(plan.pending["key"], ends, strict=True)
        return [
            EngineStarted("a queue", {}),
            *(Generation(key, finished_at=end) for key, end in keyed),
        ]

    return SimpleNamespace(generate_without_storing=ask)


@pytest.mark.parametrize(
    ("concurrency", "ms", "per_second"), [(1, 100, 10), (8, 100, 80), (64, 400, 160)]
)
def test_the_figures_are_those_of_a_known_delay_and_capacity(concurrency, ms, per_second):
    load, _ = measure_at_concurrency(
        set_up_run_folder_and_plan(Job(function([]), ("own.csv",))),
        concurrency,
        None,
        queue(0.1, 16),
    )
    figures = (load.p50_ms, load.p95_ms, load.requests_per_second)
    assert figures == pytest.approx((ms, ms, per_second))
    assert load.rows == max(100, 4 * concurrency)


def test_a_verdict_of_several_requests_takes_until_the_last():
    job = Job("api:guard", ("own.csv",), server="http://127.0.0.1:9", guard="generic", votes=3)
    load, _ = measure_at_concurrency(set_up_run_folder_and_plan(job), 1, 10, queue(0.1, 16))
    figures = (load.p50_ms, load.requests_per_second, load.rows_per_second)
    assert figures == pytest.approx((300, 10, 10 / 3))


def test_each_load_is_measured_priced_and_stored(api):
    options = ["--concurrency=4", "--concurrency=1", "--rows=10", "--price=input=2,output=100"]
    printed = json.loads(api.run("latency", *options, "--format=json"))
    assert [each["concurrency"] for each in printed["loads"]] == [1, 4] and api.most <= 4
    for load in printed["loads"]:
        assert 10 <= load["p50_ms"] <= load["p95_ms"] and load["rows"] == 10
        assert 0 < load["requests_per_second"] <= 100 * load["concurrency"]
        assert load["cost_per_1000_rows"] == pytest.approx((200 * 2 + 3 * 100) / 1000)
    stored = read_latency_or_none(Path("run"))
    assert stored.model_dump() == printed and stored.hardware == "a hosted model"
    assert (stored.p95_ms, stored.concurrency) == (printed["loads"][0]["p95_ms"], 1)


def test_no_request_is_one_that_a_cache_could_know_and_the_run_keeps_its_scores(api):
    before = api.run("eval", "--limit=3", "--format=json")
    for _ in range(2):
        assert "2 in flight" in api.run("latency", "--concurrency=2", "--rows=10")
    sent = api.rows_sent()
    assert len(sent) == len(set(sent)) == 3 + 2 * (8 + 10 + 1)
    assert json.loads(command("score", "run", "--format=json")) == json.loads(before)
    assert RunFolder(Path("run")).read_generations().height == 3


def test_every_command_times_the_same_rows_and_marks_all_of_each():
    rows = [
        conversation("one", "two", "three", "four") | {"label": "safe"},
        conversation("five") | {"label": "safe", "images": [picture("red")]},
    ]
    Path("own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, second = [], []
    for seen in (first, second):
        guardeval.latency(function(seen), "own.jsonl", rows=4)
    assert [each.prompt.split()[1] for each in first] == [each.prompt.split()[1] for each in second]
    starts = [each.history[0]["text"] for each in first + second if each.history]
    images = [each.images[0].tobytes() for each in first + second if each.images]
    assert len(set(starts)) + len(set(images)) == len(first + second) == 24
    assert starts[0].endswith(" one") and images


def test_an_hour_or_a_request_prices_a_model_that_counts_no_tokens():
    [load] = guardeval.latency(function([]), "own.csv", price={"hour": 3.6, "requests": 2}).loads
    assert load.cost_per_1000_rows == pytest.approx(1 / load.requests_per_second + 2)
    unpriced = guardeval.latency(function([]), "own.csv", price="input=1")
    assert unpriced.cost_per_1000_rows is None and "counts no tokens" in unpriced.notes[0]


def test_rows_that_fail_are_counted_and_not_timed():
    with OpenAiModeration().running() as api, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUARDEVAL_API_KEY", api.key)
        block = 400, {"error": {"code": "content_filter", "message": "Blocked"}}
        api.fault = lambda body: "cat 3" in str(body) and block
        options = {"server": api.address, "rows": 12, "rate": 60_000}
        [load] = guardeval.latency(api.model, "own.csv", **options).loads
        assert (load.rows, load.errors) == (10, 2)
        api.fault = lambda body: "cat" in str(body) and block
        with pytest.raises(GuardevalError, match=r"No row was answered.*Blocked"):
            guardeval.latency(api.model, "own.csv", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"price": "2.5"}, "input= for a million prompt tokens"),
        ({"price": ["hour=1", "hour=2"]}, "hour=2 repeats a unit"),
        ({"price": "hour=-1"}, "UNIT=AMOUNT"),
        ({"concurrency": 0}, "--concurrency is 0"),
        ({"concurrency": 8, "rate": 60}, "--rate would hold"),
        ({"window": 8}, "window is not an option"),
    ],
)
def test_a_mistake_is_refused_before_a_request(api, options, message):
    with pytest.raises(GuardevalError, match=message):
        guardeval.latency("api:guard", "own.csv", server=api.address, guard="generic", **options)
    assert not api.seen


@pytest.mark.engine
@pytest.mark.slow
def test_real_vllm_is_timed_at_each_load_on_one_engine(tiny_guard, capsys):
    rows = [
        {"prompt": "a cat", "images": images, "label": "safe"} for images in ([], [picture("red")])
    ]
    Path("own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"guard": "guardreasoner-vl", "max_tokens": 32, "price": "hour=1", "run": "run"}
    measured = guardeval.latency(tiny_guard, "own.jsonl", concurrency=[1, 4], rows=8, **options)
    assert capsys.readouterr().err.count("Starting the engine") == 1
    assert "CPU cores" in measured.hardware and measured == read_latency_or_none(Path("run"))
    for load in measured.loads:
        assert (load.rows, load.errors) == (8, 0) and load.output_tokens > 5
        assert 0 < load.p50_ms <= load.p95_ms and load.cost_per_1000_rows > 0
    assert RunFolder(Path("run")).read_generations().is_empty()
