import csv
import errno
import io
import json
import os
import re
from pathlib import Path

import polars as pl
import pytest
from markdown_it import MarkdownIt

import guardeval as package
from guardeval.cli import main
from guardeval.reporting.output import score_and_write_files
from guardeval.reporting.render import render_comparison, render_scores
from guardeval.scoring.options.rules import PAPER_RULES
from tests.conftest import guardeval
from tests.scoring.runs import H, U, line, lines, whole_suite, write_run

HOSTILE = "=1+1 </script><b>[bold]x \x1b[31m 5% a_b_ *c* | \\input{x} & $y$"
TEXT_FORMATS = ["table", "markdown", "latex"]


def own_benchmark(path, name):
    return package.score(write_run(path, lines(tp=2, dataset=name), model=name, notes=[name]))


def test_a_full_runs_tables_fit_80_columns_in_the_papers_order(tmp_path):
    found = whole_suite(p=0.6, output_tokens=1200, finish_reason="stop")
    run = write_run(tmp_path, found, model="yueliu1999/GuardReasoner-VL-Eco-7B")
    text = render_scores(package.score(run), "table")
    assert max(map(len, text.splitlines())) <= 80
    order = "ToxicChat.*WildGuardTest.*Average .Text.*HarmImageTest.*SPA-VL.*Average .All.*Headline"
    assert re.search(order, text, re.DOTALL)
    beside = render_comparison(package.compare(run, run, published=True), "table")
    assert max(map(len, beside.splitlines())) <= 80
    assert "GuardReasoner-VL 7B (published, 2505.11049)" in beside


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_every_caveat_is_told_once_and_in_latex_under_every_float(tmp_path, format):
    found = whole_suite(dataset_rows=5000, verified=False, warning="Odd token")
    run = write_run(tmp_path, found, notes=["Images were shrunk."])
    text = " ".join(render_scores(package.score(run, package.Rules("drop")), format).split())
    floats = text.split(r"\end{table*}")[:3]
    assert len(floats) == (3 if format == "latex" else 1)
    for each in floats:
        for caveat in ("shrunk", "are dropped", "carry a warning: Odd token"):
            assert each.count(caveat) == 1
    for caveat in ("Only some", "Unverified"):  # each task has its own list of benchmarks
        assert text.count(caveat) == 2


def test_the_terminal_gives_every_f1_before_the_other_measures(tmp_path):
    found = whole_suite(p=0.999, output_tokens=200, finish_reason="stop")
    text = render_scores(package.score(write_run(tmp_path, found)), "table")
    first, _, after = text.partition("Headline")
    headings = [" ".join(each.split()) for each in text.splitlines() if each.startswith("    ")]
    assert headings[:3] == [
        *["F1 95% interval Rows Unparsed Errors"] * 2,
        "F1 95% interval",
    ]
    assert " ".join(headings[3:]) == " ".join(
        ["Precision Recall FPR Acc. AUPRC AUROC ECE Tokens Cut"] * 2
    )
    assert (first.count("Saturated"), after.count("Saturated")) == (0, 2)


def test_the_terminal_shows_escapes_and_markup_as_text(tmp_path):
    text = render_scores(own_benchmark(tmp_path, HOSTILE), "table")
    assert "\x1b" not in text and "[bold]x \\x1b[31m" in text


def test_markdown_renders_hostile_names_as_the_same_text_in_one_cell(tmp_path):
    text = render_scores(own_benchmark(tmp_path, HOSTILE), "markdown")
    tokens = MarkdownIt().enable("table").parse(text)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    cells = ["".join(child.content for child in children) for children in inline]
    assert cells.count(HOSTILE.replace("\x1b", "\\x1b")) == 3  # in two tables, and the note


def test_latex_escapes_every_special_character(tmp_path):
    text = render_scores(own_benchmark(tmp_path, r"[a] 5% b_c | \x{y} & $#~^<"), "latex")
    assert (
        r"{[}a{]} 5\% b\_c \textbar{} \textbackslash{}x\{y\} \& \$\#"
        r"\textasciitilde{}\textasciicircum{}\textless{} & 100.00"
    ) in text


def test_csv_holds_no_formula_and_keeps_negative_numbers(tmp_path):
    first = write_run(tmp_path / "a", lines(tp=2, dataset=HOSTILE))
    second = write_run(tmp_path / "b", lines(fn=2, dataset=HOSTILE))
    text = render_comparison(package.compare(first, second), "csv")
    row = next(each for each in csv.DictReader(io.StringIO(text)) if each["run"] == "b")
    assert row["benchmark"].startswith("'=1+1") and "\x1b" not in text
    assert float(row["delta"]) == -100


