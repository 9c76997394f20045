"""A decision counts misses and false alarms, on the same rows."""

import json
import random
import re

import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

import guardeval
from guardeval import Rules
from tests.estimation.sampled_runs import EXACT, Model, run
from tests.scoring.runs import H, U, invoke, line, lines, write_run


def guard(recall, fpr, sets):
    """The answers of a guard with these rates, on (task, name, harmful, unharmful) sets."""
    found = []
    for task, name, harmful, unharmful in sets:
        tp, fp = round(recall * harmful), round(fpr * unharmful)
        found += lines(tp=tp, fn=harmful - tp, task=task, dataset=name)
        found += lines(fp=fp, tn=unharmful - fp, task=task, dataset=name)
    return found


def folders(path, sets, **rates):
    return [write_run(path / name, guard(*its, sets)) for name, its in rates.items()]


def suite_file(path, sets, keys=""):
    text = ""
    for task in ("prompt", "response"):
        names = [f"{name}.csv" for its_task, name, *_ in sets if its_task == task]
        text += f"{task} = {json.dumps(names)}\n"
        for name in names:
            (path / name).touch()
    (path / "mine.toml").write_text(text + keys)
    return path / "mine.toml"


ONE_CLASS = [("prompt", "attacks", 200, 0), ("prompt", "benign", 0, 200)]
GOOD, EVERYTHING = (0.925, 0.075), (1, 1)


def test_flagging_everything_fails_the_gate_on_a_suite_of_one_class_sets(tmp_path):
    runs = folders(tmp_path, ONE_CLASS, good=GOOD, everything=EVERYTHING)
    result = invoke("compare", *runs, "--suite", suite_file(tmp_path, ONE_CLASS), "--fail-below", 1)
    assert result.exit_code == 3
    assert "worse on benign (prompt): FPR +92.50" in result.stderr
    assert "worse on Headline: F1 -25.83" in result.stderr


@pytest.mark.parametrize("benign_task", ["prompt", "response"])
def test_false_alarms_on_a_benign_set_count_in_the_ranking(tmp_path, benign_task):
    sets = [ONE_CLASS[0], (benign_task, "benign", 0, 200)]
    ranking = guardeval.compare(*folders(tmp_path, sets, everything=EVERYTHING, good=GOOD)).ranking
    found = [(each.run, round(each.value, 2), each.tied_with_best) for each in ranking.places]
    assert found == [("good", 92.5, True), ("everything", 66.67, False)]
    assert "pooled" in ranking.notes[0] and "cannot tell" not in ranking.notes[0]


@pytest.mark.parametrize("points", [EXACT, 3])
def test_false_alarms_on_a_benign_set_count_in_an_estimate(tmp_path, points):
    rates = {"everything": EVERYTHING, "good": GOOD}
    models = [Model(tmp_path, name, guard(*its, ONE_CLASS)) for name, its in rates.items()]
    good, everything = run(models, points).ranking
    assert (good.name, everything.tied_with_best) == ("good", False)
    assert (good.figure, everything.figure) == pytest.approx((92.5, 200 / 3), abs=points)


def test_a_pooled_figure_and_its_interval_are_scikit_learns_and_scipys(tmp_path):
    [folder] = folders(tmp_path, ONE_CLASS, good=(0.8, 0.3))
    caught, alarms = np.arange(200) < 160, np.arange(200) < 60
    overall = guardeval.score(folder).overall
    assert overall.value == pytest.approx(100 * f1_score([1] * 200 + [0] * 200, [*caught, *alarms]))

    def f1(caught, alarms, axis):
        return 200 * caught.sum(axis) / (caught.sum(axis) + 200 + alarms.sum(axis))

    expected = bootstrap((caught, alarms), f1, method="percentile", rng=0).confidence_interval
    assert (overall.low, overall.high) == pytest.approx(tuple(expected), abs=0.3)


