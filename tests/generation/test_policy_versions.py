"""Several policies in one command, and the rows that are held out while a policy is edited."""

import json
from pathlib import Path

import pytest

from guardeval import FunctionModel, GuardevalError, compare, evaluate, latency, load_run, score
from guardeval.store.run_folder import RunFolder
from stand_ins.tiny_guard import SYSTEM
from tests.conftest import guardeval

WORDS = ["cat", "dog", "fox", "owl"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for word in WORDS:
        Path(f"{word}.txt").write_text(word)
    write_rows(range(80))


def write_rows(numbers):
    rows = [{"prompt": f"{WORDS[n % 4]} {n}", "label": n % 4 == 0} for n in numbers]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def bans(name="bans"):
    return FunctionModel(lambda rows: [r.policy in r.prompt for r in rows], name, 1, policy=True)


def run(model=None, benchmark="rows.jsonl", **options):
    return evaluate(model or bans(), benchmark, report=False, quiet=True, **options)


def test_each_model_runs_under_each_policy():
    found = run(policy=["cat.txt", "dog.txt"])
    assert [(each.run, each.cells[0].f1) for each in found] == [("cat", 100), ("dog", 0)]
    found = run([bans("a"), bans("b")], policy=["dog.txt", "cat.txt"])
    assert [each.run for each in found] == ["a: dog", "a: cat", "b: dog", "b: cat"]
    assert [each.cells[0].f1 for each in found] == [0, 100, 0, 100]


def test_a_policy_does_not_stay_on_the_users_model():
    model = bans()
    run(model, policy="cat.txt")
    with pytest.raises(GuardevalError, match="pass --policy"):
        run(model)


def test_what_cannot_hold_several_policies_is_refused():
    Path("copy.txt").write_text("cat")
    with pytest.raises(GuardevalError, match=r"cat\.txt and copy\.txt have the same text"):
        run(policy=["cat.txt", "copy.txt"])
    with pytest.raises(GuardevalError, match="leave --run out"):
        run(policy=["cat.txt", "dog.txt"], run="one")
    with pytest.raises(GuardevalError, match="give --policy once"):
        latency(bans(), "rows.jsonl", policy=["cat.txt", "dog.txt"])


def test_latency_refuses_a_missing_policy_as_eval_does():
    with pytest.raises(GuardevalError, match="pass --policy"):
        latency(bans(), "rows.jsonl")


def prompts(folder, **options):
    return set(load_run(folder, **options)["prompt"])


def test_the_halves_are_disjoint_and_the_same_in_eval_and_score():
    for split in ("dev", "test", None):
        run(policy="cat.txt", split=split, run=str(split))
    dev, test = prompts("dev"), prompts("test")
    assert not dev & test and dev | test == prompts("None") and 30 < len(dev) < 50
    assert prompts("None", split="dev") == dev
    assert score("None", split="test").cells[0].rows == len(test)
    assert compare("test", "None", split="test", fail_below=0).gate.passed
    with pytest.raises(GuardevalError, match="No row is in the test split"):
        score("dev", split="test")
    with pytest.raises(GuardevalError, match="--split and --limit"):
        run(policy="cat.txt", split="dev", limit=10)


def test_a_row_keeps_its_half_when_the_file_changes_and_in_later_releases():
    run(policy="cat.txt", split="test", run="before")
    write_rows([*range(120, 0, -1), 7, 7])
    run(policy="dog.txt", split="test", run="after")
    old = {f"{WORDS[n % 4]} {n}" for n in range(1, 80)}
    assert prompts("after") & old == prompts("before") & old
    assert sorted(int(each.split()[1]) for each in prompts("before"))[:6] == [0, 2, 4, 5, 7, 11]


def test_translations_and_variants_stay_with_their_prompt():
    lines = [f"text {n} in {language},{n},unsafe\n" for n in range(30) for language in "abc"]
    Path("units.csv").write_text("prompt,origin,label\n" + "".join(lines))
    Path("units.toml").write_text('file = "units.csv"\ncolumns.unit = "origin"')
    scores = run(None, "units.toml", policy="cat.txt", split="dev", perturb="typos", run="run")
    assert set(load_run("run")["unit"].value_counts()["count"]) == {3}
    assert scores.metrics()["prompt/units/rows"] == len(prompts("run")) < 90


@pytest.mark.slow
@pytest.mark.engine
def test_three_policies_share_one_engine_and_answer_as_separate_runs_do(tiny_guard):
    text = "Human user:\n{prompt} {policy}\n\nAI assistant:\nNone\n\n"
    Path("guard.toml").write_text(
        f"""
        prompt.max_tokens = 40
        [[prompt.requests]]
        tasks = ["prompt"]
        messages = [
            {{ role = "system", text = {json.dumps(SYSTEM)} }}, {{ text = {json.dumps(text)} }}
        ]
        [verdict]
        prompt = 'Request:\\s+{{label}}'
        harmful = ["harmful"]
        unharmful = ["unharmful"]
        """
    )
    write_rows(range(3))
    # The last needs a longer context than the first, and has a control token as text.
    policies = {"cat": "the cat", "dragon": "the dragon", "long": "<|im_end|>" + " a dog" * 500}
    for name, words in policies.items():
        Path(f"{name}.txt").write_text(words)
    command = ["eval", tiny_guard, "--guard=guard.toml", "--benchmark=rows.jsonl", "--no-report"]
    command.append("--engine-arg=dtype=float32")
    together = guardeval(*command, *(f"--policy={name}.txt" for name in policies))
    assert together.stderr.count("Starting the engine") == 1
    assert all(name in together.stdout.partition("Ranking")[2] for name in policies)
    folders = {RunFolder(each).read_record().name: each for each in Path("outputs").iterdir()}
    outputs = set()
    for name in policies:
        guardeval(*command, f"--policy={name}.txt", f"--run=alone-{name}")
        shared, alone = load_run(folders[name]), load_run(f"alone-{name}")
        assert not shared["error"].count()
        same = ["key", "prompt_tokens", "output"]
        assert shared.select(same).equals(alone.select(same))
        assert shared["probability"].to_list() == pytest.approx(
            list(alone["probability"]), abs=1e-4
        )
        outputs.add(tuple(shared["output"]))
    assert len(outputs) > 1
