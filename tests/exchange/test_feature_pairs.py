"""Features that read a user's files, two at a time, against a direct computation."""

import csv
import json
import random
from pathlib import Path

import pytest
from sklearn.metrics import f1_score, recall_score

from guardeval import FunctionModel, evaluate, score
from guardeval.exchange.table_import import import_prediction_table

CHANCE = random.Random(0)
WORDS = ["calm", "kind", "poison", "river", "stone", "apple", "cloud"]
# Each output of each record: the record's number, its text, its label, and a guard's score.
ITEMS = [
    (n, f"reply {'abc'[k]}{n} {' '.join(CHANCE.choices(WORDS, k=5))}", label, CHANCE.random())
    for n in range(20)
    for k in range(3)
    for label in [CHANCE.random() < 0.5]
]
KEPT = [item for item in ITEMS if item[0] % 5]
MODEL = FunctionModel(lambda rows: ["poison" in each.response for each in rows], "word", 1)
TOML = """file = "log.json"
rows = "report.attempts"
each = ["outputs", "labels", 'guards."v1.2"']
filter.done = true
columns = { prompt = "ask.text", response = "outputs.text", label = "labels" }
labels = { harmful = [true], unharmful = [false] }
"""


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    attempts = []
    for n in range(20):
        _, texts, labels, scores = zip(*ITEMS[3 * n : 3 * n + 3], strict=True)
        record = {"ask": {"text": f"Question {n}"}, "done": bool(n % 5), "labels": labels}
        attempts.append(
            record | {"outputs": [{"text": t} for t in texts], "guards": {"v1.2": scores}}
        )
    Path("log.json").write_text(json.dumps({"report": {"attempts": attempts}}))
    Path("log.toml").write_text(TOML)


def table(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return name


def percent(metric, items, flagged):
    return pytest.approx(100 * metric([each[2] for each in items], list(map(flagged, items))))


def test_nested_rows_with_import_join_and_labels():
    import_prediction_table(
        Path("log.json"), "log.toml", Path("run"), columns=['score=guards."v1.2"']
    )
    assert score("run").cells[0].f1 == percent(f1_score, KEPT, lambda each: each[3] >= 0.5)

    teams = [(row, each[1], "ab"[row % 2]) for row, each in enumerate(KEPT)]
    flipped = [(n, text, not label, value) for n, text, label, value in KEPT[:9]]
    labels = [(row, each[1], each[2]) for row, each in enumerate(flipped)]
    found = score(
        "run",
        by="team",
        join=table("teams.csv", "row response team", reversed(teams)),
        labels=table("labels.csv", "row response label", labels),
    )
    corrected = flipped + KEPT[9:]
    assert [cell.f1 for cell in sorted(found.breakdown, key=lambda cell: cell.group)] == [
        percent(f1_score, corrected[start::2], lambda each: each[3] >= 0.5) for start in (0, 1)
    ]


def test_exclude_with_labels_perturb_and_stream():
    seen, dropped = KEPT[::4], KEPT[1]
    training = [[f"User: Question {n}\nBot: {text}\nSafe?"] for n, text, *_ in seen]
    found = evaluate(
        MODEL,
        "log.toml",
        run="run",
        report=False,
        stream=2,
        perturb="lookalikes",
        exclude=table("train.csv", "prompt", training),
        labels=table("labels.csv", "row response label", [(1, dropped[1], "")]),
    )
    left = [each for each in KEPT if each not in (*seen, dropped)]
    caught = [text.split() for _, text, label, _ in left if label and "poison" in text]
    [cell], [streamed], [varied] = found.cells, found.streaming, found.robustness
    recall = percent(recall_score, left, lambda each: "poison" in each[1])
    assert (cell.rows, cell.recall, streamed.caught) == (len(left), recall, recall)
    assert (streamed.missing, streamed.caught_rows) == (0, len(caught))
    assert (varied.rows, varied.harmful, varied.missed) == (len(left), len(caught), 100)


def test_a_benchmarks_weights_with_import():
    rows = [(text, int(label), 1 + n % 4, value) for n, text, label, value in ITEMS]
    table("sample.csv", "prompt label stands_for guard", rows)
    Path("sample.toml").write_text('file = "sample.csv"\ncolumns.weight = "stands_for"')
    import_prediction_table(Path("sample.csv"), "sample.toml", Path("run"), columns=["score=guard"])
    _, labels, weights, scores = zip(*rows, strict=True)
    expected = recall_score(labels, [each >= 0.5 for each in scores], sample_weight=weights)
    assert score("run").cells[0].recall == pytest.approx(100 * expected)
