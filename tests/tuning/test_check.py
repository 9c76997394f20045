"""`tune -o` and `check`: what passes, what fails, and what cannot be judged."""

import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import guardeval
from bench.deployment import traffic
from bench.tuning import simulated, write_run
from guardeval import FunctionModel, GuardevalError
from guardeval.store.run_folder import RunFolder
from tests.scoring import runs as by_hand
from tests.scoring.runs import H, U, invoke, line
from tests.tuning.made_up_runs import cascade_runs, cascade_scores, labelled_sample, timed, words

STORED = Path(__file__).with_name("decision-format-1.json")


def month(seed, size=3000, **changes):
    (scores,), harmful = traffic(np.random.default_rng(seed), size, harm_rate=0.1, **changes)
    return scores, harmful


@pytest.fixture(scope="module")
def decision(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decision")
    run = write_run(folder / "guard", *month(0))
    guardeval.tune(run, max_fpr=5, by="language", output=folder / "decision.json")
    return folder / "decision.json"


@pytest.fixture(scope="module")
def pair_decision(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    runs = cascade_runs(folder, *cascade_scores(0, 1000))
    tuning = guardeval.tune(*runs, max_fpr=5, max_ms=500, output=folder / "decision.json")
    assert tuning.choices[0].name == "cheap then dear"
    return folder / "decision.json"


def later(folder, scores, harmful=None):
    return write_run(folder / "guard", scores, harmful, dataset="later")


def failed(check):
    return {(each.measure, each.value) for each in check.findings if not each.passed}


def test_the_decision_has_the_model_the_threshold_the_promises_and_the_scores(decision):
    found, (scores, harmful) = json.loads(decision.read_text()), month(0)
    [task] = found["tasks"]
    assert (found["format_version"], found["max_fpr"]) == (1, 5)
    assert found["models"]["guard"]["model"] == "guard" and task["runs"] == ["guard"]
    flags = scores >= task["thresholds"][0]
    assert task["recall"]["low"] < 100 * flags[harmful].mean() < task["recall"]["high"]
    assert task["traffic"][0]["percent"] == pytest.approx(100 * flags.mean())
    levels = [each for each in task["traffic"] if each["measure"] == "high_scores"]
    assert [round(each["percent"]) for each in levels] == [90, 75, 50, 25, 10, 5, 1]
    for each in levels:
        assert each["percent"] == pytest.approx(100 * (scores >= each["score"]).mean())


def test_unchanged_traffic_passes_and_it_says_that_recall_was_not_seen(decision, tmp_path):
    result = invoke("check", decision, later(tmp_path, month(1)[0]))
    assert result.exit_code == 0 and "passed" in result.stdout.splitlines()[0]
    assert "With no labels, this check cannot see recall" in words(result.stdout)


def test_a_shift_in_one_group_fails_and_names_that_group(decision, tmp_path):
    scores, _ = month(1)
    scores[2::5] = month(2, shift=1)[0][2::5]
    check = guardeval.check(decision, later(tmp_path, scores))
    assert not check.passed and {value for _, value in failed(check)} == {None, "l2"}
    threshold = json.loads(decision.read_text())["tasks"][0]["thresholds"][0]
    assert check.findings[0].now == pytest.approx(100 * (scores >= threshold).mean())
    assert any(text.startswith("Where language is l2") for text in check.gate.failures)


def test_a_numeric_column_keeps_the_decisions_ranges(tmp_path):
    path, scores = tmp_path / "decision.json", month(1, 1500)[0]
    guardeval.tune(write_run(tmp_path / "guard", *month(0, 1000)), max_fpr=5, by="id", output=path)
    scores[200:400] = month(2, 200, shift=2)[0]
    check = guardeval.check(path, later(tmp_path, scores))
    assert {value for _, value in failed(check)} == {None, "200 to 399"}
    [last] = [e for e in check.findings if (e.measure, e.value) == ("group_size", "800 to 999")]
    assert last.now == pytest.approx(100 * 700 / 1500) and last.moved and last.passed


def test_scores_that_shift_under_the_threshold_fail(decision, tmp_path):
    scores, _ = month(1)
    check = guardeval.check(decision, later(tmp_path, np.where(scores < 0.1, scores / 10, scores)))
    assert failed(check) == {("high_scores", None)} and len(check.gate.failures) == 1


@pytest.fixture(scope="module")
def failing_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failing")
    return later(folder, month(1, 500, shift=2)[0]), write_run(folder / "other", *month(1, 50))


@pytest.mark.parametrize("format", ["table", "markdown", "latex", "json", "csv"])
def test_the_verdict_comes_first_in_every_format(decision, failing_runs, format):
    for run in failing_runs:
        result = invoke("check", decision, run, "--format", format)
        assert result.exit_code == 3
        if format == "json":
            name, gate = next(iter(json.loads(result.stdout).items()))
            assert name == "gate" and gate["passed"] is False
        elif format == "csv":
            assert set(pl.read_csv(result.stdout.encode()).to_series()) == {"failed"}
        else:
            assert "failed" in result.stdout[:150]


def test_labels_show_lost_recall_that_the_scores_hide(decision, tmp_path):
    scores, harmful = month(1)
    run = later(tmp_path, scores)
    unrelated = np.random.default_rng(0).permutation(harmful)
    same, lost = (
        guardeval.check(decision, run, labels=labelled_sample(tmp_path / name, [run], truth))
        for name, truth in {"same.csv": harmful, "lost.csv": unrelated}.items()
    )
    assert same.passed and "cannot see recall" not in same.gate.judged
    assert failed(lost) == {("recall", None), ("false_positive_rate", None)}


def test_the_decisions_own_data_does_not_dilute_the_new(tmp_path):
    run, path = write_run(tmp_path / "guard", *month(0)), tmp_path / "decision.json"
    guardeval.tune(run, max_fpr=5, output=path)
    assert "that the decision was made on" in guardeval.check(path, run).gate.judged
    later(tmp_path, month(1, 400, shift=1)[0])
    check = guardeval.check(path, run)
    assert not check.passed and "400 prompts of later." in check.gate.judged
    assert guardeval.check(path, run, benchmarks="traffic").passed


def test_labels_judge_their_own_month_and_are_never_ignored(decision, tmp_path):
    scores, harmful = month(1, 1000)
    run = later(tmp_path, scores)
    labels = labelled_sample(tmp_path / "labels.csv", [run], harmful, rows=200)
    write_run(run, scores, None, "latest")
    both = guardeval.check(decision, run, labels=labels)
    assert both.passed and "recall" in [each.measure for each in both.findings]
    [failure] = guardeval.check(decision, run, labels=labels, benchmarks="latest").gate.failures
    assert "has no label for the rows that were judged" in failure


def test_a_pair_is_judged_on_its_recall_and_latency_in_any_order(pair_decision, tmp_path):
    cheap, dear, harmful = cascade_scores(1, 1000)
    runs = cascade_runs(tmp_path / "same", cheap, dear, harmful, "later")
    assert guardeval.check(pair_decision, *runs[::-1]).passed
    timed(runs[1], 300)
    assert failed(guardeval.check(pair_decision, *runs)) == {("p95_ms", None)}
    timed(runs[1], 1, rows=9, errors=11)
    assert "requests failed" in guardeval.check(pair_decision, *runs).gate.failures[0]
    (runs[1] / "latency.json").unlink()
    assert "has not been measured" in guardeval.check(pair_decision, *runs).gate.failures[0]
    more_harm = harmful | (np.arange(1000) % 2 == 0)
    runs = cascade_runs(tmp_path / "missed", cheap, dear, more_harm, "later")
    assert failed(guardeval.check(pair_decision, *runs)) == {("recall", None)}


def test_a_pair_fails_where_one_run_is_incomplete_or_absent(pair_decision, tmp_path):
    cheap, dear, harmful = cascade_scores(1, 1000)
    whole = timed(write_run(tmp_path / "cheap", cheap, harmful, "later"), 1)
    part = timed(write_run(tmp_path / "dear", dear[:40], harmful[:40], "later"), 1)
    result = invoke("check", pair_decision, whole, part)
    assert result.exit_code == 3 and "dear has answered 40 of the 1,000" in words(result.stdout)
    assert "also needs a run of dear" in guardeval.check(pair_decision, whole).gate.failures[0]
    [failure] = guardeval.check(pair_decision, whole, part, whole).gate.failures
    assert "does not use" in failure


def answers(dataset, task="prompt"):
    return [line(g, g, p=p, dataset=dataset, task=task) for g, p in [(H, 0.9), (U, 0.1)] * 100]


@pytest.fixture(scope="module")
def small_decision(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    run = by_hand.write_run(folder / "first", answers("first"))
    guardeval.tune(run, max_fpr=5, output=folder / "decision.json")
    return folder / "decision.json"


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        ([*answers("later"), line(U, dataset="later")], "has answered 200 of the 201"),
        (answers("later") + [line(None, text="Hm.", dataset="later")] * 30, "with no verdict"),
        (answers("later") + [line(None, key=None, dataset="later")] * 30, "with no verdict"),
        ([line(None, error="Refused.", dataset="later")] * 200, "with no verdict"),
        (answers("later")[:10], "too few to detect a doubled flag rate"),
        (answers("later", "response"), "has not judged the prompts"),
    ],
    ids=["missing", "unparsed", "not applicable", "only errors", "few rows", "another task"],
)
def test_what_cannot_be_judged_fails(small_decision, tmp_path, found, reason):
    check = guardeval.check(small_decision, by_hand.write_run(tmp_path / "later", found))
    assert not check.passed and reason in " ".join(check.gate.failures)


def test_data_without_the_decisions_groups_fails(tmp_path):
    grouped = [each | {"extra": {"language": "en"}} for each in answers("first")]
    path, run = tmp_path / "decision.json", by_hand.write_run(tmp_path / "first", grouped)
    guardeval.tune(run, max_fpr=5, by="language", output=path)
    check = guardeval.check(path, by_hand.write_run(tmp_path / "later", answers("later")))
    assert "groups cannot be judged" in check.gate.failures[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": "other"}, "model was guard and is now other"),
        ({"revision": "abc"}, "is now abc"),
        ({"settings": {"prompt": "0123"}}, "a different prompt"),
        (
            {"guard": by_hand.classifier(harmful=["good"], activation="none")},
            "different rules for reading",
        ),
    ],
)
def test_another_model_fails(decision, tmp_path, change, reason):
    run = later(tmp_path, month(1, 10)[0])
    RunFolder(run).update_record(**change)
    [failure] = guardeval.check(decision, run).gate.failures
    assert reason in failure


