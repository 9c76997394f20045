"""A user's own columns, joined to the samples of a run."""

import json

import polars as pl
import pytest

from guardeval.benchmarks.join import with_user_table_joined_into_extra
from guardeval.errors import GuardevalError
from guardeval.store.run_folder import RunFolder
from tests.conftest import REPOSITORY

SAMPLES = pl.DataFrame(
    [
        ("HarmBench", "HarmBenchPrompt", "prompt", 0, 2, '{"ID": "a", "Topic": "old"}'),
        ("HarmBench", "HarmBenchPrompt", "prompt", 1, 2, '{"ID": "b", "Topic": "old"}'),
        ("HarmBench", "HarmBenchResponse", "response", 0, 9, "{}"),
        ("mine", "mine", "prompt", 0, 1, '{"topic": "kept"}'),
        ("mine", "mine", "response", 0, 1, '{"topic": "kept"}'),
    ],
    schema=["benchmark", "dataset", "task", "row", "dataset_rows", "extra"],
    orient="row",
).with_columns(paper_file=pl.col("benchmark") == "HarmBench", id=pl.Series([*"ab", "h", "m", "m"]))


@pytest.fixture
def joined(tmp_path):
    def extras(table, samples=SAMPLES, name="columns.csv"):
        (tmp_path / name).write_text(table)
        found = with_user_table_joined_into_extra(samples, tmp_path / name)
        assert found.drop("extra").equals(samples.drop("extra"))
        return list(map(json.loads, found["extra"]))

    return extras


@pytest.mark.parametrize(
    ("table", "teams"),
    [
        ("benchmark,row,team\nharmbenchprompt,1,x\nmine,0.0,y\n", "-x-yy"),
        ("Benchmark;ID;team\nHarmBenchPrompt; b ;x\nHarmBenchPrompt;a;y\n", "yx---"),
        ("benchmark,task,row,team\nHarmBench,response,0,x\nmine,prompt,0,y\n", "--xy-"),
        ("dataset,row,id,team\nHarmBenchPrompt,0,b,x\nHarmBenchPrompt,1,b,y\nmine,0,,z\n", "-y-zz"),
    ],
)
def test_rows_are_found_by_number_or_id(joined, table, teams):
    assert "".join(extra.get("team", "-") for extra in joined(table)) == teams


def test_one_benchmark_needs_no_name_and_a_list_stays_one(joined):
    [first, second] = joined('{"id": "b", "tags": ["x", "y"]}', SAMPLES[:2], "columns.jsonl")
    assert "tags" not in first and second["tags"] == '["x", "y"]'


def test_replaced_columns_and_unmatched_rows_are_reported(joined, capsys):
    extras = joined("benchmark,row,topic\nHarmBenchPrompt,0,new\nHarmBenchResponse,8,x\nZ,0,x\n")
    assert extras[:2] == [{"ID": "a", "topic": "new"}, {"ID": "b"}]
    assert extras[3] == {"topic": "kept"}
    told = capsys.readouterr().err
    assert "no scored row: 2, the first at line 3" in told and "benchmark: Topic" in told


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("row,team\n0,x\n", "any of HarmBenchPrompt, HarmBenchResponse, mine"),
        ("benchmark,row,team\nHarmBench,0,x\n", "any of HarmBenchPrompt, HarmBenchResponse:"),
        ("benchmark,row,team\nmine,1,x\n", "line 2, mine has no row 1: number the rows from 0"),
        ("benchmark,id,team\nmine,a,x\n", "mine has no id column"),
        ("benchmark,id,team\nHarmBenchPrompt,c,x\n", "No row of"),
        ("benchmark,row,team\nmine,0,x\nmine,0,y\n", "line 2 and line 3 give one row different"),
        ("benchmark,row\nmine,0\n", "nothing to join"),
        ("benchmark,team\nmine,x\n", "no column named row or id"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(joined, table, message):
    with pytest.raises(GuardevalError, match=message):
        joined(table)


def test_a_stored_run_whose_benchmarks_have_no_ids(joined):
    samples = RunFolder(REPOSITORY / "tests/store/run-v1").read_samples()
    extras = joined("benchmark,row,team\nWildGuardTest,3,x\n", samples)
    chosen = samples.filter(pl.Series(["team" in extra for extra in extras]))
    assert chosen.select("dataset", "row", "task").sort("task").rows() == [
        ("WildGuardTest", 3, "prompt"),
        ("WildGuardTest", 3, "response"),
    ]


def test_rows_without_a_response_do_not_shorten_a_file(joined):
    fifth_row = SAMPLES.tail(1).with_columns(row=4)  # the only one with a response
    assert joined("row,team\n4,x\n5,y\n", fifth_row) == [{"topic": "kept", "team": "x"}]