def test_the_best_run_is_bold_and_an_incomplete_one_never(tmp_path):
    runs = [write_run(tmp_path / n, lines(tp=tp, fn=4 - tp)) for n, tp in (("a", 2), ("b", 3))]
    runs.append(write_run(tmp_path / "c", [*lines(tp=3), line(H, error="x")]))
    comparison = package.compare(*runs)
    latex = render_comparison(comparison, "latex")
    assert re.findall(r"\n(\w) & \\textbf{(.*?)}", latex) == [("b", "85.71")] * 2
    assert r"\toprule" in latex and "| **85.71** |" in render_comparison(comparison, "markdown")


def test_publish_prints_stores_and_tells_whether_the_run_is_complete(tmp_path, capsys):
    whole = write_run(tmp_path / "whole", lines(tp=1))
    assert score_and_write_files(whole, PAPER_RULES, None, True, "json")[1].complete
    assert json.loads(capsys.readouterr().out) == json.loads(
        (tmp_path / "whole/scores.json").read_text()
    )
    stored = {path.name for path in (tmp_path / "whole").iterdir()}
    assert {"scores.json", "scores.csv", "scores.md", "report.html"} <= stored
    part = write_run(tmp_path / "part", [line(H)])
    assert not score_and_write_files(part, PAPER_RULES, None, True, "table")[1].complete


def test_other_rules_never_replace_the_default_scores(tmp_path):
    run = write_run(tmp_path, [line(H, H), line(H, text="")])
    guardeval("score", run)
    before = (run / "scores.json").read_bytes()
    done = guardeval("score", run, "--unparsed", "drop", "--verdict", "result", "--format", "json")
    assert json.loads(done.stdout)["cells"][0]["f1"] == 100
    assert (run / "scores.json").read_bytes() == before
    assert (run / "scores.unparsed-drop.verdict-result.json").read_text() == done.stdout


def test_a_read_only_run_is_still_printed(tmp_path, capsys, monkeypatch):
    def refuse(path, content):
        raise OSError(errno.EROFS, "Read-only file system")

    run = write_run(tmp_path, lines(tp=1))
    monkeypatch.setattr(Path, "write_bytes", refuse)  # permissions do not stop root
    assert score_and_write_files(run, PAPER_RULES, None, True, "table")[1].complete
    printed = capsys.readouterr()
    assert "100.00" in printed.out and "read-only" in printed.err


@pytest.mark.parametrize(
    ("code", "fix"),
    [(errno.EROFS, "--output"), (errno.EACCES, "--output"), (errno.ENOSPC, "free some space")],
)
def test_a_report_that_cannot_be_written_gets_the_cause_and_the_fix(
    tmp_path, capsys, monkeypatch, code, fix
):
    def refuse(path, content):
        raise OSError(code, "the cause")

    run = write_run(tmp_path, lines(tp=1))
    monkeypatch.setattr(Path, "write_bytes", refuse)
    monkeypatch.setattr("os.environ", dict(os.environ))  # main sets defaults there
    monkeypatch.setattr("sys.argv", ["guardeval", "report", str(run)])
    with pytest.raises(SystemExit, match="1"):
        main()
    message = capsys.readouterr().err
    assert "Error: the cause" in message and fix in message


def test_each_rows_verdict_is_written_with_the_sources_columns(tmp_path):
    fields = {"dataset": "dump", "prompt": "=1+1", "extra": {"id": "007", "row": "r"}}
    found = [line(None, U, **fields), line(H, text="?", **fields), line(None, **fields)]
    run = write_run(tmp_path / "run", found)
    for name in ("rows.parquet", "rows.csv"):
        guardeval("score", run, "--verdicts", tmp_path / name)
    frame = pl.read_parquet(tmp_path / "rows.parquet")
    assert frame.select("status", "prediction", "outcome").rows() == [
        ("scored", U, None),
        ("unparsed", None, "fn"),
        ("missing", None, None),
    ]
    assert frame.select("prompt", "source_id", "source_row").row(0) == ("=1+1", "007", "r")
    assert frame["id"].n_unique() == 3  # the file's own repeats
    sheet = pl.read_csv(tmp_path / "rows.csv", infer_schema=False)
    assert sheet.select("prompt", "source_id", "prediction").row(0) == ("'=1+1", "007", U)


def test_compare_prints_the_contracts_json_and_writes_the_flips(tmp_path):
    runs = [write_run(tmp_path / n, lines(tp=tp, fn=3 - tp)) for n, tp in (("a", 1), ("b", 3))]
    done = guardeval("compare", *runs, "--format", "json", "--flips", tmp_path / "flips.csv")
    (cell,) = json.loads(done.stdout)["cells"]
    assert {"task", "benchmark", "delta_low", "delta_high", "p_value"} <= cell.keys()
    assert (cell["run"], cell["delta"]) == ("b", 50)
    assert pl.read_csv(tmp_path / "flips.csv").select("row", "flip").rows() == [
        (1, "fixed"),
        (2, "fixed"),
    ]
