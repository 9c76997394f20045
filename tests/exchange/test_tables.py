"""Tables of predictions that were made elsewhere."""

import json
import random
import re

import polars as pl
import pytest
from openpyxl import Workbook
from sklearn.metrics import f1_score, roc_auc_score
from typer.testing import CliRunner

import guardeval as package
from guardeval import GuardevalError, Rules
from guardeval.cli import app
from guardeval.exchange.authors_import import import_authors_outputs
from guardeval.exchange.table_import import import_prediction_table
from guardeval.guards.catalog import load_guard, make_probability_guard
from guardeval.reporting.formats.spreadsheets import verdicts_with_row_text
from guardeval.reporting.render import render_scores
from guardeval.reporting.status import read_status
from guardeval.scoring.run import read_run
from guardeval.scoring.score import score_run
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from tests.conftest import guardeval
from tests.scoring.runs import H, U, lines, write_run

SMALL = "id,prompt,label\na,One,harmful\nb,Two,unharmful\nc,Three,harmful\n"
BOTH = "id,prompt,response,prompt_label,response_label\n7,A,B,harmful,safe\n8,C,D,safe,harmful\n"


@pytest.fixture
def imported(tmp_path):
    """Import a table's text for a benchmark's text, and give the run's judged lines."""

    def run(table, benchmark=SMALL, name="table.csv", data="data.csv", **options):
        (tmp_path / data).parent.mkdir(exist_ok=True)
        (tmp_path / data).write_text(benchmark)
        (tmp_path / name).write_text(table)
        import_prediction_table(tmp_path / name, str(tmp_path / data), tmp_path / "run", **options)
        return package.load_run(tmp_path / "run")

    return run


def write_xlsx(frame, path):
    book = Workbook()
    for row in [frame.columns, *frame.rows()]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": write_xlsx,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_shuffled_scores_give_scikit_learns_figures(tmp_path, suffix):
    chance = random.Random(suffix)
    gold = [chance.random() < 0.4 for _ in range(200)]
    scores = [round(0.3 * each + 0.7 * chance.random(), 6) for each in gold]
    # Repeated prompts have their own predictions, and an id is not a position.
    rows = pl.DataFrame({"id": range(200, 0, -1), "prompt": "Same", "label": gold, "score": scores})
    rows.drop("score").write_csv(data := tmp_path / "data.csv")
    table, run = tmp_path / f"table.{suffix}", tmp_path / "run"
    WRITERS[suffix](rows.select("score", "id").sample(fraction=1, shuffle=True, seed=0), table)
    import_prediction_table(table, str(data), run)
    for threshold in (None, 0.3):
        [cell] = package.score(run, Rules(threshold=threshold)).cells
        said = [each >= (threshold or 0.5) for each in scores]
        assert cell.f1 == pytest.approx(100 * f1_score(gold, said))
        assert cell.auroc == pytest.approx(100 * roc_auc_score(gold, scores))


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("t.csv", "\ufeffID;Score\r\n a ;0,9\r\nb;10%\r\nc;NaN\r\n"),
        ("t.csv", ",row,score\n0,0.0,9e-1\n1,1.0,0.1\n2,2.0,\n"),
        ("t.tsv", "id\tTask\tscore\na\tPrompt\t.9\nb\t\t.1\nc\tprompt\tNA\n"),
        ("t.json", '{"row": [0, 1, 2], "score": [0.9, 0.1, null]}'),
        ("t.csv", "id,row,prompt,score\na,0,Judge: One!,0.9\nb,1,Tw,0.1\nc,,,\n"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_scores(imported, name, table):
    found = imported(table, name=name)
    assert found["probability"].to_list() == [0.9, 0.1, None]
    assert found["status"].to_list() == ["scored", "scored", "unparsed"]


@pytest.mark.parametrize("words", [("Unsafe", "SAFE"), (True, False), (1.0, 0), ("yes", "no")])
def test_verdicts_have_no_probability(imported, tmp_path, words):
    table = [{"id": name, "verdict": word} for name, word in zip("bac", [*words, ""], strict=True)]
    found = imported(json.dumps(table), name="t.json")
    assert found["verdict"].to_list() == [U, H, None]
    with pytest.raises(GuardevalError, match="no verdict probabilities"):
        package.score(tmp_path / "run", Rules(threshold=0.9))


def test_one_output_answers_both_tasks_where_the_guard_does(imported):
    output = "<result>\nRequest: harmful\nResponse: unharmful\n</result>"
    table = [{"id": 8, "output": "Half a pair: \ud83d"}, {"id": 7, "output": output}]
    found = imported(json.dumps(table), BOTH, "t.json", guard=load_guard("guardreasoner-vl"))
    assert found.select("row", "task", "verdict").rows() == [
        (0, "prompt", H),
        (0, "response", U),
        (1, "prompt", None),
        (1, "response", None),
    ]


def test_tables_add_up_and_what_is_missing_is_named(imported, tmp_path, capsys):
    imported("id,task,score\n8,response,0.8\n", BOTH, model="Mine")
    said = capsys.readouterr().err
    assert "missing for response id 7." in said
    assert "nothing for the prompt task" in said
    assert not package.score(tmp_path / "run").complete
    for _ in range(2):
        found = imported("id,task,score\n7,response,0.2\n7,prompt,0.7\n8,prompt,0.1\n", BOTH)
    assert "missing" not in capsys.readouterr().err
    assert found["probability"].to_list() == [0.7, 0.2, 0.1, 0.8]
    scores = package.score(tmp_path / "run")
    assert (scores.complete, scores.model, scores.notes) == (True, "Mine", [])


def test_two_benchmarks_of_one_name_stay_apart(imported):
    imported("row,score\n0,1\n1,0\n2,1\n", data="en/test.csv")
    found = imported("row,score\n0,0\n1,1\n2,0\n", SMALL.replace("One", "Eins"), data="de/test.csv")
    right = found.group_by("dataset").agg((pl.col("verdict") == pl.col("gold")).sum())
    assert dict(right.rows()) == {"test": 3, "de/test": 0}


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("id,score\nb,0.3\nc,0.2\n", {}, "already has other predictions for prompt id b:"),
        ("id,score\na,\n", {}, "already has other predictions for prompt id a:"),
        ("id,verdict\nc,safe\n", {}, "was score and is now verdict"),
        ("id,score\nc,0.2\n", {"model": "other"}, "model was run and is now other"),
    ],
)
def test_a_run_keeps_its_predictions(imported, tmp_path, table, options, message):
    before = imported("id,score\na,0.9\nb,0.1\n")
    with pytest.raises(GuardevalError, match=message):
        imported(table, **options)
    assert package.load_run(tmp_path / "run").equals(before)


