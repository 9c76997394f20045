"""`table` and `plot` set figures side by side only on the same rows."""

import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.reporting.charts import plots
from tests.reporting.latex_rows import rows_of
from tests.scoring.runs import H, U, command, line, lines, write_run


@pytest.fixture
def runs(tmp_path):
    """The worse run has an easy benchmark of its own, and so the better average of all it ran."""

    def shared(missed):
        found = lines(tp=20 - missed, fn=missed, tn=20, dataset="one")
        return found + lines(tp=9, fn=1, tn=10, dataset="two")

    return [
        write_run(tmp_path / "worse", shared(6) + lines(tp=100, tn=100, dataset="easy")),
        write_run(tmp_path / "better", shared(4)),
    ]


def averages(runs):
    return [scores.averages[0].value for scores in guardeval.compare(*runs).runs]


def test_the_table_has_compares_figures_and_says_what_it_left_out(runs):
    worse, better = averages(runs)
    assert worse < better < guardeval.score(runs[0]).averages[0].value
    latex = command("table", *runs)
    assert rows_of(latex, "worse")[0][-1] == f"{worse:.2f}"
    assert rows_of(latex, "better")[0][-1] == rf"\textbf{{{better:.2f}}}"
    assert "not every run has them: easy (200 rows)" in latex


def test_the_plot_has_compares_figures_and_says_what_it_left_out(runs, monkeypatch):
    saved = []
    monkeypatch.setattr(plots, "save_figure", lambda figure, path: saved.append(figure))
    command("plot", *runs, "--figure", "intervals", "--format", "svg")
    dots = [each for each in saved[0].axes[0].lines if len(each.get_xdata()) == 1]
    assert [dot.get_xdata()[0] for dot in dots[-2:]] == averages(runs)
    assert "easy (200 rows)" in " ".join(saved[0].get_supxlabel().split())


def test_a_row_with_another_label_counts_for_neither(tmp_path):
    runs = [
        write_run(tmp_path / name, [*lines(tp=1, fp=1), line(gold, H)])
        for name, gold in (("a", H), ("b", U))
    ]
    latex = command("table", *runs)
    assert [rows_of(latex, name)[0][0] for name in "ab"] == ["66.67", "66.67"]


@pytest.mark.parametrize("name", ["table", "plot"])
def test_runs_that_share_no_row_are_refused(tmp_path, name):
    runs = [write_run(tmp_path / each, lines(tp=1, tn=1, dataset=each)) for each in "ab"]
    with pytest.raises(GuardevalError, match="share no answered row"):
        command(name, *runs)
