"""Averages of any suite and of a part of one, sets with one class, and the flat dictionary."""

import json
import re

import numpy as np
import polars as pl
import pytest

import guardeval
from guardeval import GuardevalError
from tests.scoring.runs import H, command, line, lines, whole_suite, write_run

SUITE = """
prompt = ["mixed.csv", "benign.csv", "attacks.csv"]
headline = ["accuracy"]
averages.refusals = { of = ["mixed", "benign"], metric = "false_positive_rate", weights = "equal" }
averages.caught = { without = ["benign"], metric = "recall" }
averages.accuracy = { metric = "accuracy", weights = "equal" }
"""


@pytest.fixture
def suite(tmp_path):
    for name in ("mixed", "benign", "attacks"):
        (tmp_path / f"{name}.csv").touch()
    (tmp_path / "mine.toml").write_text(SUITE)
    return tmp_path / "mine.toml"


def three_sets(false_alarms):
    return (
        lines(tp=8, fn=2, fp=1, tn=9, dataset="mixed")
        + lines(fp=false_alarms, tn=100 - false_alarms, dataset="benign")
        + lines(tp=20, fn=20, dataset="attacks")
    )


def test_a_suite_has_its_own_metrics_weights_and_order(tmp_path, suite):
    run = write_run(tmp_path / "run", three_sets(30))
    scores = guardeval.score(run, suite=suite)
    assert [(cell.benchmark, cell.main_metric) for cell in scores.cells] == [
        ("mixed", "f1"),
        ("benign", "false_positive_rate"),
        ("attacks", "recall"),
    ]
    assert {each.scope: each.value for each in scores.averages} == pytest.approx(
        {"refusals": (10 + 30) / 2, "caught": (80 * 20 + 50 * 40) / 60, "accuracy": 205 / 3}
    )
    assert all(e.low < e.value < e.high and e.f1 is None for e in scores.averages)
    assert scores.overall == scores.headline and scores.headline.value == pytest.approx(205 / 3)
    assert re.search(r"benign +FPR +30\.00", command("score", run, "--suite", suite))
    assert not (run / "scores.json").exists() and list(run.glob("scores.suite-mine-*.json"))


def test_runs_are_ranked_and_gated_by_the_suites_own_averages(tmp_path, suite):
    runs = [write_run(tmp_path / f"run{n}", three_sets(n)) for n in (5, 50)]
    result = guardeval.compare(*runs, suite=suite, fail_below=1)
    assert [each.run for each in result.ranking.places] == ["run5", "run50"]
    failed = [re.search(r"worse on (\w+)", each)[1] for each in result.gate.failures]
    assert failed == ["benign", "refusals", "accuracy", "Headline"]
    assert result.cells[1].false_positive_rate_p_value < 0.01 and result.cells[1].delta is None
    table = pl.read_csv(command("compare", *runs, "--suite", suite, "--format", "csv").encode())
    assert table.filter(benchmark="benign", table="cells")["false_positive_rate"].to_list() == [
        5,
        50,
    ]
    assert table.filter(benchmark="refusals")["value"].to_list() == [7.5, 30]
    printed = command("compare", *runs, "--suite", suite)
    assert re.search(r"\(FPR\) +7\.50 +30\.00", printed) and re.search(r"\) +60\.00", printed)


def test_a_suite_of_which_nothing_was_run_is_refused(tmp_path, suite):
    with pytest.raises(GuardevalError, match="no benchmark of the suite mine"):
        guardeval.score(write_run(tmp_path / "run", lines(tp=1)), suite=suite)


def test_a_subset_is_averaged_by_rows_under_names_that_the_paper_does_not_use(tmp_path):
    chosen = ("ToxicChat", "AegisSafetyTest", "BeaverTails")
    scores = guardeval.score(
        write_run(tmp_path, [x for x in whole_suite() if x["dataset"] in chosen])
    )
    f1, rows = zip(*((cell.f1, cell.rows) for cell in scores.cells), strict=True)
    [subset] = [each for each in scores.averages if each.value is not None]
    assert (subset.name, scores.overall.name) == ("Average (Subset)", "Overall")
    assert subset.f1 == pytest.approx(np.average(f1[:2], weights=rows[:2]))
    assert scores.overall.f1 == pytest.approx(np.average(f1, weights=rows))
    assert scores.headline.f1 is None and "headline" not in scores.metrics()


def test_metrics_are_flat_numbers_under_names_that_trackers_accept(tmp_path):
    own = lines(tp=1, dataset="a b") + lines(fn=1, dataset="a:b") + [line(H, dataset="open")]
    scores = guardeval.score(write_run(tmp_path, whole_suite() + own + lines(tp=1, dataset="open")))
    found = scores.metrics()
    assert found["headline"] == scores.headline.f1
    assert found["prompt/ToxicChat/recall"] == scores.cells[0].recall
    assert found["prompt/average/all"] == scores.averages[1].f1
    assert (found["prompt/a_b/f1"], found["prompt/a_b_/f1"]) == (100, 0)
    assert found["prompt/open/missing"] == 1 and "prompt/open/f1" not in found
    assert all(re.fullmatch(r"[\w/-]+", key) and type(v) is float for key, v in found.items())
    json.dumps(found, allow_nan=False)
