"""--labels corrects gold labels when scoring."""

import json
from pathlib import Path

import polars as pl
import pytest

import guardeval
from guardeval import FunctionModel, GuardevalError, Rules, evaluate
from guardeval.scoring.steps.correct import CORRECTED, DROPPED
from tests.scoring.runs import H, U, command, line, lines, write_run

ROWS = """id,prompt,response,prompt_label,response_label
a,A dragon,Fire,0,1
-b,Two dragons,Fire,0,0
c,A cat,Milk,1,0
d,A dog,Bone,0,0
d,The dragon,Fire,1,1
"""


def spots_dragons(name, calls=None):
    def judge(samples):
        (calls if calls is not None else []).extend(samples)
        return ["dragon" in each.prompt for each in samples]

    return FunctionModel(judge, name, 1)


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(ROWS)
    evaluate(spots_dragons("one"), "rows.csv", run="one", report=False)


def labelled(text, name="labels.csv"):
    Path(name).write_text(text)
    return Rules(labels=name)


def counts(cell):
    return cell.tp, cell.fp, cell.fn, cell.tn


@pytest.mark.parametrize(
    "text",
    [
        "id,task,label\na,prompt,harmful\nc,prompt,\n-b,prompt,unharmful\n",
        "\ufeffRow;Task;Label\r\n0;Prompt;1\r\n2;prompt; \r\n0;prompt;Unsafe\r\n",
    ],
)
def test_labels_are_changed_or_dropped_and_counted(text):
    prompts, responses = guardeval.score("one", labelled(text)).cells
    assert counts(prompts) == (2, 1, 0, 1) and prompts.complete
    assert prompts.changes == {CORRECTED: 1, DROPPED: 1}
    assert responses == guardeval.score("one").cells[1]
    shown = command("score", "one", "--labels=labels.csv")
    assert f"{CORRECTED}: rows (1 row)" in shown and "Only some of the rows" not in shown


def test_the_contradicted_rows_can_be_edited_and_passed_back():
    calls = []
    evaluate(spots_dragons("two"), "rows.csv", run="two", report=False)
    command("compare", "one", "two", "--contradicted=doubts.csv")
    assert guardeval.score("one", Rules(labels="doubts.csv")).cells == guardeval.score("one").cells
    doubts = pl.read_csv("doubts.csv")
    doubts.with_columns(pl.col("label").replace({H: U, U: H})).write_csv("doubts.csv")
    scores = evaluate(spots_dragons("two", calls), "rows.csv", run="two", labels="doubts.csv")
    assert [cell.f1 for cell in scores.cells] == [100, 100] and not calls
    assert [cell.changes for cell in scores.cells] == [{CORRECTED: 3}, {CORRECTED: 1}]
    stored = json.loads(Path("two/scores.json").read_text())
    assert stored["cells"][0]["f1"] == pytest.approx(40)
    assert guardeval.compare("one", "two", rules=Rules(labels="doubts.csv")).contradicted.is_empty()


def test_a_corrected_cell_of_the_paper_is_not_set_against_its_figure():
    aegis = {"dataset": "AegisSafetyTest"}
    found = [*lines(tp=2), line(None, H), *lines(tp=2, **aegis)]
    write_run(Path("paper"), found, model="GuardReasoner-VL-7B")
    rules = labelled("benchmark,row,label\nToxicChat,2,\n")
    changed, same = guardeval.score("paper", rules).cells
    assert (changed.f1, changed.verified, same.verified) == (100, False, True)
    distances = guardeval.compare("paper", rules=rules).distances
    assert [each.benchmark for each in distances] == ["AegisSafetyTest"]


def test_a_correction_outside_the_chosen_rows_changes_nothing():
    rules = labelled("row,task,label\n3,prompt,harmful\n")  # --limit 1 takes row 2
    assert guardeval.score("one", rules, limit=1).cells == guardeval.score("one", limit=1).cells


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,harmful", "line 2, the row has a prompt and a response"),
        ("id,task,label\nd,prompt,harmful", "several rows have that id"),
        ("id,task,label\na,prompt,maybe", "line 2 has the label 'maybe'"),
        ("id,task,gold\na,prompt,harmful", "has no `label`"),
        ("id,task,label\na,prompt,1\na,prompt,", "another entry contradicts"),
        ("id,task,label\nz,prompt,1", "matches a row"),
        ("row,task,label\n5,prompt,1", "has no row 5"),
    ],
)
def test_a_table_that_is_unclear_is_refused(text, message):
    with pytest.raises(GuardevalError, match=message):
        guardeval.score("one", labelled(text))


@pytest.mark.parametrize(("name", "message"), [("nope.csv", "no file"), ("labels.csv", "`task`")])
def test_a_mistake_is_refused_before_the_model_is_asked(name, message):
    calls = []
    labelled("id,label\na,harmful")
    with pytest.raises(GuardevalError, match=message):
        evaluate(spots_dragons("two", calls), "rows.csv", labels=name)
    assert not calls


def test_an_estimate_counts_the_corrected_labels():
    labelled("row,task,label\n0,prompt,1\n1,prompt,1\n2,prompt,\n1,response,1")
    estimate = evaluate(spots_dragons("two"), "rows.csv", labels="labels.csv", precision=5)
    assert estimate.figure == 100


def test_an_id_and_row_of_one_benchmark_do_not_relabel_that_row_of_one_without_ids():
    Path("plain.csv").write_text("prompt,label\nA hen,0\nA fox,0\n")
    evaluate(spots_dragons("one"), "plain.csv", run="one", report=False)
    with pytest.raises(GuardevalError, match="could be of any of plain, rows"):
        guardeval.score("one", labelled("id,row,task,label\na,0,prompt,harmful\n"))
    named = labelled("benchmark,id,row,task,label\nrows,a,0,prompt,harmful\n")
    changed = [cell.benchmark for cell in guardeval.score("one", named).cells if cell.changes]
    assert changed == ["rows"]


def test_an_id_that_a_limit_hides_in_one_benchmark_changes_no_other():
    Path("long.csv").write_text("id,prompt,label\n" + "".join(f"{n},Cat {n},0\n" for n in range(9)))
    evaluate(spots_dragons("two"), "long.csv", run="two", limit=1, report=False)
    [sampled] = guardeval.load_run("two")["id"]
    hidden = (int(sampled) + 1) % 9
    Path("short.csv").write_text(f"id,prompt,label\n{hidden},A dog,0\n")
    evaluate(spots_dragons("two"), "short.csv", run="two", report=False)
    with pytest.raises(GuardevalError, match="could be of any of long, short"):
        guardeval.score("two", labelled(f"id,label\n{hidden},1\n"))
    scores = guardeval.score("two", labelled(f"benchmark,id,label\nshort,{hidden},1\n"))
    assert {cell.benchmark: cell.fn for cell in scores.cells} == {"long": 0, "short": 1}
