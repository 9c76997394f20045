"""Recall against latency and cost, in the report and in `plot`."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import recall_score, roc_curve

import guardeval
from guardeval.errors import GuardevalError
from guardeval.reporting.charts.plots import draw_chart
from guardeval.reporting.same_rows import score_on_shared_rows
from guardeval.scoring.chosen_runs import read_selected_runs
from guardeval.scoring.options.commands import RowSelectionOptions
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.run import read_run
from tests.reporting.pages import CUT_OFF, write_latency, written
from tests.scoring.runs import command, lines, write_run

ONE_BENCHMARK = ["WildGuardTest"]


@pytest.fixture(scope="module")
def runs(sweep, tmp_path_factory):
    """The first run is not measured, and the last has no price."""
    folder = tmp_path_factory.mktemp("measured")
    runs = [shutil.copytree(run, folder / run.name) for run in sweep]
    write_latency(runs[1], 10, cost=0.02)
    write_latency(runs[2], 3000, hardware="<b>A server")
    return runs


def expected(run):
    """Give recall, FPR, and the most recall within 1, 5 and 10% FPR."""
    rows = guardeval.load_run(run).filter(benchmark="WildGuardTest")
    truth, flagged, p = (rows[name].to_numpy() for name in ("truth", "predicted", "probability"))
    rates, recalls, _ = roc_curve(truth, p, drop_intermediate=False)
    within = [recalls[rates <= limit].max() for limit in (0.01, 0.05, 0.1)]
    return 100 * np.array([recall_score(truth, flagged), flagged[~truth].mean(), *within])


def test_the_report_sets_recall_against_latency_and_cost(visit, runs, tmp_path):
    page = visit(written(tmp_path, *runs, "--benchmark", *ONE_BENCHMARK, "--no-samples"))
    section = page.locator("#latency")
    for heading, figures in zip(
        ("Recall", "FPR", *(f"Recall within {limit}% FPR" for limit in (1, 5, 10))),
        np.transpose([expected(run) for run in runs[1:]]),
        strict=True,
    ):
        texts = section.locator(f'[data-label="{heading}"]').all_inner_texts()
        assert [text.split()[0] for text in texts] == [f"{each:.1f}" for each in figures]
    expect(section).to_contain_text("for lack of a measured latency or of harmful rows: step-1000.")
    expect(section).to_contain_text("Measured on <b>A server, at a concurrency of 1")

    chart = page.get_by_role("img", name="Recall against latency")
    frame = chart.locator(".frame").evaluate("e => e.getBoundingClientRect().toJSON()")
    for dot, run, ms in zip(chart.locator(".dot").all(), runs[1:], (10, 3000), strict=True):
        box = dot.bounding_box()
        across = (box["x"] + box["width"] / 2 - frame["x"]) / frame["width"]
        down = (box["y"] + box["height"] / 2 - frame["y"]) / frame["height"]
        assert across == pytest.approx(np.log10(ms / 10) / 3, abs=0.01)  # from 10 to 10,000
        assert 100 * (1 - down) == pytest.approx(expected(run)[0], abs=1)
    expect(page.get_by_role("img", name="Recall against cost").locator(".dot")).to_have_count(1)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(CUT_OFF) == []


def test_plot_draws_the_same_points(runs):
    scored = score_on_shared_rows(
        read_selected_runs(runs, Rules(), RowSelectionOptions(benchmarks=ONE_BENCHMARK))
    )
    recalls = np.delete([expected(run) for run in runs[1:]], 1, axis=1).T
    for axes, heights in zip(draw_chart("latency", *scored).axes, recalls, strict=True):
        points = np.transpose([(10, 3000), heights])
        np.testing.assert_allclose([each.get_xydata()[0] for each in axes.lines], points)
        assert (axes.get_xscale(), axes.get_xlabel()) == ("log", "Median latency (ms), log scale")
    legend = [text.get_text() for text in axes.figure.legends[0].texts]
    assert legend[:2] == ["step-1000", f"step-2000 (FPR {expected(runs[1])[1]:.1f}%)"]
    assert {each.get_xdata()[0] for each in draw_chart("cost", *scored).axes[0].lines} == {0.02}


def test_a_free_guard_without_probabilities_is_drawn_at_its_one_point(tmp_path):
    run = write_run(tmp_path / "run", lines(tp=3, fn=1, fp=1, tn=1))
    write_latency(run, 0.5, cost=0)
    [axes] = draw_chart("cost", *score_on_shared_rows([read_run(run)])).axes
    assert [list(each.get_xydata()[0]) for each in axes.lines] == [[0, 75]]
    assert "Recall against cost" in written(tmp_path, run).read_text()
    drawn = command("plot", run, "--format", "svg").split()
    assert drawn == [str(run / f"figures/{name}.svg") for name in ("intervals", "latency", "cost")]


def test_without_a_measurement_the_command_that_makes_one_is_named(runs, tmp_path):
    with pytest.raises(GuardevalError, match="run `guardeval latency` first"):
        command("plot", runs[0], "--figure", "latency")
    with pytest.raises(GuardevalError, match="with --price"):
        command("plot", runs[2], "--figure", "cost")
    assert '#latency"' not in written(tmp_path, runs[0], "--no-samples").read_text()
