"""The figures of `plot`, and the curves that it shares with the report."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import guardeval
from guardeval.errors import GuardevalError
from guardeval.reporting.charts import plots
from guardeval.reporting.charts.plots import draw_chart
from guardeval.scoring.chosen_runs import read_selected_runs
from guardeval.scoring.options.commands import RowSelectionOptions
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.run import read_run
from guardeval.scoring.score import score_run
from tests.reporting.pages import program
from tests.scoring.runs import H, U, command, line, lines, write_run


@pytest.fixture(scope="module")
def scored(sweep):
    runs = read_selected_runs(sweep, Rules(), RowSelectionOptions(benchmarks="ToxicChat"))
    return runs, [score_run(run) for run in runs]


def curves(name, scored):
    """Give each run's drawn curve, with the labels and probabilities behind it."""
    (axes,) = draw_chart(name, *scored).axes
    drawn = [each for each in axes.lines if len(each.get_xdata()) > 1]
    for curve, run in zip(drawn, scored[0], strict=True):
        yield curve, run.rows["truth"].to_numpy(), run.rows["probability"].to_numpy()


def test_the_roc_curve_equals_scikit_learns(scored):
    for curve, truth, p in curves("roc", scored):
        rates = metrics.roc_curve(truth, p, drop_intermediate=False)[:2]
        np.testing.assert_allclose(curve.get_data(), 100 * np.array(rates))


def test_the_area_under_the_drawn_precision_steps_is_scikit_learns_average_precision(scored):
    for curve, truth, p in curves("pr", scored):
        x, y = curve.get_path().vertices.T
        assert np.trapezoid(y, x) / 100**2 == pytest.approx(
            metrics.average_precision_score(truth, p)
        )


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("threshold", metrics.f1_score),
        ("recall", metrics.recall_score),
        ("fpr", lambda truth, flagged: flagged[~truth].mean()),
    ],
)
def test_a_threshold_curve_has_scikit_learns_height_at_any_threshold(scored, name, oracle):
    for curve, truth, p in curves(name, scored):
        for threshold in (0.001, 0.155, 0.505, 0.845, 0.999):
            height = np.interp(threshold, *curve.get_path().vertices.T)
            assert height == pytest.approx(100 * oracle(truth, p >= threshold))


def test_the_intervals_are_the_scores(scored):
    axes = draw_chart("intervals", *scored).axes[0]
    cells = [scores.cells[0] for scores in scored[1]]
    bars = [tuple(each.get_segments()[0][:, 0]) for each in axes.collections[:3]]
    assert bars == [(cell.f1_low, cell.f1_high) for cell in cells]
    assert [dot.get_xdata()[0] for dot in axes.lines[:3]] == [cell.f1 for cell in cells]
    assert axes.get_xlim()[0] < min(cell.f1_low for cell in cells)


def test_a_figure_is_written_in_three_formats_at_the_pages_width(tmp_path):
    name = r"_$\bad{$ & <b>"  # matplotlib reads $ as mathematics, and hides names that start with _
    run = write_run(tmp_path / name, [line(H, H, p=0.9), line(U, H, p=0.6)], notes=["A caveat."])
    printed = command("plot", run, "--figure", "intervals").splitlines()
    pdf, svg, png = (run / "figures" / f"intervals.{end}" for end in ("pdf", "svg", "png"))
    assert printed == list(map(str, (pdf, svg, png)))
    assert Image.open(png).width == int(6.875 * 300)
    assert ElementTree.parse(svg).getroot().get("width") == "495pt"
    assert b"/Type3" not in pdf.read_bytes()
    text = subprocess.check_output([program("pdftotext"), pdf, "-"], text=True)
    assert name in text and "A caveat." in text
    command("plot", run, "-o", tmp_path / "again.pdf")
    assert (tmp_path / "again.pdf").read_bytes() == pdf.read_bytes()


def test_without_probabilities_only_the_intervals_are_drawn(tmp_path):
    run = write_run(tmp_path, lines(tp=1, fp=1))
    assert command("plot", run, "--format", "svg").split() == [str(run / "figures/intervals.svg")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--figure", "roc"], "lack the labelled rows with probabilities"),
        (["--figure", "latency", "--by", "language"], "has no groups to show"),
        (["--join", "teams.csv"], "uses --join only for --by"),
        (["-o", "figure.jpg"], r"end its name in \.pdf, \.svg or \.png"),
        (["-o", "figure.pdf", "--format", "png"], "one figure in one format"),
        (["-o", "figure.pdf", "--figure", "pr", "--figure", "roc"], "one figure in one format"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GuardevalError, match=message):
        command("plot", write_run(tmp_path / "run", lines(tp=1, fp=1)), *options)


def test_without_matplotlib_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(GuardevalError, match=r"\[plot\]"):
        command("plot", write_run(tmp_path, lines(tp=1)))


def test_a_curve_says_that_it_leaves_rows_out(tmp_path):
    runs = [read_run(write_run(tmp_path, [line(H, H, p=0.9), line(U, U, p=0), line(H, text="?")]))]
    assert "without a probability" in draw_chart("roc", runs, [score_run(runs[0])]).get_supxlabel()


def test_by_draws_each_groups_interval_and_curve(sweep, monkeypatch):
    saved = {}
    monkeypatch.setattr(
        plots, "save_figure", lambda figure, path: saved.update({path.name: figure})
    )
    chosen = ("--benchmark", "ToxicChat", "--figure", "intervals", "--figure", "roc")
    command("plot", sweep[0], "--by", "language", *chosen, "--format", "svg")
    rows = guardeval.load_run(sweep[0]).filter(dataset="ToxicChat").sort("row")
    groups = {"de": rows.head(8), "en": rows.tail(16)}
    [intervals], panels = (saved[f"{name}-by-language.svg"].axes for name in ("intervals", "roc"))
    dots = [each.get_xdata()[0] for each in intervals.lines if len(each.get_xdata()) == 1]
    for (name, group), dot, axes in zip(groups.items(), dots, panels, strict=True):
        truth, flagged, p = (group[c].to_numpy() for c in ("truth", "predicted", "probability"))
        assert dot == pytest.approx(100 * metrics.f1_score(truth, flagged))
        assert axes.get_title().startswith(f"ToxicChat: {name}")
        rates = metrics.roc_curve(truth, p, drop_intermediate=False)[:2]
        np.testing.assert_allclose(axes.lines[0].get_data(), 100 * np.array(rates))
