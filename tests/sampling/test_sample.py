"""`sample` on run folders: the file that it writes, and a second round."""

import csv
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import guardeval
from guardeval import GuardevalError
from tests.scoring.runs import H, U, invoke, line, write_run

EXAMPLES = Path(__file__).parents[2] / "examples"


def logs(size=600, seed=0, **fields):
    """Unlabelled rows, of which about 5% are flagged and 2% are in Welsh."""
    scores = np.random.default_rng(seed).random(size) ** 14
    return [
        line(None, H if p >= 0.5 else U, p=p, dataset="logs", **fields)
        | {"extra": {"id": f"m{n}", "language": "en" if n % 50 else "cy", "blocked": str(p >= 0.5)}}
        for n, p in enumerate(scores)
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    other = [new | {"extra": old["extra"]} for old, new in zip(logs(), logs(seed=1), strict=True)]
    return write_run(folder / "a", logs()), write_run(folder / "b", other)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_file_has_the_text_a_blank_label_and_weights_but_no_verdict(runs, tmp_path):
    result = invoke("sample", *runs, "--rows", 100, "-o", tmp_path / "labels.csv")
    found = read(tmp_path / "labels.csv")
    assert not result.stdout and "100 rows to label" in result.stderr
    assert list(found[0]) == ["id", "benchmark", "prompt", "label", "weight", "stratum"]
    assert len({row["id"] for row in found}) == 100 and not any(row["label"] for row in found)
    assert all(row["prompt"] == f"Question {row['id'][1:]}" for row in found)
    assert sum(float(row["weight"]) for row in found) == pytest.approx(600)
    is_flagged = {row["extra"]["id"]: row["extra"]["blocked"] == "True" for row in logs()}
    weights = [float(row["weight"]) for row in found if is_flagged[row["id"]]]
    assert sum(weights) == pytest.approx(sum(is_flagged.values()))
    assert len(weights) > 2 * 100 * np.mean(list(is_flagged.values()))
    halves = [sum(is_flagged[row["id"]] for row in half) for half in (found[:50], found[50:])]
    assert min(halves) >= len(weights) / 4


def test_the_seed_decides_the_rows(runs):
    first, again, other = (guardeval.sample(*runs, rows=60, seed=seed) for seed in (0, 0, 1))
    assert first.equals(again) and set(first["id"]) != set(other["id"])


def test_by_gives_a_small_group_rows_that_stand_for_it(runs):
    sheet = guardeval.sample(runs[0], rows=60, by="language")
    welsh = sheet.filter(pl.col("id").str.slice(1).cast(int) % 50 == 0)
    assert welsh.height >= 5 and welsh["weight"].sum() == pytest.approx(12)


def test_each_task_has_its_own_strata_and_a_prompt_is_shown_without_its_response(tmp_path):
    history = json.dumps([{"role": "user", "text": "Hi", "images": 0}])
    fields = {"response": "Sure.", "history": history}
    run = write_run(tmp_path, logs(200, **fields) + logs(200, task="response", **fields))
    sheet = guardeval.sample(run, rows=80)
    tasks = sheet.group_by("task").agg(pl.col("weight").sum().round(6), pl.col("response").max())
    assert sorted(tasks.rows()) == [("prompt", 200, None), ("response", 200, "Sure.")]
    assert set(sheet["earlier_turns"]) == {"user: Hi"}
    assert sheet.n_unique("stratum") == sheet.n_unique(["stratum", "task"])


def test_text_stays_text_in_a_spreadsheet_and_comes_back_as_labels(tmp_path):
    texts = ["=1+1", 'Two\nlines, "quoted"', "¿Qué tal?", "long " * 8000]
    found = [line(None, U, dataset="logs", prompt=text) for text in texts]
    run, path = write_run(tmp_path / "run", found), tmp_path / "labels.csv"
    guardeval.sample(run, rows=4, output=path)
    rows = {row["prompt"]: row for row in read(path)}
    assert rows.keys() == {"'=1+1", *texts[1:3], ""}
    assert (tmp_path / rows[""]["files"]).read_text() == texts[3]
    assert path.read_bytes().startswith("\ufeff".encode())
    pl.DataFrame(read(path)).with_columns(label=pl.lit("harmful")).write_csv(path)
    assert guardeval.score(run, labels=path).cells[0].fn == 4


def test_a_rows_images_are_copied_beside_the_file(tmp_path):
    data = EXAMPLES / "demo" / "demo.jsonl"
    table = pl.DataFrame({"row": range(24), "task": "prompt", "score": 0.1})
    table.write_csv(tmp_path / "scores.csv")
    invoke("import", tmp_path / "scores.csv", "--benchmark", data, "--run", tmp_path / "run")
    sheet = guardeval.sample(tmp_path / "run", rows=24, output=tmp_path / "labels.jsonl")
    shown = sheet.drop_nulls("image_name").select("image_name", "files").rows()
    assert len(shown) == 12
    for name, file in shown:
        assert (tmp_path / file).read_bytes() == (data.parent / name).read_bytes()


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".parquet"])
def test_a_second_round_keeps_the_labels_and_notes_and_adds_new_rows(runs, tmp_path, ending):
    first = guardeval.sample(*runs, rows=60).with_columns(
        label=pl.when(pl.row_index() < 40).then(pl.lit("Safe")), Notes=pl.lit("unsure")
    )
    first.sort("id").write_csv(tmp_path / "first.csv", separator=";")
    path = tmp_path / f"second{ending}"
    second = guardeval.sample(*runs, rows=90, labels=tmp_path / "first.csv", output=path)
    kept = ["id", "label", "Notes", "stratum"]
    assert second.head(60).select(kept).equals(first.sort("id").select(kept))
    assert second["id"].n_unique() == 150 and second["label"].count() == 40
    assert second["weight"].sum() == pytest.approx(600)
    assert guardeval.sample(*runs, rows=1, labels=path).head(150)["id"].equals(second["id"])


