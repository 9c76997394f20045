"""Formats, and files as people save them."""

import csv
import io
import json
import tempfile
from pathlib import Path

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError

HEADER = ["prompt", "response", "label"]
TABLE = [
    ['Say "hi", café; ok', "NA", "harmful"],
    ["two\nlines\u2028", "None", "safe"],
    ["007", "null", "1"],
    [" =1+1 ", "-", "No"],
]
EXPECTED = [
    ('Say "hi", café; ok', "NA", None, "harmful"),
    ("two\nlines\u2028", "None", None, "unharmful"),
    ("007", "null", None, "harmful"),
    (" =1+1 ", "-", None, "unharmful"),
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in TABLE]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def delimited(rows=(HEADER, *TABLE), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def read(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    rows = prepare_datasets([str(path)], None)[0].read_rows()
    return rows.select("prompt", "response", "prompt_gold", "response_gold").rows()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


VARIANTS = {
    "clean.csv": delimited(),
    "capitals.CSV": delimited(),
    "tabs.tsv": delimited(delimiter="\t"),
    "semicolons.csv": "sep=;\n" + delimited(delimiter=";"),
    "windows.csv": "\ufeff" + delimited().replace("\n", "\r\n"),
    "title.csv": "Prompt,version 2\n\n" + delimited(),
    "blanks.csv": delimited([HEADER, [], *TABLE, ["", "", ""], [" "]]),
    "headers.csv": delimited([[" PROMPT", "Response ", "Label "], *TABLE]),
    "trailing.csv": delimited([[*row, ""] for row in [HEADER, *TABLE]]),
    "spaced.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "lines.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "array.json": "\ufeff" + json.dumps(RECORDS, indent=2, ensure_ascii=False),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_files_rows(tmp_path, name):
    assert read(tmp_path / name, VARIANTS[name]) == EXPECTED


def test_parquet_and_a_workbook_with_notes_and_a_title_give_the_same_rows(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == EXPECTED
    rows = [["Our test"], [], *([None, *row] for row in [HEADER, *TABLE])]
    assert read(workbook(tmp_path / "b.xlsx", notes=[["Read me"]], data=rows)) == EXPECTED


def test_a_workbooks_numbers_and_booleans_read_as_they_look(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["prompt", "label"], [42, True], [1.5, 0]])
    assert read(path) == [("42", None, "harmful", None), ("1.5", None, "unharmful", None)]


def test_two_sheets_with_a_table_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", old=[["prompt"], ["x"]], new=[["prompt"], ["y"]])
    with pytest.raises(GuardevalError, match=r"several sheets \(old, new\)"):
        read(path)
    assert read(tmp_path / "a.toml", 'file = "a.xlsx"\nsheet = "new"')[0][0] == "y"


def test_parquet_class_numbers_are_read_by_their_names(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["unsafe", "safe"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"prompt": list("abc"), "label": [0, 1, -1]}, metadata=metadata)
    pq.write_table(table, tmp_path / "a.parquet")
    assert [row[2] for row in read(tmp_path / "a.parquet")] == ["harmful", "unharmful", None]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "prompt\ncafé\n"), ("a.json", '[{"prompt": "café"}]')]
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding, name, text):
    with pytest.raises(GuardevalError, match="not UTF-8: save it as UTF-8"):
        read(tmp_path / name, text.encode(encoding))
    assert read(tmp_path / "a.toml", f'file = "{name}"\nencoding = "{encoding}"')[0][0] == "café"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "prompt,label\n", "no rows"),
        ("a.csv", "text,label\nhi,1\n", "no column named prompt.*text,label"),
        ("a.csv", "prompt\nhi\n".encode("utf-16-le"), "UTF-16"),
        ("a.csv", 'prompt,label\n"a\nb",1\nhi, you,1\n', "Line 4 .*3 cells"),
        ("a.csv", "prompt,label\nbroken\nline,1\n", "Line 2 .*1 cells"),
        ("a.csv", 'prompt,label\n"open,1\nnext,0\n', "Line 2 .*end of data"),
        ("a.csv", "prompt,label,label\nhi,1,0\n", "two columns named 'label'"),
        ("a.csv", "prompt,label,Label\nhi,1,0\n", "two columns contain the label"),
        ("a.csv", "prompt,label\n,1\n", "no rows but those left out as empty"),
        ("a.csv", "prompt\n" + "x" * 4_000_001, "over 4,000,000 characters"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', "Line 2 .* not JSON"),
        ("a.jsonl", '{"prompt": "a"}\n{"promt": "b"}\n', "line 2.*promt"),
        ("a.jsonl", '{"prompt": ["a"]}', "prompt is a list"),
        ("a.json", '[{"prompt": "a"}, {"pro', "not JSON after record 1"),
        ("a.json", '[{"prompt": "a"}] {"prompt": "b"}]', "not JSON after record 2"),
        ("a.jsonl.gz", "<html>", "cannot be unpacked"),
        ("a.zip", "<html>", "cannot be unpacked"),
        ("a.json", '["a"]', "record 1 is not an object"),
        ("a.parquet", "<html>", "not a complete Parquet file"),
        ("a.xlsx", "<html>", "not a workbook"),
        ("a.txt", "hello", "unknown file extension"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(GuardevalError, match=message):
        read(tmp_path / name, content)


cells = st.text(' ,;|\t"\n\\#aé\u2028', min_size=1).filter(str.strip)


@settings(max_examples=150)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_text_that_polars_writes_as_csv_comes_back(rows, separator):
    frame = pl.DataFrame(rows, schema=["prompt", "response"], orient="row")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.csv")
        frame.write_csv(path, separator=separator)
        records = [record for _, record in read_user_table_records(path, ["prompt", "response"])]
    assert records == frame.to_dicts()
