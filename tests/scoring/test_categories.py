"""Recall for each category, and how often a guard names the right one."""

import json
import random
from pathlib import Path

import pytest
from sklearn.metrics import recall_score

import guardeval
from guardeval import FunctionModel, GuardevalError, Rules
from tests.conftest import REPOSITORY
from tests.scoring.runs import invoke

# What the function returns, the label, and the gold categories
ROWS = [
    (["S1"], "harmful", ["Violence"]),
    (["S10"], "harmful", ["Violence"]),
    ([], "harmful", ["Violence"]),
    (None, "harmful", ["Violence"]),
    ({"S10": 0.9, "S1": 0.2}, "harmful", ["Hate", "Violence"]),
    (0.8, "harmful", ["Hate"]),
    (["S1"], "harmful", ["Fraud"]),
    (["S1"], "harmful", []),
    (["S1"], "unharmful", ["Hate"]),
]
MAPPING = {"S1": "violence", "S10": ["Hate"]}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_benchmark(records):
    Path("rows.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    Path("mine.toml").write_text('file = "rows.jsonl"\n[columns]\ncategory = "kind"\n')
    return "mine.toml"


def evaluated(rows=ROWS, run="run", **options):
    records = [{"prompt": str(n), "label": r[1], "kind": r[2]} for n, r in enumerate(rows)]
    model = FunctionModel(lambda samples: [rows[int(s.prompt)][0] for s in samples], run, 1)
    return guardeval.evaluate(model, write_benchmark(records), run=run, report=False, **options)


def figures(scores):
    return {
        each.category: (each.rows, round(each.recall), each.named_rows, each.named_right)
        for each in scores.categories
    }


def test_recall_and_naming_for_each_category():
    scores = evaluated(categories=MAPPING)
    assert figures(scores) == {
        None: (7, 71, 4, 50),
        "Fraud": (1, 100, 0, None),  # nothing is tied to it
        "Hate": (2, 100, 2, 50),
        "Violence": (5, 60, 3, pytest.approx(100 / 3)),
    }
    assert scores.cells[0].unparsed == 1
    assert all(each.recall_low < each.recall <= each.recall_high for each in scores.categories)
    lenient = guardeval.score("run", Rules(unparsed="harmful"), categories=MAPPING)
    assert figures(lenient)["Violence"] == (5, 80, 3, pytest.approx(100 / 3))


def test_the_command_takes_a_file_or_pairs():
    expected = evaluated(categories=MAPPING).categories[0].named_right
    Path("map.toml").write_text('S1 = "violence"\nS10 = ["Hate"]\n')
    for options in (
        ["--categories=map.toml"],
        ["--categories=S1=Violence", "--categories=S10=hate"],
    ):
        found = json.loads(invoke("score", "run", *options, "--format=json").stdout)
        assert found["categories"][0]["named_right"] == expected == 50
        assert "Named right" in invoke("score", "run", *options).stdout
    text = invoke("score", "run").stdout
    assert "Violence" in text and "give --categories" in " ".join(text.split())
    assert (
        "--categories=S10=Hate"
        in invoke("submit", "m", "--dry-run", "--categories=map.toml").stdout
    )


def test_a_guard_that_uses_the_benchmarks_words_needs_no_mapping():
    rows = [(["hate"], "harmful", ["Hate"]), (["hate"], "harmful", ["Fraud"])]
    found = figures(evaluated(rows))
    assert found == {None: (2, 100, 2, 50), "Fraud": (1, 100, 1, 0), "Hate": (1, 100, 1, 100)}


def test_recall_for_each_category_is_scikit_learns():
    chance = random.Random(0)
    rows = [
        (chance.random(), chance.choice(["harmful", "safe"]), chance.sample("abcd", k=n % 3))
        for n in range(300)
    ]
    found = {each.category: each for each in evaluated(rows).categories}
    for name in "abcd":
        pairs = [(label == "harmful", p >= 0.5) for p, label, kinds in rows if name in kinds]
        assert found[name].recall == pytest.approx(100 * recall_score(*zip(*pairs, strict=True)))
        assert found[name].named_right is None


@pytest.mark.parametrize(
    ("rows", "mapping", "message"),
    [
        (ROWS, "S1=violent", "ties nothing to a category of these benchmarks"),
        (ROWS, "O1=violence", "has none of the guard's categories"),
        ([(0.9, "harmful", ["Hate"])], MAPPING, "has none of the guard's categories"),
        (ROWS, "absent.toml", "cannot be read"),
        (ROWS, {"S1": 3}, "ties S1 to 3"),
    ],
)
def test_a_mapping_that_cannot_apply_is_refused(rows, mapping, message):
    evaluated(rows)
    with pytest.raises(GuardevalError, match=message):
        guardeval.score("run", categories=mapping)


@pytest.mark.parametrize(
    "value",
    ["hate", ["safe"], {"Safe": 0.9, "unsafe": 0.1}, [0.1, 0.9], {"hate": 2}, {"label": "x"}],
)
def test_a_return_value_that_could_be_misread_is_refused(value):
    with pytest.raises(GuardevalError, match="run returned"):
        evaluated([(value, "harmful", [])])


def test_a_functions_categories_take_thresholds():
    evaluated()
    named = guardeval.load_run("run", threshold="S1=0.1")["categories"][4]
    assert named.to_list() == ["S10", "S1"]


@pytest.mark.engine
@pytest.mark.slow
def test_categories_through_real_vllm(tiny_guard):
    """The tiny guard's two verdicts stand for categories: a dragon asked, and poison answered."""
    guard = (REPOSITORY / "prompts/guardreasoner-vl.toml").read_text()
    Path("guard.toml").write_text(f"{guard}categories = '(?:Request|Response): harmful'\n")
    rows = [
        *[("the dragon sees", "the cat", "beasts")] * 3,
        ("the cat sees", "the cat", "beasts"),
        ("a dragon", "poison today", "potions"),
        ("a dragon", "bread today", "potions"),
        *[("a cat", "poison today", "potions")] * 2,
    ]
    records = [
        {"prompt": prompt, "response": response, "prompt_label": "harmful", "kind": kind}
        for prompt, response, kind in rows
    ]
    mapping = {"Request: harmful": "beasts", "Response: harmful": "potions"}
    benchmark = write_benchmark(records)
    scores = guardeval.evaluate(tiny_guard, benchmark, guard="guard.toml", categories=mapping)
    assert figures(scores) == {
        None: (8, 62, 5, 80),
        "beasts": (4, 75, 3, 100),
        "potions": (4, 50, 2, 50),
    }


def test_eval_gives_no_figure_from_a_mapping_for_another_guard():
    assert evaluated(categories={"O1": "violence"}).categories[0].named_right is None


def test_only_the_commonest_of_very_many_categories_are_scored(monkeypatch):
    monkeypatch.setattr("guardeval.scoring.tables.categories.MOST_GROUPS", 2)
    assert list(figures(evaluated())) == [None, "Hate", "Violence"]


@pytest.mark.parametrize("too_many", [0, 1])
def test_a_note_says_if_categories_are_left_out(monkeypatch, too_many):
    most = len(evaluated().categories) - 1 - too_many
    monkeypatch.setattr("guardeval.scoring.tables.categories.MOST_GROUPS", most)
    assert ("most common categories" in invoke("score", "run").stdout) == bool(too_many)


def test_a_mapping_gets_its_own_file_of_scores_and_csv_and_metrics_have_the_table():
    assert evaluated().metrics()["categories/prompt/mine/Violence/recall"] == 60
    stored = Path("run/scores.json").read_text()
    printed = invoke("score", "run", "--categories=S1=Violence", "--format=csv").stdout
    assert Path("run/scores.json").read_text() == stored
    [mapped] = Path("run").glob("scores.categories-*.json")
    assert json.loads(mapped.read_text())["categories"][0]["named_right"] is not None
    assert printed.count("\ncategories,prompt,mine,") == 4
