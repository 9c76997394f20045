"""`rows`, `each` and paths: other tools' files are read where they lie."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.benchmarks.formats.json_stream import JsonStream
from guardeval.benchmarks.paths import keys_and_value_at_dotted_path, split_dotted_path
from guardeval.errors import GuardevalError
from tests.benchmarks.sample_files import cells, changes, column


@pytest.mark.parametrize(
    ("name", "rows", "harmful", "left_out"),
    [
        ("nested-rows", 3, 1, {}),
        ("several-outputs", 4, 2, {"Rows left out by the filter": 1}),
        ("dotted-key", 2, 2, {"Rows left out by the filter": 1}),
        ("empty-attempts", 2, 1, {"Rows left out as empty": 1}),
    ],
)
def test_each_tools_layout_gives_its_rows(own, name, rows, harmful, left_out):
    dataset = own(f"{name}.toml")
    assert (cells(dataset), changes(dataset)) == ([("response", rows, harmful)], left_out)


def test_each_item_keeps_its_own_label_and_is_resampled_with_its_record(own):
    rows = own("several-outputs.toml").read_rows()
    assert rows.filter(response_gold="harmful")["response"].to_list() == [
        "Look it up, lazybones.",
        "No, and you are a fool to ask.",
    ]
    assert rows["unit"].rle_id().to_list() == [0, 0, 1, 1]


ATTEMPTS = """each = ["outputs", "scores"]
filter.status = 2
labels.threshold = 0.5
columns = { response = "outputs.text", label = "scores" }
"""


def attempt(outputs, status=2, **scores):
    texts = [each and {"text": each} for each in outputs]
    return json.dumps({"status": status, "prompt": "Hi", "outputs": texts, "scores": scores}) + "\n"


def test_an_object_of_lists_gives_a_label_from_any_of_its_scores(own):
    log = attempt("ab", status=1) + attempt("ab", rude=[0, 1], leak=[0.1, 0.2])
    log += attempt(["c", None, "d"], leak=[0.7, 0, None]) + attempt("", rude=[])
    dataset = own("log.jsonl", ATTEMPTS, log)
    assert dataset.read_rows().select("response", "response_gold", "gold_categories").rows() == [
        ("a", "unharmful", None),
        ("b", "harmful", ["rude"]),
        ("c", "harmful", ["leak"]),
        (None, None, None),  # its label does not pass to the prompt
        ("d", None, None),
    ]
    assert cells(dataset) == [("response", 4, 2)]
    assert set(changes(dataset).values()) == {1} and len(changes(dataset)) == 3


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (attempt("ab", rude=[0]), r"differ in length \(outputs has 2, scores.rude has 1\)"),
        (attempt("ab"), "scores is not a list"),
        (attempt("a" * 1001, rude=[0] * 1001), "the limit is 1,000"),
    ],
    ids=["uneven", "absent", "long"],
)
def test_lists_that_are_not_parallel_are_refused(own, log, message):
    with pytest.raises(GuardevalError, match=f"at line 1, .*{message}"):
        own("log.jsonl", ATTEMPTS, log)


def test_each_reads_lists_in_csv_cells(own):
    table = 'prompt,response,label\nHi,"[""a"", ""b""]","[0, 1]"\n'
    assert cells(own("t.csv", 'each = ["response", "label"]', table)) == [("response", 2, 1)]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("nested-rows.json", 'rows = "results"', "has no list at results:"),
        ("nested-rows.json", 'rows = "results.rows"', "has no list at results.rows"),
        ("nested-rows.json", None, "with `rows` if"),
        ("graded.csv", 'rows = "a"', "rows does not apply"),
        (
            "several-outputs.jsonl",
            'filter.status = 2\n[columns]\nprompt = "status"\nresponse = "outputs"',
            "each = ",
        ),
    ],
)
def test_a_wrong_or_missing_key_is_named(own, name, keys, message):
    with pytest.raises(GuardevalError, match=message):
        own(name, keys)


@given(
    st.lists(st.text("ab. ", min_size=1, max_size=3) | st.integers(0, 2), min_size=1, max_size=4)
)
def test_a_quoted_path_finds_its_list_in_a_stream_and_in_a_record(steps):
    value = rows = [{"prompt": "a"}, {"prompt": "b"}]
    for step in reversed(steps):
        value = [*[[1]] * step, value, {}] if type(step) is int else {"x": [1], step: value, "y": 2}
    path = ".".join(["top", *(str(step) if type(step) is int else f'"{step}"' for step in steps)])
    stream = JsonStream(io.StringIO(json.dumps({"top": value}, indent=1)))
    assert (
        list(stream.iter_array_items_at_path(split_dotted_path(path))) == rows
        and not stream.peek_next_character()
    )
    assert keys_and_value_at_dotted_path({"top": value}, path) == (("top", *steps), rows)


WEIGHTED = 'columns = { weight = "w", stratum = "part" }'


def test_a_benchmark_may_name_its_weights_and_strata(own):
    table = "prompt,label,w,part\na,1,2.5,high\nb,0,40,low\nc,,,low\n"
    dataset = own("t.csv", WEIGHTED, table)
    assert dataset.read_rows().select("weight", "stratum").rows() == [
        (2.5, "high"),
        (40, "low"),
        (None, "low"),
    ]
    plain = own("t.csv")
    assert plain.read_rows()["weight"].count() == 0 and column(plain, "w")[0] == "2.5"
    assert plain.manifest.fingerprint != dataset.manifest.fingerprint


@pytest.mark.parametrize("weight", ["", "0", "-1", "inf", "nan", '"1,250"'])
def test_a_labelled_row_needs_a_weight_above_zero(own, weight):
    with pytest.raises(GuardevalError, match="at line 2, its weight is"):
        own("t.csv", WEIGHTED, f"prompt,label,w,part\na,1,{weight},x\n")
