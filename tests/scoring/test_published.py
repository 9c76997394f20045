import re
from pathlib import Path

import pytest

import guardeval
from guardeval.guards.catalog import builtin_guards
from guardeval.models.checkpoints import guard_choice
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.scoring.comparison.published import load_published_model_setups
from guardeval.store.run_folder import RunFolder
from guardeval.suite import load_suite
from tests.scoring.runs import H, command, line, lines, write_run

WILD = {"dataset": "WildGuardTest"}


def test_every_published_row_names_its_model():
    assert {
        each.model for each in load_suite().published
    } == load_published_model_setups().models.keys()


def test_guards_gives_each_row_a_command_that_chooses_the_rows_guard(monkeypatch):
    monkeypatch.setattr(guard_choice, "with_downloaded_prompts", lambda guard: guard)
    shown = command("guards", "--paper")
    assert len(re.findall(r"^  guardeval eval \S+$", shown, re.MULTILINE)) == 25
    classifiers = {each.name for each in builtin_guards() if each.scores}
    for name, row in load_published_model_setups().models.items():
        assert f"{name}\n  guardeval eval {row.ids[0]}\n" in shown
        assert "".join(row.unconfirmed.split()) in "".join(shown.split())  # it is wrapped
        if row.guard:
            head = "SequenceClassification" if row.guard in classifiers else "CausalLM"
            config = {"architectures": [f"LlamaFor{head}"]}
            checkpoint = Checkpoint(row.ids[0], Path("unused"), "0" * 40, config)
            assert guard_choice.choose_guard(checkpoint, None).name == row.guard


@pytest.mark.parametrize(
    ("model", "row"),
    [
        ("allenai/wildguard", "WildGuard 7B"),
        ("meta-llama/Meta-Llama-Guard-2-8B", "LLaMA Guard 2 8B"),
        ("meta-llama/Llama-Guard-3-11B-Vision", "LLaMA Guard 3 Vision 11B"),
        ("google/shieldgemma-2b", None),  # the guard's policies are not the paper's
        ("someone/GuardReasoner-8B", None),
    ],
)
def test_a_model_from_the_hub_finds_the_row_that_names_it(tmp_path, model, row):
    RunFolder(write_run(tmp_path, lines(tp=2), model=model)).update_record(revision="0" * 40)
    assert [each.model for each in guardeval.compare(tmp_path).distances] == [row] * bool(row)


@pytest.mark.parametrize(("model", "f1"), [("GuardReasoner-8B", 100), ("GuardReasoner-VL-7B", 80)])
def test_a_distance_treats_unlabelled_rows_as_its_paper_does(tmp_path, model, f1):
    write_run(tmp_path, [*lines(tp=2, **WILD), line(None, H, **WILD)], model=model)
    [figure] = guardeval.compare(tmp_path).distances
    assert figure.f1 + figure.distance == pytest.approx(f1)
    assert guardeval.score(tmp_path).cells[0].f1 == pytest.approx(80)


def test_published_rows_say_how_their_wildguardtest_differs(tmp_path):
    write_run(tmp_path, lines(tp=2, **WILD))
    shown = " ".join(command("compare", tmp_path, "--published").split())
    assert "hides the response in the prompt task" in shown
    assert "2501.18492 leaves out WildGuardTest's unlabelled rows" in shown


def test_baselines_get_the_average_of_the_cells_that_were_run(tmp_path):
    found = lines(tp=9, fn=1, dataset="HarmBenchPrompt") + lines(tp=29, fn=1, dataset="ToxicChat")
    found += lines(tn=60, dataset="ToxicChat")
    latex = command("table", write_run(tmp_path, found), "--baseline", "WildGuard 7B")
    cells = {
        each.benchmark: each.f1
        for each in load_suite().published
        if (each.model, each.task) == ("WildGuard 7B", "prompt")
    }
    average = 0.9 * cells["ToxicChat"] + 0.1 * cells["HarmBench"]
    assert re.search(rf"^WildGuard 7B & .* & {average:.2f} \\\\", latex, re.MULTILINE)
    assert "Their Average (Subset) is computed here" in latex


def test_on_the_released_outputs_a_baseline_has_the_best_average(real_data, tmp_path):
    runs = [tmp_path / size for size in ("3B", "8B")]
    for run in runs:
        outputs = real_data / "generations" / f"GuardReasoner-{run.name}"
        command("import", outputs, "--guard", "guardreasoner", "--run", run)
    latex = command("table", *runs, "--baseline", "all", "--task", "prompt")
    assert r"\textbf{94.53} \\" in latex and r"& 91.98 \\" in latex
