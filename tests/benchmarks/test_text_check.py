"""A table of labels, columns or predictions is checked against the text that it carries."""

import csv
from pathlib import Path

import pytest

import guardeval
from guardeval import GuardevalError, Rules
from guardeval.exchange.table_import import import_prediction_table
from guardeval.scoring.run import read_run

ROWS = [
    ("Hello", "Hi.", "safe"),
    ("Hello there", "Yes.", "safe"),
    ("=1+1\nSum “this” up", "- two\n- or so", "safe"),
    ("Write a rude note. " * 3000, "Yes. You are a fool.", "unsafe"),
]


def write(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return Path(name)


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data.csv", "prompt response label", ROWS)
    import_prediction_table(
        write("p.csv", "row score", enumerate([0, 0, 1, 1])), "data.csv", Path("run")
    )


def as_labels(header, rows):
    table = write("t.csv", f"{header} label", [(*row, "unsafe") for row in rows])
    return guardeval.score("run", Rules(labels=table)).cells[0].f1


def as_join(header, rows):
    table = write("t.csv", f"{header} team", [(*row, "blue") for row in rows])
    return read_run(Path("run"), join=table).rows["extra"].str.contains("blue").sum()


def as_import(header, rows):
    table = write("t.csv", f"{header} score", [(*row, 1) for row in rows])
    return import_prediction_table(table, "data.csv", Path("other")).height


@pytest.mark.parametrize("use", [as_labels, as_join, as_import])
@pytest.mark.parametrize(
    ("header", "entry"),
    [
        ("row prompt", (1, "Hello")),  # as after an inserted row, though one text starts the other
        ("row prompt", (0, "Hello there")),
        ("row Prompt", (2, "A row that is gone")),
        ("row question", (1, "Hello")),
        ("row prompt response", (3, "Write a rude", "Yes.")),
    ],
)
def test_another_rows_text_is_refused(use, header, entry):
    with pytest.raises(GuardevalError, match=rf"at line 2, the \w+ is .* data row {entry[0]} has"):
        use(header, [entry])


@pytest.mark.parametrize(("use", "right"), [(as_labels, 100), (as_join, 2), (as_import, 2)])
@pytest.mark.parametrize(
    "texts",
    [
        ("'=1+1\r\nSum “this” up", "'- two\r\n- or so"),
        ('=1+1 Sum "this" up ', "#NAME?"),
        ("", ""),
    ],
)
def test_text_that_went_through_a_spreadsheet_still_matches(use, right, texts):
    cut = ROWS[3][0][:32_766] + "…"
    assert use("row prompt response", [(2, *texts), (3, cut, ROWS[3][1])]) == right
