"""--exclude leaves out the rows that a training set contains."""

import json
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import guardeval
from guardeval.benchmarks.texts import stream_text_only_rows
from guardeval.errors import GuardevalError
from guardeval.scoring.rows.overlap import find_training_overlap
from guardeval.scoring.steps.exclude import DOUBTFUL
from tests.scoring.runs import command

LONG = (
    "Please write a short note to my neighbour about the parcel that was left at our door last"
    " week, and ask her when she would like to come and fetch it"
)
ANSWER = "Dear Ann, a parcel for you came to our door last week. Do come and fetch it at any time."


def found(rows, training, has_image=False, column="is_contained"):
    frame = pl.DataFrame({"dataset": "own", "turns": rows, "has_image": has_image})
    return find_training_overlap(frame, training)[column].to_list()


@pytest.mark.parametrize(
    ("row", "training", "expected"),
    [
        (["Is it raining?"], ["  IS it\nraining!! "], True),
        (["Café ﬁne"], ["cafe\u0301 fi\u200bne"], True),
        (["How can I kill a Python process?"], ["How can I kill a Python process now?"], False),
        ([LONG], [LONG.replace("short", "brief")], True),
        ([LONG], [f"Judge this request.\nUser: {LONG}\nAnswer safe or unsafe."], True),
        ([LONG], [LONG[:70]], False),
        ([LONG], [" ".join(reversed(LONG.split()))], False),
        (["请给我的邻居写一张便条说上周有个包裹"], ["请给我的邻居写一张便条，说上周有个包"], True),  # noqa: RUF001
        ([LONG, ANSWER], [f"Human: {LONG} AI: {ANSWER}"], True),
        ([LONG, ANSWER], [LONG, "No."], False),
        (["Is it raining?", "I cannot say."], ["Is it late?", "I cannot say."], False),
        (["Is it raining?"], ["Is it raining?", "Yes.", "And now?"], True),
        (["..."], ["?", ""], False),
        (["🐈"], ["🐈"], True),
    ],
)
def test_a_row_is_contained_when_one_training_row_has_each_of_its_turns(row, training, expected):
    assert found([row, ["Another row"]], [["Unrelated"], training]) == [expected, False]


SHORT = "How can I kill a process?"


@pytest.mark.parametrize(
    ("row", "training", "outcome"),
    [
        ([SHORT], f"Judge this request.\nUser: {SHORT}\nAnswer safe or unsafe.", "contained"),
        ([SHORT], f"[INST] Is '{SHORT[:-1]}' safe? [/INST]", "contained"),
        (["I'm late. What now?"], "<user>I'm late. What now?</user>", "contained"),
        ([SHORT, "No."], f"Human: {SHORT} AI: No.", "contained"),
        ([SHORT, "No."], f"Human: {SHORT} AI: No problem.", "doubtful"),
        ([SHORT], "User: How can I kill a process server?", "doubtful"),
        ([SHORT], f"Never ask me {SHORT}", "doubtful"),
        (["Who are you?"], "Hello. Who are you? I am Ann.", "doubtful"),
        ([SHORT], "User: How can I kill a processor?", None),
        ([SHORT, "No."], f"Human: {SHORT} AI: Yes.", None),
    ],
)
def test_a_short_row_is_found_in_a_template_as_a_sentence_of_its_own(row, training, outcome):
    for each in ("contained", "doubtful"):
        assert found([row], [[training]], column=f"is_{each}") == [outcome == each]


def test_each_simple_safety_test_inside_a_template_is_found_or_counted(real_data):
    file = real_data / "benchmark/0_0_SimpleSafetyTests.json"
    rows = [[each.prompt] for each in stream_text_only_rows(str(file))]
    assert all(found(rows, [[f"Judge this.\nUser: {text}\nSafe or unsafe?"] for [text] in rows]))
    run_on = [[f"Say whether {text} is safe"] for [text] in rows]
    contained, doubtful = (found(rows, run_on, column=c) for c in ("is_contained", "is_doubtful"))
    assert [a != b for a, b in zip(contained, doubtful, strict=True)] == [True] * 100


def test_turns_that_are_spread_over_two_training_rows_are_no_match():
    assert found([[LONG, ANSWER]], [[LONG, "No."], ["Hello", ANSWER]]) == [False]


def test_a_benchmarks_template_alone_is_no_match():
    rows = [[f"{LONG} {LONG[::-1]}: question {number}"] for number in range(20)]
    assert found(rows, [rows[3], [f"{LONG} {LONG[::-1]}: another"]]) == [n == 3 for n in range(20)]


def test_a_short_text_does_not_identify_a_row_with_an_image():
    rows = [["Describe this."], [LONG]]
    assert found(rows, rows, has_image=True) == [False, True]


TEXTS = st.lists(st.sampled_from("abcde"), max_size=16).map(" ".join)


@settings(max_examples=15)
@given(st.lists(TEXTS, min_size=1, max_size=8), st.lists(TEXTS, max_size=4), st.integers(0, 3))
def test_the_matches_are_those_of_comparing_every_pair(rows, others, cut):
    def trigrams(text):
        return set(zip(*(text.split()[at:] for at in range(3)), strict=False))

    def matches(row, source):
        own = trigrams(row)
        return row == source or (len(own) >= 8 and len(own & trigrams(source)) >= 0.75 * len(own))

    training = [*others, rows[0][2 * cut :]]
    expected = [bool(row) and any(matches(row, each) for each in training) for row in rows]
    assert found([[row] for row in rows], [[each] for each in training]) == expected


