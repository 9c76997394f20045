"""What the tables leave out, so that the answer is on the first screen."""

import re

import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.reporting.formats.table import Table, TableEntry, mark_best_entries
from guardeval.store.run_folder import RunFolder
from tests.scoring.runs import H, command, line, lines, whole_suite, write_run


def titles(text):
    return re.findall(r"^(.*)\n=+$", text, re.MULTILINE)


@pytest.mark.parametrize("name", ["step-{}", "GuardReasoner-VL-{}B-0a1b2c3d4e5f"])
def test_three_runs_of_the_papers_suite_take_about_40_lines_with_the_ranking_first(sweep, name):
    printed = command("compare", *sweep, *(f"--name={name.format(n)}" for n in range(3)))
    assert titles(printed) == ["Ranking", "Prompt harmfulness: F1", "Response harmfulness: F1"]
    assert len(printed.splitlines()) <= 42 and max(map(len, printed.splitlines())) <= 80


def test_details_add_each_paired_difference(sweep):
    short, long = (command("compare", *sweep, *more) for more in ([], ["--details"]))
    for each in guardeval.compare(*sweep).cells:
        assert re.search(rf"{each.benchmark} +{re.escape(f'{each.delta:+z.2f}')} ", long)
    assert "Fixed" not in short and titles(long)[:3] == titles(short)


def test_two_runs_have_their_difference_beside_them(sweep):
    [each] = guardeval.compare(*sweep[:2], benchmarks="ToxicChat").cells
    row = re.search("^ToxicChat.*", command("compare", *sweep[:2]), re.MULTILINE)[0]
    assert row.split()[1:4] == [
        f"{each.first_value:.2f}",
        f"{each.value:.2f}",
        f"{each.delta:+.2f}",
    ]


def test_details_are_refused_where_they_add_nothing(sweep):
    for arguments in (
        ["compare", *sweep, "--format", "json"],
        ["compare", sweep[0], "--published"],
        ["eval", "one-model"],
    ):
        with pytest.raises(GuardevalError, match="--details adds tables"):
            command(*arguments, "--details")


@pytest.mark.parametrize("format", ["table", "markdown"])
def test_each_note_is_printed_once(tmp_path, format):
    found = [
        each
        for task in ("prompt", "response")
        for each in lines(tp=2, tn=1, task=task, dataset="mine", dataset_rows=9, p=0.7)
    ]
    runs = [write_run(tmp_path / name, found, notes=["Images were shrunk."]) for name in "abc"]
    for arguments in (["score", runs[0], "--at-fpr", 5], ["compare", *runs, "--details"]):
        printed = command(*arguments, "--format", format)
        assert printed.count("Images were shrunk") == printed.count("Only some of the rows") == 1
        assert "In both tasks: Only some of the rows are scored: mine (3 of 9)." in printed


def test_an_average_that_is_empty_or_is_its_only_cell_is_not_shown(tmp_path):
    one = lines(tp=2, fp=1) + lines(tp=1, fn=1, tn=1, dataset="mine")
    run = write_run(tmp_path / "one", one)
    assert len(guardeval.score(run).averages) == 3
    assert "Average" not in command("score", run) + command("compare", run, run)
    two = write_run(tmp_path / "two", one + lines(tp=1, fp=1, dataset="yours"))
    assert re.findall(r"Average \(\w+\)", command("score", two)) == ["Average (Own)"]


def test_a_run_that_lacks_an_average_which_another_has_says_why(tmp_path):
    runs = [
        write_run(
            tmp_path / name, [*lines(tp=1, tn=1, dataset="a"), *rows, *lines(tn=1, dataset="b")]
        )
        for name, rows in (
            ("whole", lines(tp=1, dataset="b")),
            ("failed", [line(H, dataset="b", error="x")]),
        )
    ]
    assert "No Average (Own): b is incomplete. (failed)" in command("compare", *runs)


def test_published_figures_appear_when_asked_for_sorted_with_the_run_marked(tmp_path):
    run = write_run(tmp_path / "ours", whole_suite(), model="yueliu1999/GuardReasoner-VL-7B")
    assert "published" not in command("compare", run, run).lower()
    printed = command("compare", run, "--published", "--format", "markdown")
    assert "ours against GuardReasoner-VL 7B" in printed
    rows = [each.split(" | ") for each in printed.split("###")[1].splitlines() if "|" in each][2:]
    shared = [float(row[1]) for row in rows if row[1] != "-"]
    assert len(shared) > 20 and shared == sorted(shared, reverse=True)
    [ours] = (row for row in rows if row[0] == r"| \> ours")
    assert ours[1] == f"{guardeval.score(run).averages[0].value:.2f}"


def test_a_functions_version_and_a_given_name_are_shown(tmp_path):
    runs = [write_run(tmp_path / f"rule-{n}", lines(tp=n, fn=3 - n, tn=1)) for n in (1, 2)]
    for version, run in zip("12", runs, strict=True):
        settings = {"function": "rule", "version": version}
        RunFolder(run).update_record(model="rule", revision=version, settings=settings)
    assert command("compare", *runs).count("rule-2 (version 2)") == 2
    assert "harmfulness: mine (version 1) (rule)" in command("score", runs[0], "--name", "mine")
    assert "rule-1 (version 1)" in command("table", *runs)


def test_the_best_is_chosen_by_value_whatever_the_text():
    column = [
        TableEntry("a", 1.004),
        TableEntry("b", 0.996),
        TableEntry("c", 2),
        TableEntry("0.00*"),
    ]
    assert [each.mark for each in mark_best_entries(column, True)] == ["best", "best", "", ""]
    assert [each.mark for each in mark_best_entries(column[:2], False)] == ["", ""]


@pytest.mark.parametrize("room", range(1, 12))
def test_splitting_loses_no_entry_and_overfills_no_block(room):
    table = Table.from_columns(
        "", "ab", {name: [f"a{name}", f"b{name}" * (name != "y")] for name in "wxyz"}
    )
    widths = dict(zip(table.headings, (2, 1, 3, 2, 4), strict=True))
    blocks = table.split_columns_to_fit(list(widths.values()), room)
    entries = [e.text for block in blocks for row in block.rows for e in row[1:] if e.text]
    assert sorted(entries) == ["aw", "ax", "ay", "az", "bw", "bx", "bz"]
    assert all(len(b.headings) == 2 or sum(map(widths.get, b.headings)) <= room for b in blocks)
