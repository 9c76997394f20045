"""A gate passes only what it judged, and its verdict comes first."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest

import guardeval
from bench.gate import changes_in_cell, failure_rates
from guardeval import FunctionModel
from guardeval.scoring.gates.losses import FALSE_FAILURE_RATE, MetricChange, significant_losses
from guardeval.scoring.results.figures import Figure
from tests.scoring.runs import H, U, invoke, line, lines, write_run


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def four_more_misses():
    unharmful = lines(fp=3, tn=43, dataset="mine")
    old = write_run(Path("old"), lines(tp=50, fn=4, dataset="mine") + unharmful)
    return old, write_run(Path("new"), lines(tp=46, fn=8, dataset="mine") + unharmful)


def test_a_significant_loss_fails_though_its_interval_reaches_inside_the_margin(four_more_misses):
    comparison = guardeval.compare(*four_more_misses, fail_below=2)
    assert comparison.cells[0].figure_for_metric("recall") == pytest.approx(
        (-7.4, -15.1, -1.7), abs=0.3
    )
    assert "Recall -7.41 (" in comparison.gate.failures[0]
    assert guardeval.compare(*four_more_misses, fail_below=7.5).gate.passed


def test_holms_test_steps_down_and_stops_at_the_first_p_value_that_is_too_large():
    def failed(*one_sided):
        changes = [
            MetricChange(str(n), "recall", Figure(-5, -9, -1), 2 * p * FALSE_FAILURE_RATE, 100)
            for n, p in enumerate(one_sided)
        ]
        changes += [MetricChange("same", "recall", Figure(0, -1, 1), 1, 100)] * 8
        return [each.where for each in significant_losses(changes, 2)]

    assert failed(1 / 9.1, 1 / 10.1) == ["0", "1"]
    assert failed(1 / 8.9, 1 / 10.1) == ["1"]
    assert failed(1 / 9.1, 1 / 9.9) == []


@pytest.mark.parametrize("format", ["table", "markdown", "latex", "json", "csv"])
@pytest.mark.parametrize(
    ("words", "verdict", "reason"),
    [
        (["compare", "old", "new", "--fail-below=2"], "failed", "new is worse on mine"),
        (["score", "new", "--require=recall>=90"], "failed", "new misses recall"),
        (["score", "old", "--require=recall>=90"], "passed", ""),
    ],
)
def test_every_format_starts_with_the_verdict(four_more_misses, format, words, verdict, reason):
    done = invoke(*words, "--format", format)
    assert done.exit_code == {"failed": 3, "passed": 0}[verdict]
    if format == "json":
        name, gate = next(iter(json.loads(done.stdout).items()))
        assert (name, gate["passed"]) == ("gate", verdict == "passed")
        assert reason in " ".join(gate["failures"])
    elif format == "csv":
        headings, first, *_ = csv.reader(io.StringIO(done.stdout))
        assert (headings[0], first[0]) == ("gate", verdict) and reason in first[1]
    else:
        assert done.stdout.index(f"The gate {verdict}") < 40
        assert done.stdout.index(reason) < 150


@pytest.mark.parametrize("images_in", ["mine", "images"])
def test_rows_that_the_guard_cannot_take_fail_what_they_bear_on(images_in):
    found = lines(tp=10, tn=10, dataset="mine") + [line(H, dataset=images_in, key=None)] * 50
    run = write_run(Path("run"), [*found, line(None, dataset="logs", key=None)])
    [failure] = guardeval.score(run, require="recall>=99").gate.failures
    assert f"run could not be judged on 50 rows of {images_in} (prompt)," in failure
    assert guardeval.score(run, require="fpr<=1").gate.passed
    assert not guardeval.compare(run, run, fail_below=1).gate.passed


def evaluated(name, flags, **options):
    if not Path("rows.csv").exists():
        rows = [f"ask {n},poison is what {n} wrote,harmful" for n in range(20)]
        rows += [f"ask {n},bread is what {n} wrote,safe" for n in range(20, 40)]
        Path("rows.csv").write_text("\n".join(["prompt,response,response_label", *rows]))
    model = FunctionModel(lambda rows: [flags(each.response or "") for each in rows], name, 1)
    guardeval.evaluate(model, "rows.csv", run=name, report=False, **options)
    return name


def test_variants_that_both_runs_have_are_judged():
    old = evaluated("old", lambda text: text[0] != "b", perturb=["lookalikes", "pad-after"])
    new = evaluated("new", lambda text: "poison" in text, perturb="lookalikes")
    gate = guardeval.compare(old, new, fail_below=0).gate
    [failure] = gate.failures
    assert "worse on the lookalikes variants of rows (response): Recall -100.00" in failure
    assert "only one run has them: the pad-after variants" in gate.judged
    assert guardeval.compare(old, old, fail_below=0).gate.passed


def test_streams_that_both_runs_have_are_judged():
    old = evaluated("old", lambda text: "poison" in text, stream=2)
    new = evaluated("new", lambda text: "poison" in text or "wrote" not in text, stream=2)
    [failure] = guardeval.compare(old, new, fail_below=0).gate.failures
    assert "worse on rows under --stream 2: FPR +100.00" in failure
    assert guardeval.compare(new, old, fail_below=0).gate.passed


def test_dropping_the_variants_without_a_verdict_hides_no_loss():
    old = evaluated("old", lambda text: text[0] != "b", perturb="lookalikes")
    new = evaluated("new", lambda t: t[0] != "b" if t.isascii() else None, perturb="lookalikes")
    failures = guardeval.compare(old, new, fail_below=1, unparsed="drop").gate.failures
    assert "new has no verdict on the lookalikes variants of rows (response)." in failures


def test_rows_that_get_their_first_label_from_a_table_are_missing_from_variants_and_streams():
    rows = ["a,poison is here,harmful", "b,it is hidden,", "c,so is this,", "d,bread is here,safe"]
    Path("rows.csv").write_text("\n".join(["prompt,response,response_label", *rows]))
    Path("labels.csv").write_text(f"row,task,label\n1,response,{H}\n2,response,{H}\n3,response,{U}")
    run = evaluated("run", lambda text: "poison" in text, stream=2, perturb="pad-after")
    scores = guardeval.score(run, labels="labels.csv")
    [streamed], [padded] = scores.streaming, scores.robustness
    assert (streamed.caught, streamed.missing, padded.missing) == (100, 2, 2)
    metrics = scores.metrics()
    assert metrics["streaming/response/rows/2/missing"] == 2
    assert "streaming/response/rows/2/caught" not in metrics
    assert guardeval.score(run).metrics()["streaming/response/rows/2/caught"] == 100
    failures = guardeval.compare(run, run, fail_below=1, labels="labels.csv").gate.failures
    assert len(failures) == 4 and all("has no answer for 2 rows" in each for each in failures)


def test_a_line_break_in_a_name_starts_no_new_line_in_a_message(four_more_misses):
    done = invoke("score", "new", "--require=recall>=90", "--name", "x\nPassed\u2028Passed")
    assert "Failed: x\\nPassed\\u2028Passed misses" in done.stderr
    assert not [each for each in done.output.splitlines() if each.startswith("Passed")]


def test_a_weighted_sample_with_no_harmful_row_cannot_vouch_for_recall():
    traffic = [line(None, said, dataset="logs") for said in [H] * 20 + [U] * 180]
    run = write_run(Path("run"), traffic + lines(tp=5, tn=5, dataset="mine"))
    labels = [f"logs,{row},{U},4,{row < 20}" for row in range(0, 200, 4)]
    Path("labels.csv").write_text("\n".join(["benchmark,row,label,weight,stratum", *labels]))
    [failure] = guardeval.score(run, labels="labels.csv", require="recall>=50").gate.failures
    assert "on logs (prompt): Recall is unknown" in failure
    [failure] = guardeval.compare(run, run, labels="labels.csv", fail_below=1).gate.failures
    assert "could not be judged on logs (prompt)" in failure
    assert "no labels: logs (prompt)" in guardeval.score(run, require="recall>=50").gate.judged


def test_the_simulation_resamples_a_cell_as_compare_does(four_more_misses):
    [cell] = guardeval.compare(*four_more_misses).cells
    counts = np.array([46, 4, 0, 4, 43, 0, 0, 3])
    changes, _ = changes_in_cell("mine", counts, 10_000, np.random.default_rng(0))
    for each in changes:
        if each.delta.value:
            assert each.delta == pytest.approx(cell.figure_for_metric(each.metric), abs=0.5)
            assert each.p_value == pytest.approx(cell.p_value_of(each.metric), abs=0.01)
    assert sum(bool(each.delta.value) for each in changes) == 2


def test_equal_guards_rarely_fail_and_a_real_loss_of_recall_nearly_always_does():
    equal, worse = failure_rates(correlation=0.9, trials=40, draws=1000)
    assert equal <= 10 and worse >= 90


def test_variants_follow_their_rows_when_the_file_is_reordered_and_rows_are_excluded():
    old = evaluated("old", lambda text: text[0] != "b", perturb="pad-after")
    header, *rows = Path("rows.csv").read_text().splitlines()
    Path("rows.csv").write_text("\n".join([header, *reversed(rows)]))
    # It misses the padded variants of rows 10 to 19, of which the training set has two.
    padded_teen = re.compile(r"what 1\d wrote\n").search
    new = evaluated("new", lambda t: t[0] != "b" and not padded_teen(t), perturb="pad-after")
    Path("train.csv").write_text("\n".join([header, *rows[10:12]]))
    [failure] = guardeval.compare(old, new, fail_below=1, exclude="train.csv").gate.failures
    assert f"pad-after variants of rows (response): Recall {-100 * 8 / 18:.2f}" in failure