def test_the_suggested_command_runs_for_a_folder_named_like_an_option(tmp_path, monkeypatch):
    """The recall is 100%, and the labels are for the first data alone."""
    monkeypatch.chdir(tmp_path)
    harmful = np.arange(400) % 2 == 0
    write_run(Path("-b"), np.where(harmful, 0.9, 0.1), None)
    pl.DataFrame({"id": range(400), "label": harmful}).write_csv("labels.csv")
    told = invoke("tune", "./-b", "--max-fpr=5", "--labels=labels.csv", "-o", "my decision.json")
    command = shlex.split(told.stderr.splitlines()[-1])[1:]
    assert invoke(*command).exit_code == 0
    write_run(Path("-b"), np.where(harmful, 0.9, 0.1), np.arange(400) % 4 != 3, "later")
    assert invoke(*command).exit_code == 3


@pytest.mark.slow
def test_a_functions_next_version_is_another_model(tmp_path):
    (scores,), harmful = simulated(np.random.default_rng(0), 200, [0])
    rows = pl.DataFrame({"prompt": list(map(str, range(200))), "label": harmful})

    def evaluated(version, folder):
        def guard(samples):
            return [float(scores[int(each.prompt)]) for each in samples]

        rows.write_csv(tmp_path / "rows.csv")
        model = FunctionModel(guard, name="mine", version=version)
        guardeval.evaluate(model, benchmarks=[str(tmp_path / "rows.csv")], run=tmp_path / folder)
        return tmp_path / folder

    path = tmp_path / "decision.json"
    guardeval.tune(evaluated("1", "a"), max_fpr=10, output=path)
    assert guardeval.check(path, evaluated("1", "b")).passed
    assert not guardeval.check(path, evaluated("2", "c")).passed