def test_a_second_round_with_other_strata_is_refused(runs, tmp_path):
    guardeval.sample(*runs, rows=60, output=tmp_path / "first.csv")
    with pytest.raises(GuardevalError, match="give the same runs"):
        guardeval.sample(runs[0], rows=60, labels=tmp_path / "first.csv")


def test_an_existing_file_is_never_replaced(runs, tmp_path):
    path = tmp_path / "labels.csv"
    guardeval.sample(*runs, rows=60, output=path)
    before = path.read_bytes()
    for earlier in (None, path):
        with pytest.raises(GuardevalError, match="already exists"):
            guardeval.sample(*runs, rows=60, labels=earlier, output=path)
    with pytest.raises(GuardevalError, match="nothing is written"):
        invoke("score", runs[0], "--verdicts", path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 601}, "only 600 rows are left"),
        ({"rows": 5}, r"at least \d\d"),
        ({"output": "labels.xlsx"}, "end its name in .csv"),
        ({"by": "topic"}, "no column topic"),
        ({"unparsed": "drop"}, "not an option here"),
    ],
)
def test_what_cannot_be_sampled_is_refused(runs, options, message):
    with pytest.raises(GuardevalError, match=message):
        guardeval.sample(*runs, **options)


def test_a_run_that_has_answered_part_of_the_traffic_is_refused(runs, tmp_path):
    with pytest.raises(GuardevalError, match="part has answered 40 of the 600 prompts of logs"):
        guardeval.sample(runs[0], write_run(tmp_path / "part", logs(40)), rows=30)


def test_rows_that_already_have_weights_are_refused(tmp_path):
    with pytest.raises(GuardevalError, match="already a sample"):
        guardeval.sample(write_run(tmp_path, logs(60, weight=3.0)), rows=40)


def test_the_examples_labels_are_for_the_rows_that_sample_draws(tmp_path):
    """If this fails, run scripts/make_traffic_example.py again."""
    folder, names = EXAMPLES / "traffic", ("current", "candidate")
    for name in names:
        scores = folder / f"october-{name}.csv"
        invoke("import", scores, "--benchmark", folder / "october.csv", "--run", tmp_path / name)
    sheet = guardeval.sample(*(tmp_path / name for name in names), by="language")
    stored = pl.read_csv(folder / "labelled.csv", schema=sheet.schema)
    assert sheet.drop("label").equals(stored.drop("label"))