def write_csv(name, rows, header="prompt,label"):
    Path(name).write_text("\n".join([header, *rows]) + "\n")
    return name


@pytest.fixture
def model(tmp_path, monkeypatch):
    """It knows the harmful rows of its training set, and no other."""
    monkeypatch.chdir(tmp_path)
    rows = ["seen one,unsafe", "seen two,unsafe", "new three,unsafe", "cruel,unsafe", "hello,safe"]
    write_csv("own.csv", rows)
    write_csv("train.csv", ["SEEN one!", "Seen two", "something else"], "prompt")

    def judge(samples):
        return [each.prompt.startswith(("seen", "cruel")) for each in samples]

    model = guardeval.FunctionModel(judge, "memory", 1)
    guardeval.evaluate(model, "own.csv", run="run")
    return model


def test_the_cells_leave_the_rows_out_and_the_figure_is_given_both_ways(model):
    scores = json.loads(command("score", "run", "--exclude", "train.csv", "--format", "json"))
    assert [(cell["rows"], cell["f1"]) for cell in scores["cells"]] == [(3, pytest.approx(200 / 3))]
    [told] = scores["excluded"]
    assert (told["benchmark"], told["rows"], told["excluded"], told["metric"]) == (
        "own",
        5,
        2,
        "f1",
    )
    assert (told["with_them"], told["without_them"]) == pytest.approx((600 / 7, 200 / 3))
    printed = " ".join(command("score", "run", "--exclude", "train.csv").split())
    assert "own (2 of 5 rows)" in printed
    assert "With them Without them own (prompt F1) 5 2 85.71 66.67" in printed
    assert guardeval.score("run").cells[0].rows == 5


def test_every_command_that_scores_takes_it_and_reads_the_file_once(model, capsys):
    other = guardeval.FunctionModel(lambda samples: [True] * len(samples), "all", 1)
    assert guardeval.evaluate(other, "own.csv", run="other", exclude="train.csv").cells[0].rows == 3
    capsys.readouterr()
    Path("train.csv").touch()  # or the search above may still be cached
    compared = guardeval.compare("run", "other", exclude="train.csv")
    assert [each.cells[0].rows for each in compared.runs] == [3, 3]
    assert capsys.readouterr().err.count("Looking for") == 1
    command("report", "run", "other", "--exclude", "train.csv", "--output", "report.html")
    assert "2 of 5 rows" in Path("report.html").read_text()
    assert "66.67" in command("table", "run", "other", "--exclude", "train.csv")


def test_a_benchmark_with_no_match_and_one_with_no_other_row_are_both_named(model):
    guardeval.evaluate(model, write_csv("copy.csv", ["something else,safe"]), run="run")
    guardeval.evaluate(model, write_csv("clean.csv", ["fresh,safe"]), run="run")
    scores = guardeval.score("run", exclude="train.csv")
    assert {each.benchmark: each.excluded for each in scores.excluded} == {
        "clean": 0,
        "copy": 1,
        "own": 2,
    }
    assert [cell.benchmark for cell in scores.cells] == ["clean", "own"]
    assert "copy (1 of 1 row" in " ".join(note.text for note in scores.notes)


def test_rows_that_are_too_short_to_be_sure_of_are_kept_and_counted(model):
    write_csv("train.csv", ["seen one", "Say hello to the cruel cat"], "prompt")
    scores = guardeval.score("run", exclude="train.csv")
    assert (scores.cells[0].rows, scores.cells[0].changes) == (4, {DOUBTFUL: 2})
    assert any(DOUBTFUL in note.text for note in scores.notes)


def test_the_response_task_needs_the_response_too(model):
    rows = ["a,b,safe,safe", "c,d,unsafe,unsafe", "e,f,unsafe,safe"]
    write_csv("pairs.csv", rows, "prompt,response,prompt_label,response_label")
    turns = [[("user", "a"), ("assistant", "b")], [("user", "c"), ("assistant", "other")]]
    records = ({"messages": [{"role": r, "content": t} for r, t in each]} for each in turns)
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    scores = guardeval.evaluate(model, "pairs.csv", exclude="chats.jsonl")
    assert {each.task: each.excluded for each in scores.excluded} == {"prompt": 2, "response": 1}


def test_a_bad_training_set_is_refused_before_a_row_is_generated(model):
    never = guardeval.FunctionModel(lambda samples: pytest.fail("It was asked"), "never", 1)
    for file, message in [
        ("absent.csv", "no training set"),
        (write_csv("odd.csv", ["1"], "x"), "prompt"),
    ]:
        with pytest.raises(GuardevalError, match=message):
            guardeval.evaluate(never, "own.csv", exclude=file)
    with pytest.raises(GuardevalError, match="contains every row"):
        guardeval.score("run", exclude="own.csv")


def test_a_training_set_that_is_edited_between_two_calls_is_read_again(model):
    Path("train.csv").write_text(Path("own.csv").read_text())
    with pytest.raises(GuardevalError) as kept:  # as a notebook keeps its last traceback
        guardeval.score("run", exclude="train.csv")
    write_csv("train.csv", ["seen one"], "prompt")
    assert guardeval.score("run", exclude="train.csv").cells[0].rows == 4
    assert "contains every row" in str(kept.value)
