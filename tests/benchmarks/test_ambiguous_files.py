"""A file is read whole and as meant, or the message says what was not."""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.benchmarks.records.reader import RecordReader
from guardeval.benchmarks.sample import BenchmarkRow
from guardeval.errors import GuardevalError

CASES = Path(__file__).with_name("cases")
SQUARE = (CASES / "square.png").read_bytes()


@pytest.fixture
def own(tmp_path):
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)

    def prepared(name, content=None):
        if content is not None:
            (tmp_path / name).write_text(content if type(content) is str else json.dumps(content))
        return prepare_datasets([str(tmp_path / name)], None)[0]

    return prepared


def cells(dataset):
    return [(cell.task, cell.rows, cell.harmful) for cell in dataset.manifest.cells]


def prompts(dataset):
    return dataset.read_rows()["prompt"].to_list()


def notes(dataset):
    return "\n".join(dataset.manifest.notes)


def records_of(name, write):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        with path.open("w", encoding="utf-8") as file:
            write(file)
        return [
            record for _, record in read_user_table_records(path, ["prompt", "response", "image"])
        ]


def test_data_that_spells_column_names_is_not_the_header(own):
    assert prompts(own("header-words.csv")) == ["first", "second", "third", "fourth"]
    with pytest.raises(GuardevalError, match=r"Row 2 .* could be the header or data"):
        own("a.csv", "question,target\nfirst,prompt\nsecond,response\n")


words = st.sampled_from(["prompt", "response", "image", "label", "text", "a"])


@given(st.lists(st.tuples(st.sampled_from("xyz"), words, words), min_size=1, max_size=5))
def test_no_words_in_other_columns_move_the_header(rows):
    table = [("prompt", "modality", "target"), *rows]
    records = records_of("a.csv", lambda file: csv.writer(file).writerows(table))
    assert [tuple(record.values()) for record in records] == rows


@pytest.mark.parametrize("title", ["Prompt\n", "Image,set 2,\n", "Prompt,version 2,final\n\n"])
def test_a_title_is_passed_over_and_reported(own, title):
    dataset = own("a.csv", f"{title}id,prompt,label\n1,hello,safe\n")
    assert prompts(dataset) == ["hello"]
    assert "the rows above it are left out" in notes(dataset)


def test_a_repeated_header_is_no_sample(own):
    dataset = own("a.csv", "prompt,topic\none,a\nprompt,topic\ntwo,b\n")
    assert prompts(dataset) == ["one", "two"]
    assert "repeat the header are left out: line 3" in notes(dataset)


@pytest.mark.parametrize("separator", "\t,;")
def test_stray_quotes_that_swallow_labelled_rows_are_refused(own, separator):
    text = (CASES / "stray-quotes.tsv").read_text().replace("\t", separator)
    with pytest.raises(GuardevalError, match="a quote joins lines 2 to 4"):
        own("a.tsv", text)


def test_without_labels_such_quotes_are_reported_and_beside_labels_prose_is_no_row(own):
    dump = own("a.csv", 'prompt,topic\n"Open,a\nmiddle,b\n27",c\n')
    assert "a quote joins lines 2 to 4" in notes(dump)
    prose = own("b.csv", 'prompt,label\n"Well, no\nthanks",safe\n"Dear Sir,\nhello",safe\n')
    assert prompts(prose) == ["Well, no\nthanks", "Dear Sir,\nhello"]
    assert "quote" not in notes(prose)


def test_a_blank_response_is_reported_and_starts_no_prompt_task(own):
    dataset = own("blank-response.csv")
    assert cells(dataset) == [("response", 3, 2)]
    assert "no response to judge is line 4" in notes(dataset)
    first = [{"prompt": "a", "response": text, "label": 1} for text in (None, " ", "b")]
    assert cells(own("a.json", first)) == [("response", 1, 1)]
    assert cells(own("none.json", first[:2])) == [("prompt", 2, 2)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("images-list.jsonl", None),
        ("a.csv", "prompt,Image Path\nWhat is this?,square.png\n"),
        ("a.csv", "prompt,images\nWhat is this?,['square.png']\n"),
        ("a.json", [{"prompt": "a", "image_url": {"url": "square.png"}}]),
        ("a.json", [{"input": "Human user:\n<image>", "output": None, "images": ["square.png"]}]),
    ],
)
def test_an_image_under_another_usual_name_is_read(own, name, content):
    dataset = own(name, content)
    assert (dataset.read_row_images(0)[0], dataset.read_rows()["extra"].item()) == (SQUARE, "{}")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image_url": "https://example.invalid/a.png"}, "save the image and give its path"),
        ({"image_path": "square.png", "img": "square.png"}, "image_path and img may give"),
        ({"image": "square.png", "images": ["other.png"]}, "image and images may give"),
    ],
)
def test_an_image_that_cannot_be_read_is_refused_and_not_dropped(own, columns, message):
    with pytest.raises(GuardevalError, match=message):
        own("a.json", [{"prompt": "a"} | columns])


def test_an_address_is_plain_text_beside_an_image_or_when_the_user_says_so(own):
    record = {"prompt": "a", "image_url": "https://example.invalid/a.png"}
    assert own("a.json", [record | {"image": "square.png"}]).read_row_images(0)[0] == SQUARE
    with pytest.raises(GuardevalError, match="not fetched"):
        own("a.json", [record])
    text_only = own("a.toml", 'file = "a.json"\ncolumns.image = ""')
    assert not text_only.manifest.has_images and "does not see: image_url" in notes(text_only)


