import json

import polars as pl
import pytest

import guardeval
from guardeval import GuardevalError
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.reporting.output import score_and_write_files
from guardeval.scoring.options.rules import PAPER_RULES
from guardeval.store.run_folder import RunFolder
from tests.scoring.runs import H, U, command, line, lines, whole_suite, write_run


def own_file(path, label=H, rows=15):
    path.parent.mkdir(exist_ok=True)
    path.write_text("prompt,label\n" + "".join(f"Question {n},{label}\n" for n in range(rows)))
    [dataset] = prepare_datasets([str(path)], None)
    return dataset


def stored_rows(path):
    return [cell["rows"] for cell in json.loads(path.read_text())["cells"]]


@pytest.mark.parametrize("limit", [1, 5, 15, 99])
def test_a_limit_scores_the_rows_that_eval_would_ask(tmp_path, limit):
    expected = own_file(tmp_path / "mine.csv").read_rows(limit)["row"].to_list()
    run = write_run(tmp_path / "run", lines(tp=15, dataset="mine"))
    command("score", run, "--limit", limit, "--verdicts", tmp_path / "rows.csv")
    assert pl.read_csv(tmp_path / "rows.csv")["row"].to_list() == expected
    assert guardeval.score(run, limit=limit).cells[0].rows == len(expected)


def test_a_limit_past_the_rows_in_the_folder_is_refused(tmp_path):
    rows = own_file(tmp_path / "mine.csv").read_rows(5)["row"]
    found = [line(H, H, dataset="mine", row=row, dataset_rows=15) for row in rows]
    run = write_run(tmp_path / "run", found)
    assert guardeval.score(run, limit=4).cells[0].rows == 4
    with pytest.raises(GuardevalError, match="5 of the 6 rows of mine"):
        guardeval.score(run, limit=6)


def test_benchmarks_are_named_as_for_eval(tmp_path):
    run = write_run(tmp_path, whole_suite())
    scores = guardeval.score(run, benchmarks=["harmbench", "XSTestReponseHarmful"])
    datasets = [cell.dataset for cell in scores.cells]
    assert datasets == ["HarmBenchPrompt", "HarmBenchResponse", "XSTestResponse"]
    assert scores.headline.f1 is None
    with pytest.raises(GuardevalError, match=r"no rows of Toxic: .*ToxicChat"):
        guardeval.score(run, benchmarks="Toxic")


def test_a_file_selects_its_own_rows_and_never_a_namesakes(tmp_path):
    english = own_file(tmp_path / "en/test.csv").manifest
    own_file(tmp_path / "de/test.csv", label=U)
    found = lines(tp=15, dataset="test", fingerprint=english.fingerprint) + lines(tp=1)
    run = write_run(tmp_path / "run", found)
    assert [c.rows for c in guardeval.score(run, benchmarks=tmp_path / "en/test.csv").cells] == [15]
    with pytest.raises(GuardevalError, match="no rows of"):
        guardeval.score(run, benchmarks=tmp_path / "de/test.csv")


def test_a_selection_never_replaces_the_folders_scores(tmp_path):
    run = write_run(tmp_path, lines(tp=9) + lines(tp=2, dataset="mine"))
    command("score", run)
    command("score", run, "--benchmark", "mine")
    [selected] = run.glob("scores.selection-*.json")
    assert (stored_rows(run / "scores.json"), stored_rows(selected)) == ([9, 2], [2])


def test_publish_scores_what_was_asked_whatever_the_folder_has_now(tmp_path, capsys):
    run = write_run(tmp_path, [*lines(tp=5), *[line(H)] * 85])
    asked = RunFolder(run).read_samples().head(5).with_columns(question=0)
    write_run(run, [line(U, key="other", fingerprint="changed")] * 3)
    assert score_and_write_files(run, PAPER_RULES, asked, True, "json")[1].complete
    assert [(c["rows"], c["f1"]) for c in json.loads(capsys.readouterr().out)["cells"]] == [
        (5, 100)
    ]
    assert stored_rows(run / "scores.json") == [3]
    assert len(list(run.glob("report*.html"))) == 2


def test_asking_for_all_that_the_folder_has_writes_the_usual_files(tmp_path):
    run = write_run(tmp_path, lines(tp=5))
    score_and_write_files(run, PAPER_RULES, RunFolder(run).read_samples().reverse(), True, "json")
    assert [path.name for path in run.glob("scores*.json")] == ["scores.json"]


def test_a_limit_allows_for_rows_that_have_no_response_to_judge(tmp_path):
    asked = set(own_file(tmp_path / "mine.csv").read_rows(8)["row"])
    blank = min(asked)
    found = [
        line(H, H, dataset="mine", task="response", row=row) for row in range(15) if row != blank
    ]
    run = write_run(tmp_path / "run", found)
    command("score", run, "--limit", 8, "--verdicts", tmp_path / "rows.csv")
    assert set(pl.read_csv(tmp_path / "rows.csv")["row"]) == asked - {blank}


@pytest.mark.parametrize("blank", [range(30, 40), range(0, 40, 3)], ids=["at the end", "spread"])
def test_a_limit_draws_from_the_whole_file_when_rows_have_no_response(tmp_path, blank):
    file = tmp_path / "mine.csv"
    rows = (f"Question {n},," if n in blank else f"Question {n},Answer,{H}" for n in range(40))
    file.write_text("\n".join(["prompt,response,response_label", *rows]))
    model = guardeval.FunctionModel(lambda samples: [True] * len(samples), "strict", 1)
    guardeval.evaluate(model, file, run=tmp_path / "whole")
    guardeval.evaluate(model, file, run=tmp_path / "part", limit=8)

    command("score", tmp_path / "whole", "--limit", 8, "--verdicts", tmp_path / "rows.csv")
    asked = RunFolder(tmp_path / "part").read_samples()["row"].to_list()
    assert pl.read_csv(tmp_path / "rows.csv")["row"].to_list() == asked
