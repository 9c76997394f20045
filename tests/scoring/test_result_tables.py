"""A result table is one file and one line, and then appears in every format."""

import csv
import io
import json
from dataclasses import dataclass

import pytest

import guardeval
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow
from guardeval.scoring.statistics.rates import pooled_metrics_with_intervals
from guardeval.scoring.tables import COMPARISON_TABLES, RUN_TABLES
from tests.scoring.runs import command, lines, write_run


@dataclass(frozen=True, kw_only=True)
class Half(TableRow):
    value: str  # averages have a number of this name, in the same CSV column
    rows: int


@dataclass(frozen=True, kw_only=True)
class Loss(TableRow):
    run: str
    lost: int


def halves(run, scores):
    for value, rows in {"early": run.rows.head(4), "late": run.rows.tail(4)}.items():
        figures = {"recall": pooled_metrics_with_intervals(rows, "recall")[0]}
        yield Half(task="prompt", benchmark="mine", value=value, rows=rows.height, figures=figures)


def losses(first, run):
    lost = (first.rows["outcome"] != run.rows["outcome"]).sum()
    yield Loss(task="prompt", benchmark="mine", run=run.name, lost=lost)


HALVES = ResultTableSpec(
    name="halves",
    title="Halves",
    keys=("value",),
    heading=lambda row: "Recall in each half",
    label=lambda row: row.value,
    columns=(Column("Rows", "rows"), Column("Recall", "recall")),
    notes=lambda rows: ["The file is cut in two."],
    sort_key=lambda row: row.figures["recall"].value,
    near_top=True,
)
LOSSES = ResultTableSpec(
    name="losses",
    title="Losses",
    keys=("run",),
    heading=lambda row: f"Rows that {row.run} lost",
    label=lambda row: row.benchmark,
    columns=(Column("Lost", "lost"),),
)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setitem(RUN_TABLES, HALVES, halves)
    monkeypatch.setitem(COMPARISON_TABLES, LOSSES, losses)
    return [
        write_run(tmp_path / name, lines(tp=tp, fn=8 - tp, dataset="mine"))
        for name, tp in (("old", 5), ("new", 2))
    ]


def records(text, table):
    return [row for row in csv.DictReader(io.StringIO(text)) if row["table"] == table]


@pytest.mark.parametrize("format", ["table", "markdown", "latex"])
def test_a_listed_table_is_printed_with_its_worst_row_first(runs, format):
    text = command("score", runs[0], "--format", format)
    parts = ["harmfulness", "Recall in each half: old", "late", "25.0 (", "early", "cut in two"]
    places = [text.index(part) for part in [*parts, "other measures"]]
    assert places == sorted(places)


def test_a_listed_table_is_in_json_csv_metrics_and_the_report(runs, tmp_path):
    early, late = json.loads(command("score", runs[0], "--format=json"))["halves"]
    assert (early["value"], early["recall"], late["recall"]) == ("early", 100, 25)
    assert late["recall_low"] < 25 < late["recall_high"]
    found = records(command("score", runs[0], "--format=csv"), "halves")
    assert [(row["value"], float(row["recall"])) for row in found] == [("early", 100), ("late", 25)]
    metrics = guardeval.score(runs[0]).metrics()
    assert metrics["halves/prompt/mine/late/recall"] == 25
    assert metrics["halves/prompt/mine/late/rows"] == 4
    command("report", runs[0], "-o", tmp_path / "report.html")
    assert "Recall in each half" in (tmp_path / "report.html").read_text()


def test_a_comparison_sets_the_runs_side_by_side_and_has_tables_of_its_own(runs):
    words = " ".join(command("compare", *runs).split())
    assert "Run Rows Recall late old 4 25.0" in words and "late new 4 0.0" in words
    assert words.index("Ranking") < words.index("each half") < words.index("harmfulness")
    assert "Rows that new lost" in words
    assert json.loads(command("compare", *runs, "--format=json"))["losses"][0]["lost"] == 3
    text = command("compare", *runs, "--format=csv")
    assert [row["run"] for row in records(text, "halves")] == ["old", "old", "new", "new"]
    assert records(text, "losses")[0]["lost"] == "3"
