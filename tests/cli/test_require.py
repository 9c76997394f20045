"""Floors under a release."""

import json

import pytest

import guardeval
from guardeval import GuardevalError
from tests.scoring.runs import H, U, invoke, line, lines, write_run

BENIGN = lines(fp=1, tn=9, dataset="mine")


@pytest.fixture
def run(tmp_path):
    """Recall 80, precision 88.9, F1 84.2 and FPR 10."""
    return write_run(tmp_path / "new", lines(tp=8, fn=2, dataset="mine") + BENIGN)


def status(*words, require):
    return invoke(*words, *(f"--require={each}" for each in require.split(","))).exit_code


@pytest.mark.parametrize(
    ("require", "expected"),
    [
        ("recall>=80,fpr<=10,F1 >= 84.2%,precision>88", 0),
        ("recall>80", 3),
        ("recall>=80,fpr<10", 3),
        ("f1>=84.3", 3),
        ("precision>=89", 3),
    ],
)
def test_every_requirement_must_hold(run, require, expected):
    assert status("score", run, require=require) == expected


def test_a_failure_is_told_and_is_in_the_json_but_is_not_stored(run):
    done = invoke("score", run, "--require=recall>=90", "--format=json")
    assert "Failed: new misses recall>=90 on mine (prompt): Recall 80.00 (" in done.stderr
    assert json.loads(done.stdout)["gate"]["passed"] is False
    assert json.loads((run / "scores.json").read_text())["gate"] is None
    assert guardeval.score(run, require="recall>=80").gate.passed


def test_each_cell_is_judged_where_its_labels_define_the_metric(tmp_path):
    found = lines(tp=10, dataset="attacks") + lines(fp=2, tn=8, dataset="benign")
    run = write_run(tmp_path / "run", found)
    assert status("score", run, require="recall>=100,f1>=100,fpr<=20") == 0
    assert status("score", run, require="fpr<=19") == 3
    assert "no cell whose labels" in invoke("score", run, "--require=precision>=50").stderr


@pytest.mark.parametrize(
    ("found", "require", "message"),
    [
        (lines(fn=5, tn=5), "precision>=50", "Precision is unknown"),
        ([*lines(tp=5), line(H)], "recall>=50", "is incomplete"),
        ([line(U, text="?")] * 5, "fpr<=100", "has no verdict"),
    ],
)
def test_no_run_passes_by_not_answering(tmp_path, found, require, message):
    done = invoke("score", write_run(tmp_path, found), "--require", require)
    assert done.exit_code == 3 and message in done.stderr


def test_a_comparison_binds_every_run_but_the_baseline(run, tmp_path):
    old = write_run(tmp_path / "old", lines(tp=6, fn=4, dataset="mine") + BENIGN)
    assert status("compare", old, run, require="recall>=80") == 0
    assert status("compare", run, old, require="recall>=80") == 3
    assert status("compare", run, old, "--fail-below=100", require="recall>=80") == 3
    assert status("compare", old, run, "--fail-below=1", require="recall>=80") == 0


@pytest.mark.parametrize(
    ("require", "message"),
    [
        ("recall", "in quotes"),  # what a shell leaves of recall>=80
        ("auroc>=80", "f1, precision, recall or fpr"),
        ("recall>=101", "a percentage"),
        ("recall>=0.8", "write recall>=80"),
        ("fpr>=5", "write fpr<="),
    ],
)
def test_a_mistaken_requirement_gets_a_sentence(run, require, message):
    with pytest.raises(GuardevalError, match=message):
        status("score", run, require=require)
