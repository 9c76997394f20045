import json

import polars as pl
import pytest

import guardeval
from tests.scoring.runs import command, lines, write_run


@pytest.mark.parametrize("name", ["*", "^t.*$"])
def test_a_columns_name_is_never_a_pattern(tmp_path, name):
    run = write_run(tmp_path, lines(tp=2, extra={"topic": "x", name: "=y"}))
    assert [(c.group, c.rows) for c in guardeval.score(run, by=name).breakdown] == [("=y", 2)]
    for file, read, value in (("v.csv", pl.read_csv, "'=y"), ("v.parquet", pl.read_parquet, "=y")):
        command("score", run, "--verdicts", tmp_path / file)
        assert read(tmp_path / file).row(0, named=True)[name] == value


def test_each_column_gets_its_own_breakdown(tmp_path):
    found = lines(tp=2, extra={"a": "x", "b": "x"}) + lines(fn=1, extra={"a": "x", "b": "y"})
    arguments = ("score", write_run(tmp_path, found), "--by", "a", "--by", "b")
    groups = json.loads(command(*arguments, "--format", "json"))["breakdown"]
    assert [(each["by"], each["group"], each["f1"]) for each in groups] == [
        ("a", "x", 80),
        ("b", "x", 100),
        ("b", "y", 0),
    ]
    printed = command(*arguments)
    assert "harmfulness, by a\n" in printed and "harmfulness, by b\n" in printed


def test_a_list_puts_its_row_in_a_group_for_each_value(tmp_path):
    values = ['["spam", "猫"]', '["spam", "spam", 7]', "spam", "[]", "[draft] spam"]
    run = write_run(tmp_path, [x for v in values for x in lines(tp=1, extra={"tags": v})])
    groups = {cell.group: cell.rows for cell in guardeval.score(run, by="tags").breakdown}
    assert groups == {"spam": 3, "猫": 1, "7": 1, "": 1, "[draft] spam": 1}


def test_groups_are_compared_by_a_column_that_either_run_has(tmp_path):
    english, german = {"extra": {"language": "en"}}, {"extra": {"language": "de"}}
    first = write_run(tmp_path / "first", lines(fn=2, tp=2, tn=1) + lines(tn=10))
    second = write_run(tmp_path / "second", lines(tp=4, tn=1, **english) + lines(fp=10, **german))
    for runs, sign in (((first, second), 1), ((second, first), -1)):
        found = guardeval.compare(*runs, by="language").breakdown
        assert [
            (e.group, e.rows, e.main_metric, e.figure_for_metric(e.main_metric)[0]) for e in found
        ] == [
            ("de", 10, "false_positive_rate", sign * 100),
            ("en", 5, "f1", pytest.approx(sign * 100 / 3)),
        ]
    assert "ToxicChat: de (FPR)" in command("compare", first, second, "--by", "language")


def test_a_users_own_columns_are_joined_for_a_breakdown(tmp_path):
    first, second = (write_run(tmp_path / str(n), lines(tp=n, fn=3 - n)) for n in (1, 2))
    teams = tmp_path / "teams.csv"
    teams.write_text("benchmark,row,team\nToxicChat,0,a\nToxicChat,1,b\n")
    options = ("--join", teams, "--by", "team", "--format", "json")
    groups = json.loads(command("score", first, *options))["breakdown"]
    assert [(each["group"], each["recall"]) for each in groups] == [("", 0), ("a", 100), ("b", 0)]
    groups = json.loads(command("compare", first, second, *options))["breakdown"]
    assert [(each["group"], each["fixed"]) for each in groups] == [("", 0), ("a", 0), ("b", 1)]
    assert "team" in guardeval.load_run(first, join=teams)["extra"][0]


def test_any_column_of_load_run_splits_the_rows(tmp_path):
    found = lines(tp=3, p=0.9) + lines(fn=1, p=0.2) + lines(tn=2, p=0.1, image_sha256="0")
    run = write_run(tmp_path, found)

    def rows_by(column):
        return {cell.group: cell.rows for cell in guardeval.score(run, by=column).breakdown}

    assert rows_by("verdict") == {"harmful": 3, "unharmful": 3}
    assert rows_by("input_type") == {"text": 4, "image and text": 2}
    for column in guardeval.load_run(run).iter_columns():
        if column.count() and not column.dtype.is_nested():
            assert sum(rows_by(column.name).values()) == 6, column.name
    with pytest.raises(guardeval.GuardevalError, match="No row of this run has a response"):
        rows_by("response")


def test_a_numeric_column_is_split_into_ranges_in_order(tmp_path):
    ages = [*map(str, range(1, 101)), ""]
    found = [x for age in ages for x in lines(tp=1, extra={"age": age, "stars": age[-1:]})]
    run = write_run(tmp_path, found)
    assert [(cell.group, cell.rows) for cell in guardeval.score(run, by="age").breakdown] == [
        ("", 1),
        *((f"{low} to {low + 19}", 20) for low in range(1, 100, 20)),
    ]
    assert len(guardeval.score(run, by="stars").breakdown) == 11  # few values stay as they are