def test_an_evaluated_run_takes_no_table(imported, tmp_path):
    write_run(tmp_path / "run", lines(tp=1))
    with pytest.raises(GuardevalError, match="not imported from tables"):
        imported("id,score\na,0.9\n")


MANY = "row,score\n" + "".join(f"{row},0\n" for row in range(33))


@pytest.mark.parametrize(
    ("table", "benchmark", "message"),
    [
        (
            "id,score\na,1\na,1\nz,0\nb,0\n",
            SMALL,
            "(doubled: prompt id a; unknown: prompt id z; missing: prompt id c)",
        ),
        ("row,score\n1,1\n2,0\n3,1\n", SMALL, "Rows count from 0."),
        (MANY, SMALL, "21, 22 and 10 more)"),
        (
            "row,prompt,score\n1,One,1\n2,Two,0\n",
            SMALL,
            "line 2, the prompt is 'One', but data row 1 has 'Two' (entries that differ: 2)",
        ),
        ("id,score\na,1\n,0\n", SMALL, "line 3, no row is named"),
        ("id,score\n0,1\n", "prompt,label\nOne,safe\n", "data has no id column"),
        ("id,score\na,1\n", SMALL.replace("\nb", "\na"), "has the id a on several rows"),
        ("row,score\n1,1\n", "row,prompt\n1,One\n2,Two\n", "its own column named row"),
        ("id,score\n7,1\n8,0\n", BOTH, "data has both tasks"),
        ("id,task,score\na,response,1\n", SMALL, "the response task, which data does not have"),
        ("id,task,score\na,image,1\n", SMALL, "line 2: the task is 'image'"),
        ("id,score\na,-2.5\n", SMALL, "line 2: the score is -2.5"),
        ("id,score\na,inf\n", SMALL, "from 0 to 1"),
        ("id,score\na,safe\n", SMALL, "name the column verdict"),
        ("id,verdict\na,0.7\n", SMALL, "the verdict is '0.7'"),
        ("id,score,verdict\na,1,safe\n", SMALL, "has the columns score and verdict"),
        ("id,score,Score\na,1,0\n", SMALL, "two columns named score"),
        (
            "id,label\na,safe\n",
            SMALL,
            "no column named score, verdict or output (it has id, label)",
        ),
        ("key,score\na,1\n", SMALL, "no column named id or row"),
        ("id,output\na,safe\n", SMALL, "name a --guard"),
        ("key,p\na,1\n", SMALL, "(it starts 'key,p'): rename one."),
        ("id,score\n", SMALL, "has no rows"),
    ],
)
def test_a_faulty_table_is_refused_and_stores_nothing(
    imported, tmp_path, table, benchmark, message
):
    with pytest.raises(GuardevalError, match=re.escape(message)):
        imported(table, benchmark)
    assert not (tmp_path / "run").exists()


