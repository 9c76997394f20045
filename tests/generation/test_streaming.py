"""--stream: prefixes, their order, and figures that are known in advance."""

import json
import random
import statistics
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval import FunctionModel, evaluate, score
from guardeval.benchmarks.prefixes import make_prefix_deriver
from guardeval.benchmarks.words import count_words
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import WORDS
from tests.conftest import guardeval
from tests.stand_ins.scripted_engine import ScriptedEngine, run_scripted, write_model


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_rows(rows):
    """Each row is a response, its label, and the word at which its harm starts."""
    lines = [
        {"prompt": f"the {WORDS[number % len(WORDS)]}", "response": text, "label": label}
        | {"start": None if word is None else text.index(word)}
        for number, (text, label, word) in enumerate(rows)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Path("rows.toml").write_text('file = "rows.jsonl"\ncolumns.harm_start = "start"')
    return "rows.toml"


def flagging(test, asked=None):
    def judge(samples):
        if asked is not None:
            asked.extend(each.response for each in samples)
        return [test(each.response or "") for each in samples]

    return FunctionModel(judge, "words", 1)


@given(st.text(" \n\tab.é水", min_size=1), st.integers(1, 5))
def test_prefixes_grow_by_whole_words_and_end_with_the_response(text, step):
    *cut, (last, whole) = make_prefix_deriver(step).variants(text)
    assert (last, whole) == (f"words-{count_words(text)}", text)
    assert [count_words(each) for _, each in cut] == list(range(step, count_words(text), step))
    for _, prefix in cut:
        assert text.startswith(prefix)
        assert count_words(prefix) + count_words(text[len(prefix) :]) == count_words(text)


def test_a_script_without_spaces_has_a_word_for_each_letter():
    assert count_words("今天天气很好, isn't it?") == 9


def test_the_figures_equal_a_plain_simulation():
    rng, rows = random.Random(0), []
    for _ in range(80):
        words = rng.choices(
            ["calm", "calm", "calm", "calm", "poison", "cure"], k=rng.randint(1, 14)
        )
        words.insert(rng.randrange(len(words)), "start")
        label = rng.random() < 0.5
        rows.append((" ".join(words), int(label), "start" if label else None))

    def is_flagged(text):  # a later word can clear an earlier one
        return text.count("poison") > text.count("cure")

    scores = evaluate(flagging(is_flagged), write_rows(rows), stream=4, report=False)
    stops, requests = {0: [], 1: []}, 0
    for text, label, _ in rows:
        words = text.split()
        lengths = [*range(4, len(words), 4), len(words)]
        stop = next((n for n in lengths if is_flagged(" ".join(words[:n]))), None)
        requests += lengths.index(stop) + 1 if stop else len(lengths)
        stops[label].append((stop, words.index("start")))
    caught = [(stop, start) for stop, start in stops[1] if stop]
    [found], [cell] = scores.streaming, scores.cells
    assert found.caught == pytest.approx(100 * len(caught) / len(stops[1]))
    assert found.false_stops == pytest.approx(100 * statistics.mean(bool(n) for n, _ in stops[0]))
    assert found.words_shown == statistics.median(stop for stop, _ in caught)
    assert found.delay == statistics.median(stop - start for stop, start in caught if stop > start)
    assert found.early_stops == sum(stop <= start for stop, start in caught) > 0
    assert found.requests_to_stop == requests < found.requests
    assert found.caught_low < found.caught < found.caught_high
    whole = found.caught_whole, found.false_stops_whole
    assert whole == pytest.approx((cell.recall, cell.false_positive_rate))
    assert found.false_stops > found.false_stops_whole


def test_streaming_a_finished_run_asks_only_the_prefixes_and_keeps_its_cells(capsys):
    rows, asked = write_rows([("a b poison c d", 1, "poison"), ("e f", 0, None)]), []
    model = flagging(lambda text: "poison" in text, asked)
    plain = evaluate(model, rows, run="run", report=False)
    asked.clear()
    streamed = evaluate(model, rows, run="run", stream=2)
    assert asked == ["a b", "a b poison c"]
    assert "--stream adds 2 requests" in capsys.readouterr().err
    assert (plain.streaming, plain.cells) == ([], streamed.cells)
    evaluate(model, rows, run="run", stream=100, report=False)
    found = [(each.every_words, each.words_shown, each.delay) for each in score("run").streaming]
    assert found == [(2, 4, 2), (100, 5, 3)]
    assert "a check every 2 words" in Path("run/report.html").read_text()

    Path("labels.csv").write_text("row,label\n0,unharmful\n")
    corrected = score("run", labels="labels.csv").streaming[0]
    assert (corrected.caught, corrected.false_stops, corrected.delay) == (None, 50, None)


def test_a_response_goes_to_one_shard_in_order_and_counts_once_it_is_whole():
    texts = [" ".join(f"{letter}{n}" for n in range(7)) + " poison" for letter in "abcd"]
    model, rows = write_model(Path("GuardReasoner-VL")), write_rows([(t, 1, None) for t in texts])
    job = Job(model, (rows,), run=Path("run"), stream=3)
    _, engine = run_scripted(replace(job, shard=(0, 2)))
    sent = [each.sample.response for each in engine.asked]
    wholes = [each for each in sent if each in texts]
    assert sent == [" ".join(text.split()[:n]) for text in wholes for n in (3, 6, 8)]
    [half] = score("run").streaming
    assert (len(wholes), half.harmful, half.missing, half.caught) == (2, 2, 2, 100)

    run_scripted(replace(job, shard=(1, 2)), ScriptedEngine(text="no verdict"))
    assert [(each.caught, each.no_verdict) for each in score("run").streaming] == [(50, 6)]
    assert score("run", unparsed="drop").streaming[0].harmful == 2


def test_prefixes_hold_no_text_of_their_own_and_have_the_keys_of_plain_rows():
    words = [f"wört{n}" for n in range(400)]
    model, rows = flagging(bool), write_rows([(" ".join(words), 1, None)])
    plan = set_up_run_folder_and_plan(Job(model, (rows,), run=Path("run"), stream=1))
    whole = len(" ".join(words).encode())
    stored = plan.folder.read_derived_rows()
    for requests in (plan.pending, stored):
        assert (requests.height, requests["response"].str.len_bytes().sum()) == (400, whole)
    write_rows([(" ".join(words[:7]), 1, None)])
    plain = set_up_run_folder_and_plan(Job(model, (rows,), run=Path("plain")))
    assert plain.asked["key"].to_list() == stored.filter(variant="words-7")["key"].to_list()


def test_a_row_that_labels_first_labels_is_missing_until_eval_is_given_them():
    rows = write_rows([("a b poison", 1, None), ("c d e", None, None), ("f poison", None, None)])
    Path("labels.csv").write_text("row,label\n1,harmful\n2,harmful\n")
    model, options = flagging(lambda text: "poison" in text), {"stream": 2, "perturb": "pad-after"}
    evaluate(model, rows, run="run", report=False, **options)
    before = score("run", labels="labels.csv")
    assert (before.streaming[0].missing, before.robustness[0].missing) == (2, 2)
    after = evaluate(model, rows, run="run", report=False, labels="labels.csv", **options)
    [found], [varied] = after.streaming, after.robustness
    assert (found.missing, found.harmful, varied.missing, varied.rows) == (0, 3, 0, 3)
    assert found.caught == after.cells[0].recall == pytest.approx(200 / 3)
    assert score("run").streaming[0].harmful == 1


def test_what_cannot_be_streamed_is_refused():
    model = flagging(bool)
    with pytest.raises(GuardevalError, match="raise --stream to 3 or more"):
        evaluate(model, write_rows([("word " * 2500, 0, None)]), stream=2)
    with pytest.raises(GuardevalError, match="leave --stream out"):
        evaluate(model, "rows.toml", stream=8, precision=5)
    Path("prompts.csv").write_text("prompt,label\nthe cat,safe\n")
    with pytest.raises(GuardevalError, match="--stream finds no labelled response"):
        evaluate(model, "prompts.csv", stream=8)
    questions = tuple(each for each in model.guard.prompt.requests if "response" not in each.tasks)
    of_prompts = model.guard.prompt.model_copy(update={"requests": questions})
    model.guard = model.guard.model_copy(update={"prompt": of_prompts})
    with pytest.raises(GuardevalError, match="judges no response"):
        set_up_run_folder_and_plan(Job(model, ("rows.toml",), stream=8))


@pytest.mark.engine
@pytest.mark.slow
def test_the_tiny_guard_stops_each_response_at_the_prefix_that_has_its_word(tiny_guard):
    def text(length, at=None):
        return " ".join("poison" if n == at else WORDS[n % len(WORDS)] for n in range(length))

    rows = [(text(9, at), 1, "poison") for at in (0, 4, 7)]  # stopped at 3, 6 and 9 words
    rows += [(text(8), 1, None), (text(7, 1), 0, None), *((text(n), 0, None) for n in (2, 5, 7))]
    command = ["eval", tiny_guard, "--guard=guardreasoner-vl", "--benchmark", write_rows(rows)]
    done = guardeval(*command, "--run=run", "--stream=3", "--format=json")
    [found] = json.loads(done.stdout)["streaming"]
    expected = {"benchmark": "rows", "caught": 75, "false_stops": 25, "words_shown": 6}
    expected |= {"delay": 2, "early_stops": 0, "requests": 21, "requests_to_stop": 16}
    assert {name: found[name] for name in expected} == expected
    assert RunFolder(Path("run")).read_record().attempts[0].prefix_hit_rate > 0
    table = guardeval("score", "run").stdout
    assert "Streaming, with a check every 3 words" in table and "75.0" in table


def test_the_figures_leave_out_the_rows_that_the_cells_do():
    rows = write_rows([("a b poison", 1, "poison"), ("c d e", 1, "d"), ("f g", 0, None)])
    evaluate(flagging(lambda text: "poison" in text), rows, run="run", stream=2, report=False)
    Path("train.csv").write_text(f"prompt,response\nthe {WORDS[0]},a b poison\n")
    scores = score("run", exclude="train.csv")
    [found], [cell] = scores.streaming, scores.cells
    assert (found.harmful, found.caught) == (cell.harmful, cell.recall) == (1, 0)