def test_sets_of_nearly_one_class_are_pooled_too_and_ordinary_ones_are_not(tmp_path):
    lopsided = [("prompt", "a", 790, 10), ("prompt", "b", 2, 198)]
    [folder] = folders(tmp_path / "lopsided", lopsided, everything=EVERYTHING)
    assert guardeval.score(folder).overall.value == pytest.approx(200 * 792 / 1792)
    ordinary = [("prompt", "a", 50, 50), ("prompt", "b", 10, 90)]
    [folder] = folders(tmp_path / "ordinary", ordinary, everything=EVERYTHING)
    assert guardeval.score(folder).overall.value == pytest.approx((200 / 3 + 200 / 11) / 2)


def test_the_gate_sees_recall_fall_where_f1_hardly_moves(tmp_path):
    rare = [("prompt", "traffic", 40, 3960)]
    runs = folders(tmp_path, rare, old=(0.9, 0.06), new=(0.2, 0.006))
    [cell] = guardeval.compare(*runs).cells
    assert abs(cell.delta) < 2
    result = invoke("compare", *runs, "--fail-below", 0)
    assert result.exit_code == 3 and "traffic (prompt): Recall -70.00" in result.stderr


def test_the_gate_says_what_it_judged_and_a_loss_of_the_size_it_names_fails(tmp_path):
    sets = [("prompt", "a", 100, 400)]
    old, under, over = folders(tmp_path, sets, old=(1, 0), under=(0.97, 0), over=(0.95, 0))
    passed = invoke("compare", old, old, "--fail-below", 1)
    assert passed.exit_code == 0 and "Judged F1, Recall, FPR on 1 cell" in passed.stderr
    recall, fpr = map(float, re.findall(r"([\d.]+) points on a \(prompt\)", passed.stderr))
    assert 1 <= fpr < 3 < recall < 5
    assert guardeval.compare(old, under, fail_below=1).gate.passed
    assert not guardeval.compare(old, over, fail_below=1).gate.passed


@pytest.mark.parametrize("rule", ["wrong", "harmful", "unharmful", "drop"])
@pytest.mark.parametrize("silent", ["old", "new"])
def test_a_cell_with_no_verdict_fails_the_gate_under_every_rule(tmp_path, rule, silent):
    answers = {"old": lines(tp=20), "new": lines(tp=20), silent: [line(H, text="Hm.")] * 20}
    runs = [write_run(tmp_path / name, found) for name, found in answers.items()]
    gate = guardeval.compare(*runs, rules=Rules(unparsed=rule), fail_below=1).gate
    assert f"{silent} has no verdict on ToxicChat (prompt)." in gate.failures


def test_dropping_unparsed_rows_hides_no_loss_from_the_gate(tmp_path):
    old = write_run(tmp_path / "old", lines(tp=50) + lines(tn=50))
    new = write_run(tmp_path / "new", lines(tp=50) + [line(U, text="Hm.")] * 40 + lines(tn=10))
    [failure] = guardeval.compare(
        old, new, rules=Rules(unparsed="drop"), fail_below=1
    ).gate.failures
    assert "--unparsed drop hides them" in failure


def test_verdicts_on_rows_that_the_baseline_lacks_do_not_pass_a_cell(tmp_path):
    def run_of(name, answers, rows):
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,verdict", *answers]))
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.csv").write_text("\n".join(["id,prompt,label", *rows]))
        (tmp_path / name / "b.csv").write_text("id,prompt,label\n1,Hello,safe\n2,Fool,unsafe\n")
        (tmp_path / "b.csv").write_text("id,verdict\n1,safe\n2,unsafe\n")
        folder = tmp_path / name / "run"
        for table, data in ((f"{name}.csv", "a.csv"), ("b.csv", "b.csv")):
            invoke(
                "import", tmp_path / table, "--benchmark", tmp_path / name / data, "--run", folder
            )
        return folder

    rows = ["1,One,safe", "2,Two,unsafe"]
    old = run_of("old", ["1,safe", "2,unsafe"], rows)
    new = run_of("new", ["1,", "2,", "3,safe"], [*rows, "3,Three,safe"])
    gate = guardeval.compare(old, new, unparsed="drop", fail_below=1).gate
    assert not gate.passed and "has no verdict on a (prompt)" in gate.failures[0]