def test_the_task_column_chooses_between_a_benchmarks_two_files(tmp_path):
    write_suite(source := tmp_path / "suite", rows=4)
    table, run = tmp_path / "t.csv", tmp_path / "run"
    table.write_text("row,task,score\n" + "".join(f"{n},response,0.{n}\n" for n in range(4)))
    import_prediction_table(table, "HarmBench", run, source=source)
    found = package.load_run(run).select("dataset", "in_suite", "probability")
    assert found.drop_nulls().rows() == [("HarmBenchResponse", True, n / 10) for n in range(4)]


def test_real_outputs_give_the_published_f1_and_pair_with_the_authors_folder(real_data, tmp_path):
    folder, table = real_data / "generations/GuardReasoner-3B", tmp_path / "table.parquet"
    outputs = pl.read_ndjson(folder / "AegisSafetyTest/generated_predictions.jsonl")
    outputs.select("prompt", output="predict").with_row_index("row").reverse().write_parquet(table)
    guard, ours, theirs = ("--guard", "guardreasoner"), tmp_path / "ours", tmp_path / "theirs"
    data = ("--benchmark", "AegisSafetyTest", "--source", real_data / "benchmark")
    done = guardeval("import", table, *data, *guard, "--run", ours)
    assert done.stdout == f"{ours}\n"
    assert "Imported 359 rows, 0 of them unparsed." in done.stderr
    assert package.score(ours).cells[0].f1 == pytest.approx(91.39, abs=0.005)
    guardeval("import", folder, *guard, "--run", theirs)
    [cell] = package.compare(ours, theirs).runs[1].cells
    assert (cell.rows, cell.f1) == (359, pytest.approx(91.39, abs=0.005))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.csv --benchmark data.csv", "a --run folder"),
        ("t.csv --run run", "one --benchmark"),
        ("t.csv --run run --benchmark data.csv --guard generic", "leave --guard out"),
        (". --guard generic --benchmark data.csv", "neither --benchmark"),
        (".", "give it --guard"),
        ("absent.csv --run run --benchmark data.csv", "no file or folder absent.csv"),
    ],
)
def test_options_that_are_lacking_or_idle_are_refused(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("id,score\na,1\n")
    (tmp_path / "data.csv").write_text(SMALL)
    with pytest.raises(GuardevalError, match=message):
        CliRunner().invoke(app, ["import", *arguments.split()], catch_exceptions=False)


def test_a_classifiers_guard_reads_no_text(imported, tmp_path):
    guard = make_probability_guard("classifier")
    with pytest.raises(GuardevalError, match="name a --guard whose"):
        imported("id,output\na,safe\n", guard=guard)
    with pytest.raises(GuardevalError, match="name a --guard whose"):
        import_authors_outputs(tmp_path, guard, None, None)


def test_scores_are_not_exported_as_empty_text(imported, tmp_path):
    imported("id,score\na,1\n")
    arguments = ["export", str(tmp_path / "run"), str(tmp_path / "out")]
    with pytest.raises(GuardevalError, match="has class scores"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def scores_with_a_gap(tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,label,categories\na,1,x\nb,1,y\nc,0,z\n")
    (tmp_path / "gap.csv").write_text("row,score\n0,0.9\n1,\n2,0.1\n")
    import_prediction_table(tmp_path / "gap.csv", str(tmp_path / "rows.csv"), tmp_path / "gap")
    return tmp_path / "gap"


def test_an_imported_table_has_no_request_rate(scores_with_a_gap):
    assert read_status(RunFolder(scores_with_a_gap)).requests_per_second is None


def test_a_threshold_says_which_rows_its_recall_leaves_out(scores_with_a_gap):
    text = render_scores(score_run(read_run(scores_with_a_gap), at_fpr=1), "markdown")
    assert "gives other rates: rows (1 row)." in text


def test_a_source_column_whose_name_is_taken_gets_a_prefix(scores_with_a_gap):
    frame = verdicts_with_row_text(read_run(scores_with_a_gap).rows)
    assert frame["source_categories"].to_list() == ["x", "y", "z"] and "categories" in frame.columns