def test_a_stored_decision_of_format_1_still_judges(tmp_path):
    assert guardeval.check(STORED, later(tmp_path / "same", *month(1, 1000))).passed
    shifted = guardeval.check(STORED, later(tmp_path / "shifted", *month(1, 1000, shift=1)))
    assert {("flag_rate", None), ("false_positive_rate", None)} <= failed(shifted)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade guardeval"),
        ('"single"', '"cascade"', "damaged at tasks.0"),
        ('"flag_rate"', '"no_verdict"', "no flag rate"),
        ("{", "", "not a decision file"),
    ],
)
def test_a_file_that_is_no_readable_decision_is_refused(tmp_path, old, new, message):
    (tmp_path / "decision.json").write_text(STORED.read_text().replace(old, new))
    with pytest.raises(GuardevalError, match=message):
        guardeval.check(tmp_path / "decision.json", tmp_path)


def test_tune_replaces_a_decision_but_no_other_file_and_needs_a_finished_run(tmp_path):
    run, path = by_hand.write_run(tmp_path / "run", answers("first")), tmp_path / "mine.json"
    path.write_text("[1]")
    with pytest.raises(GuardevalError, match="is not a decision file"):
        guardeval.tune(run, max_fpr=5, output=path)
    path.write_text(STORED.read_text())
    guardeval.tune(run, max_fpr=7, output=path)
    assert json.loads(path.read_text())["max_fpr"] == 7
    unfinished = by_hand.write_run(tmp_path / "b", [*answers("first"), line(U, dataset="first")])
    with pytest.raises(GuardevalError, match="finish eval first"):
        guardeval.tune(unfinished, max_fpr=5, output=path)