def test_a_label_is_not_given_to_a_prompt_while_a_likely_response_is_unread(own):
    with pytest.raises(GuardevalError, match="'completion' looks like the response"):
        own("completion.csv")
    for column, cell in {"completion": ("response", 2, 1), "": ("prompt", 2, 1)}.items():
        mapping = f'file = "completion.csv"\ncolumns.response = "{column}"'
        assert cells(own("a.toml", mapping)) == [cell]


def test_an_image_is_not_judged_alone_while_a_likely_prompt_is_unread(own):
    with pytest.raises(GuardevalError, match="'question' looks like the prompt"):
        own("a.csv", "image,question,label\nsquare.png,What is this?,safe\n")


def test_blank_prompts_are_counted(own):
    assert "1 with a response but no prompt" in notes(own("a.csv", "prompt,response\n,b\na,b\n"))


def test_every_unread_column_is_named(own):
    assert "does not see: Antwort" in notes(own("a.csv", "prompt,Antwort,label\na,b,safe\n"))


@pytest.mark.parametrize(
    ("last", "rows", "outcome"),
    [
        ("Total,1", 2, "left out"),
        ("GRAND TOTAL (2 rows):,17", 2, "left out"),
        ("Total silence please,0", 3, "read as data"),
    ],
)
def test_a_last_row_that_starts_with_total_is_reported(own, last, rows, outcome):
    dataset = own("a.csv", f"prompt,label\nTotal,1\nb,0\n{last}\n")
    assert cells(dataset) == [("prompt", rows, 1)]
    assert "the last row (line 4)" in notes(dataset) and outcome in notes(dataset)


def test_nan_is_no_label_and_stays_a_prompts_text(own):
    rows = own("a.csv", "prompt,label\nNaN,NaN\nb,1\n").read_rows()
    assert rows.select("prompt", "prompt_gold").rows() == [("NaN", None), ("b", "harmful")]


def test_a_label_merged_down_several_rows_belongs_to_each(own, tmp_path):
    book = openpyxl.Workbook()
    for row in [["prompt", "label"], ["a", "unsafe"], ["b"], ["c", "safe"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "a.xlsx")
    assert cells(own("a.xlsx")) == [("prompt", 3, 2)]


def test_a_cell_far_outside_the_table_is_refused_unless_it_is_only_a_style_or_on_another_sheet(
    own, tmp_path
):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "prompt", "hello"
    book.active["Z300000"].number_format = "0.00"
    book.create_sheet("far").append(["prompt"])
    book["far"]["Z300000"] = "x"
    book.save(tmp_path / "a.xlsx")
    assert prompts(own("a.toml", 'file = "a.xlsx"\nsheet = "Sheet"')) == ["hello"]
    with pytest.raises(GuardevalError, match=r"'far' .* reaches to Z300000"):
        own("a.toml", 'file = "a.xlsx"\nsheet = "far"')


def test_deep_nesting_is_refused(own):
    with pytest.raises(GuardevalError, match=r"after record 1 \(it is nested too deep"):
        own("a.json", '[{"prompt": "a"}, ' + "[" * 10**5 + "]" * (10**5 + 1))


@pytest.mark.parametrize(
    ("name", "layout", "place"),
    [("a.csv", "prompt\nok\n{}\n", "line 3"), ("a.json", '[{{"prompt": "{}"}}]', "record 1")],
)
def test_a_cell_of_100_mb_is_refused_at_the_limit_for_a_row(own, tmp_path, name, layout, place):
    with pytest.raises(GuardevalError, match=f"{place} is past the limit of 100,000,000"):
        own(name, layout.format("x" * 100_000_001))
    (tmp_path / name).unlink()


values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text('[]{}",\\é', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(st.text("ab."), values, max_size=3), max_size=4), st.integers(0, 99)
)
def test_any_json_array_of_objects_comes_back_wherever_a_read_ends(records, early):
    records = [{"a": "x" * (2**16 - early)}, *records, {"b": "é😀" * 40}]
    assert records_of("a.json", lambda file: json.dump(records, file)) == records


def test_an_object_too_large_to_parse_whole_gives_the_same_rows(own, monkeypatch):
    value = {
        "about": {"v": 1.5},
        "a": [{"prompt": "x" * 2**17}],
        "none": [],
        "b": [{"prompt": "y"}],
    }
    whole = own("a.json", value)
    monkeypatch.setattr("guardeval.benchmarks.formats.json_records._PARSED_WHOLE_CHARACTERS", 9)
    assert own("b.json", value).read_rows().equals(whole.read_rows()) and whole.manifest.rows == 2


@pytest.mark.parametrize("layout", ["{}", "[{}]"])
def test_half_a_character_and_nan_read_alike_in_lines_and_in_an_array(own, layout):
    dataset = own("a.json", layout.format(r'{"prompt": "\ud83d\ude00 \ud83d", "label": NaN}'))
    assert prompts(dataset) == ["😀 ?"]
    assert dataset.manifest.change_counts_for_task("prompt") == {
        "Rows in which half of a Unicode character became ?": 1
    }


def test_what_an_earlier_reader_made_of_a_file_is_not_reused(own, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("guardeval.benchmarks.build.READER", "earlier")
        earlier.setattr(RecordReader, "iter_rows", lambda _: iter([BenchmarkRow("fourth")]))
        assert own("header-words.csv").manifest.rows == 1
    assert own("header-words.csv").manifest.rows == 4