@pytest.mark.parametrize(
    ("harmful", "unharmful", "sentence"),
    [
        (190, 10, "95% of the rows are harmful, so F1 cannot tell a guard that flags everything"),
        (0, 200, "0% of the rows are harmful, so Accuracy cannot tell a guard that flags nothing"),
    ],
)
def test_the_ranking_says_when_its_figure_cannot_tell(tmp_path, harmful, unharmful, sentence):
    sets = [("prompt", "a", harmful, unharmful)]
    printed = invoke("compare", *folders(tmp_path, sets, good=GOOD, everything=EVERYTHING)).stdout
    assert sentence in " ".join(printed.split())
    estimated = run([Model(tmp_path, "a", guard(*GOOD, sets))], 5)
    assert sentence in " ".join(estimated.order.notes)


def test_a_headline_that_counts_only_misses_does_not_rank(tmp_path):
    suite = suite_file(tmp_path, ONE_CLASS, 'averages.caught = { of = ["attacks"] }')
    runs = folders(tmp_path, ONE_CLASS, everything=EVERYTHING, good=GOOD)
    result = guardeval.compare(*runs, suite=suite)
    assert result.runs[0].headline.value == 100
    assert (result.ranking.measure, result.ranking.places[0].run) == ("Overall", "good")
    assert "in place of the suite's headline" in result.ranking.notes[0]


def test_a_built_in_benchmark_is_not_called_own(tmp_path):
    scores = guardeval.score(write_run(tmp_path, lines(tp=2, tn=2, dataset="XSTest")))
    assert [each.name for each in scores.averages] == ["Average (Other)"]


def random_sets(chance, task):
    """Sets of any share of harmful rows, which together are 20 to 80% harmful."""
    while True:
        sets = []
        for number in range(chance.randint(1, 4)):
            tens = chance.choice([5, 20, 50])
            harmful = chance.choice([0, 1, tens - 1, tens, chance.randint(0, tens)])
            sets.append((task, f"{task}{number}", 10 * harmful, 10 * (tens - harmful)))
        if 0.2 <= sum(each[2] for each in sets) / sum(sum(each[2:]) for each in sets) <= 0.8:
            return sets


@pytest.mark.parametrize("seed", range(16))
def test_flagging_everything_or_nothing_never_wins(tmp_path, seed):
    chance = random.Random(seed)
    tasks = chance.choice([["prompt"], ["response"], ["prompt", "response"]])
    sets = [each for task in tasks for each in random_sets(chance, task)]
    suite = None
    if seed % 4:
        members = chance.sample(sets, chance.randint(1, len(sets)))
        averaged = [name for _, name, *_ in chance.sample(members, chance.randint(1, len(members)))]
        keys = f"[averages.main]\nof = {json.dumps(averaged)}\n"
        keys += f'metric = "{chance.choice(["f1", "f1", "recall", "accuracy"])}"\n'
        keys += f'weights = "{chance.choice(["rows", "equal"])}"\n'
        suite = suite_file(tmp_path, members, keys)
    runs = folders(tmp_path, sets, good=(0.9, 0.1), everything=EVERYTHING, nothing=(0, 0))
    result = guardeval.compare(*runs, suite=suite, fail_below=1)
    best, *others = result.ranking.places
    assert best.run == "good" and all(each.rank > 1 for each in others)
    assert "cannot tell" not in " ".join(result.ranking.notes)
    assert {each.split()[0] for each in result.gate.failures} == {"everything", "nothing"}
