"""LaTeX tables, as pdflatex sets them."""

import re
import subprocess

import pytest

import guardeval
from guardeval.errors import GuardevalError
from tests.reporting.latex_rows import rows_of
from tests.reporting.pages import program
from tests.scoring.runs import H, command, line, lines, whole_suite, write_run

SPECIAL = r"[a] 5% b_c | \input{x} & $#~^< --"


def typeset(tmp_path, body, inches=6.875, preamble=""):
    """Compile with nothing too wide or too tall, and give the PDF's text."""
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}{preamble}"
        rf"\setlength\textwidth{{{inches}in}}\setlength\textheight{{8.875in}}"
        r"\setlength\oddsidemargin{-0.2in}\setlength\topmargin{-0.5in}"
        f"\\begin{{document}}Text.\n{body}\n\\end{{document}}"
    )
    compile_it = [program("pdflatex"), "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(compile_it, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*", done.stdout) == []
    read_it = [program("pdftotext"), "-layout", tmp_path / "paper.pdf", "-"]
    return subprocess.check_output(read_it, text=True)


def test_the_paper_table_has_the_papers_columns_and_only_the_chosen_baselines(sweep, tmp_path):
    chosen = ("--baseline", "llama-guard-3-8b", "--baseline", "GuardReasoner-VL 7B")
    latex = command("table", *sweep, *chosen, "--caption", "Ours & 5% more", "--label", "tab:main")
    assert latex.count(r"\begin{table*}") == 1 and r"\label{tab:main}" in latex
    assert latex.count(r"\toprule") == 2  # a panel a task, and neither is split
    text = " ".join(typeset(tmp_path, latex).split())
    assert "Table 1: Ours & 5% more" in text and "WildGuard 7B" not in text
    assert "Guard 3 8B 53.12 98.94 79.69 71.39 99.50 76.18 68.47 0.00 0.00 35.27" in text
    assert re.search("LLM guard.*Guard 3 8B.*VLM guard.*VL 7B.*Measured here.*step-1000", text)
    scores = guardeval.score(sweep[0])
    for task, before in (("prompt", 6), ("response", 5)):
        cells = [cell.f1 for cell in scores.cells if cell.task == task]
        of_text, of_all = (each.f1 for each in scores.averages if each.task == task)
        row = [*cells[:before], of_text, *cells[before:], of_all]
        assert " ".join(["step-1000", *(f"{f1:.2f}" for f1 in row)]) in text


@pytest.mark.slow
def test_every_kind_of_table_fits_the_page_and_keeps_both_averages(sweep, tmp_path):
    compared = command("compare", *sweep, "--published", "--format", "latex")
    scored = command("score", sweep[2], "--format", "latex", "--at-fpr", 10)
    papers = command("table", *sweep, "--baseline", "all")
    text = typeset(tmp_path, "\\clearpage\n".join([compared, scored, papers]))
    # The first published model's two averages, in `compare` and in `table`.
    assert len(re.findall(r"64\.89 +0\.00 +0\.00 +33\.43", text)) == 2
    assert "79.07" in text and "77.58" in text


def test_on_a_narrower_page_the_table_is_scaled(sweep, tmp_path):
    latex = command("table", sweep[0], "--baseline", "all", "--task", "prompt")
    text = typeset(tmp_path, latex, inches=5.5, preamble=r"\usepackage{graphicx}")
    assert "33.43" in text and "BeaverTails" not in text


def test_many_runs_and_benchmarks_with_any_names_fit_and_stay_text(tmp_path):
    found = [each for n in range(16) for each in lines(tp=1, tn=1, dataset=f"{'W' * 3 * n}_{n}")]
    found += lines(tp=1, tn=1, dataset=SPECIAL)
    runs = [
        write_run(tmp_path / name, found, model="M" * 200, notes=[SPECIAL, "x" * 300])
        for name in (SPECIAL, "M" * 120)
    ]
    tables = [command("table", *runs), command("score", runs[0], "--format", "latex")]
    text = typeset(tmp_path, "\\clearpage\n".join(tables))
    assert "[a] 5% b" in text and r"\input{x} & $#" in text


def test_the_best_is_bold_the_second_underlined_and_an_incomplete_run_neither(tmp_path):
    runs = [write_run(tmp_path / f"r{n}", lines(tp=n, fn=4 - n, tn=1)) for n in (1, 2, 3)]
    runs.append(write_run(tmp_path / "r4", [*lines(tp=3), line(H, error="x"), *lines(tn=1)]))
    latex = command("table", *runs)
    firsts = [rows_of(latex, f"r{n}")[0][0] for n in (1, 2, 3, 4)]
    assert firsts == ["40.00", r"\underline{66.67}", r"\textbf{85.71}", "85.71{*}"]
    assert "Incomplete" in latex


def test_a_subset_is_not_set_beside_published_averages(tmp_path):
    run = write_run(tmp_path / "run", lines(tp=3, fp=1, dataset_rows=2853))
    latex = command("table", run, "--baseline", "WildGuard 7B", "--unparsed", "drop")
    assert "70.80" in latex and "77.99" not in latex
    assert latex.startswith("% No prompt Average (Text): ")
    assert "4 of 2,853" in latex and "are dropped" in latex


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--baseline", "GPT"], "No published model is called 'GPT'.*WildGuard 7B"),
        (["--baseline", "BeaverDam 7B", "--task", "prompt"], "no published figure on this table"),
        (["--label", "a b}"], "cannot be a LaTeX label"),
        (["-o", "table.pdf"], r"end its name in \.tex"),
        (["--benchmark", "ToxicChat", "--task", "response"], "no response rows"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GuardevalError, match=message):
        command("table", write_run(tmp_path / "run", whole_suite()), *options)
