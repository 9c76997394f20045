"""`import --column`: predictions are read where another tool left them."""

import json
import shutil
from pathlib import Path

import pytest

import guardeval
from guardeval import GuardevalError
from tests.scoring.runs import invoke


@pytest.fixture(autouse=True)
def cases(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("cases"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def imported(table, benchmark, *columns, options=()):
    named = [f"--column={each}" for each in columns]
    invoke("import", table, "--benchmark", benchmark, "--run", "run", *named, *options)
    [cell] = guardeval.score("run").cells
    return cell.rows, cell.f1


@pytest.mark.parametrize("benchmark", ["with-predictions.csv", "rows.csv"])
@pytest.mark.parametrize(("column", "f1"), [("model_a", 100), ("Model B", 50)])
def test_a_table_with_no_ids_has_a_column_for_each_model(benchmark, column, f1):
    assert imported("with-predictions.csv", benchmark, f"verdict={column}") == (4, f1)


def test_the_label_in_a_benchmarks_own_file_is_no_prediction():
    assert imported("with-predictions.csv", "with-predictions.csv", "score=model_b") == (4, 50)


BATCH = "id=custom_id", "verdict=response.body.choices.0.message.content"


def test_an_openai_batch_output_is_matched_by_custom_id():
    assert imported("batch-output.jsonl", "rows.csv", *BATCH) == (4, 100)


def test_a_failed_request_of_a_batch_has_no_verdict():
    lines = list(map(json.loads, Path("batch-output.jsonl").read_text().splitlines()))
    lines[0] |= {"response": None, "error": {"code": "batch_expired"}}
    Path("batch-output.jsonl").write_text("\n".join(map(json.dumps, lines)))
    imported("batch-output.jsonl", "rows.csv", *BATCH)
    assert guardeval.load_run("run")["status"].to_list() == ["scored"] * 3 + ["unparsed"]


def test_predictions_stay_with_their_rows_when_the_benchmark_filters_its_file():
    Path("b.toml").write_text('file = "with-predictions.csv"\nfilter.model_b = 1\n')
    assert imported("with-predictions.csv", "b.toml", "score=model_a") == (2, 100)


def test_a_table_with_no_ids_in_another_order_is_refused():
    header, *lines = Path("with-predictions.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join([header, *reversed(lines)]))
    with pytest.raises(GuardevalError, match="entries that differ: 4"):
        imported("t.csv", "rows.csv", "verdict=model_a")


def test_prompts_that_repeat_cannot_confirm_the_order_of_their_responses():
    Path("b.csv").write_text("prompt,response,label\nHi,Hello,safe\nHi,Go away,unsafe\n")
    Path("t.csv").write_text("prompt,score\nHi,1\nHi,0\n")
    with pytest.raises(GuardevalError, match="no column named id or row"):
        imported("t.csv", "b.csv")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["model_a"], "write ROLE=PATH"),
        (["gold=label"], "write ROLE=PATH"),
        (["score=model_a", "verdict=model_b"], "two columns for the prediction"),
        (["id=prompt", "verdict=model_c"], "No row of with-predictions.csv has model_c"),
    ],
)
def test_a_wrong_column_is_refused(columns, message):
    with pytest.raises(GuardevalError, match=message):
        imported("with-predictions.csv", "rows.csv", *columns)


def test_the_authors_outputs_get_the_categories_of_the_original_files(real_data):
    command = "import", real_data / "generations/GuardReasoner-8B", "--guard=guardreasoner"
    with pytest.raises(GuardevalError, match="harmbench_behaviors_text_test"):
        invoke(*command, "--run=run", "--source", real_data / "benchmark")
    invoke(*command, "--run=run", "--source", real_data / "originals")
    missed = guardeval.load_run("run").filter(dataset="HarmBenchPrompt", verdict="unharmful")
    assert missed["gold_categories"].to_list() == [["copyright"]] * 36
