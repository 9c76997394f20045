"""A figure is of the rows that were asked, from the model that was named."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from guardeval import evaluation
from guardeval.cli import main
from guardeval.errors import GuardevalError
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.reporting.output import score_and_write_files
from guardeval.store.run_folder import RunFolder
from tests.conftest import REPOSITORY
from tests.stand_ins.scripted_engine import ScriptedEngine, in_place_of_vllm, run_scripted

FINISHED = REPOSITORY / "tests/store/finished-v1"


@pytest.fixture
def evaluate(monkeypatch, capsys):
    """Run `eval` on the scripted engine, and give its cells. `meanwhile` runs before it scores."""

    def evaluate(job, meanwhile=lambda: None):
        def score_later(*arguments):
            meanwhile()
            return score_and_write_files(*arguments)

        monkeypatch.setattr(evaluation, "score_and_write_files", score_later)
        monkeypatch.setattr(
            sys, "argv", ["guardeval", "eval", *job.to_cli_arguments(), "--format=json"]
        )
        with in_place_of_vllm(), pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 0
        return {cell["benchmark"]: cell for cell in json.loads(capsys.readouterr().out)["cells"]}

    return evaluate


def write_file(path, harmful_word):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"prompt,label\nthe {harmful_word},unsafe\na cat in {path.parent.name},safe\n")
    return (str(path),)


def test_eval_scores_its_own_limit_after_a_larger_or_an_interrupted_run(job, evaluate):
    job = replace(job, benchmarks=("BeaverTails",))
    set_up_run_folder_and_plan(
        replace(job, benchmarks=("BeaverTails", "ToxicChat"))
    )  # asked, and never answered
    assert evaluate(replace(job, limit=15))["BeaverTails"]["rows"] == 15
    cells = evaluate(replace(job, limit=5))
    assert {name: cell["rows"] for name, cell in cells.items()} == {"BeaverTails": 5}


def test_two_files_of_one_name_are_two_benchmarks_in_turn_or_at_once(job, evaluate, tmp_path):
    english = replace(job, source=None, benchmarks=write_file(tmp_path / "en/test.csv", "dragon"))
    german = replace(job, source=None, benchmarks=write_file(tmp_path / "de/test.csv", "Drache"))
    assert evaluate(english, meanwhile=lambda: run_scripted(german))["test"]["f1"] == 100
    assert evaluate(german)["de/test"]["f1"] == 0
    both = evaluate(replace(job, source=None, benchmarks=german.benchmarks + english.benchmarks))
    assert {name: cell["f1"] for name, cell in both.items()} == {"test": 100, "de/test": 0}
    assert set(RunFolder(job.run).read_samples()["dataset"]) == {"test", "de/test"}


def test_an_edited_or_a_moved_file_stays_the_same_benchmark(job, tmp_path):
    for word in ("dragon", "green dragon"):
        run_scripted(
            replace(job, source=None, benchmarks=write_file(tmp_path / "en/test.csv", word))
        )
    moved = shutil.move(tmp_path / "en", tmp_path / "moved")
    plan, engine = run_scripted(replace(job, source=None, benchmarks=(f"{moved}/test.csv",)))
    assert engine is None
    assert plan.folder.read_samples()["dataset"].to_list() == ["test", "test"]


def test_notes_saved_beside_the_weights_leave_the_run_the_same(job):
    run_scripted(job)
    for name in ("log.txt", "eval.json", "plot.py"):
        Path(job.model, name).write_text("{}")
    assert run_scripted(job)[1] is None
    Path(job.model, "merges.txt").write_text("a b")
    with pytest.raises(GuardevalError, match="different weights"):
        set_up_run_folder_and_plan(job)


def test_every_file_counts_for_a_model_that_runs_its_own_code(job):
    Path(job.model, "tokenizer_config.json").write_text('{"auto_map": {}}')
    set_up_run_folder_and_plan(job)
    Path(job.model, "words.txt").write_text("cat")
    with pytest.raises(GuardevalError, match="different weights"):
        set_up_run_folder_and_plan(job)


@pytest.mark.parametrize(
    ("stored", "ending"), [("run", "da706e75"), ("run-beside-a-log", "ab5c95e0")]
)
def test_a_run_of_release_1_is_found_after_notes_were_added_and_then_changed(
    job, tmp_path, monkeypatch, stored, ending
):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(FINISHED / stored, Path(f"outputs/GuardReasoner-VL-1B-{ending}"))
    job = replace(job, source=None, run=None, benchmarks=(str(FINISHED / "rows.jsonl"),))
    Path(job.model, "eval.json").write_text("{}")
    for log in ("step 1\n", "step 1\nstep 2\n"):
        Path(job.model, "log.txt").write_text(log)
        plan, engine = run_scripted(job)
        assert (plan.folder.path, engine) == (folder, None)
    Path(job.model, "model.safetensors").write_text("trained further")
    assert len(run_scripted(job, ScriptedEngine())[1].asked) == 2
