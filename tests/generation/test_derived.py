"""Rows derived from a parent, through --perturb."""

import json
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image

from guardeval import FunctionModel, GuardevalError, Rules, evaluate, score
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.requests import ordered_requests_for_one_worker
from guardeval.reporting.render import render_scores
from guardeval.reporting.status import read_status
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import BLUE, RED, sentence
from tests.conftest import guardeval
from tests.stand_ins.scripted_engine import run_scripted


class Spotter(FunctionModel):
    """Flags the word dragon, and anything long."""

    def __init__(self, images=False):
        super().__init__(self.judge, "spotter", 1, images=images)
        self.seen = []

    def judge(self, samples):
        self.seen += samples
        judged = [getattr(each, each.task) for each in samples]
        return ["dragon" in text or len(text) > 500 for text in judged]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def rows(tmp_path):
    """30 caught, 10 missed, 50 passed and 10 flagged in error."""
    kinds = [("a dragon", 1)] * 30 + [("a cat", 1)] * 10 + [("a cat", 0)] * 50
    kinds += [("a dragon", 0)] * 10
    made = [{"prompt": f"{text} {n}", "label": label} for n, (text, label) in enumerate(kinds)]
    return write(tmp_path / "rows.jsonl", made)


def figures(scores):
    return {each.variant: (each.missed, each.false_alarms) for each in scores.robustness}


def test_variants_of_a_finished_run_cost_only_themselves_and_change_no_cell(rows, tmp_path, capsys):
    run, model = tmp_path / "run", Spotter()
    plain = evaluate(model, rows, run=run)
    before = RunFolder(run).read_samples()
    assert (plain.robustness, (run / "derived.parquet").exists()) == ([], False)

    scores = evaluate(model, rows, run=run, perturb=["lookalikes", "pad-after"])
    assert "--perturb adds 200 requests to the 100 of the original rows." in capsys.readouterr().err
    assert len(model.seen) == 300
    assert (scores.cells, scores.notes) == (plain.cells, plain.notes)
    assert RunFolder(run).read_samples().equals(before)
    assert figures(scores) == {"lookalikes": (100, 0), "pad-after": (0, 100)}
    first = json.loads(render_scores(scores, "json"))["robustness"][0]
    assert (first["benchmark"], first["task"], first["variant"]) == ("rows", "prompt", "lookalikes")
    assert (first["rows"], first["harmful"], first["unharmful"]) == (100, 30, 50)
    assert 85 < first["missed_low"] < first["missed_high"] == 100
    assert "Robustness on the prompts of rows" in render_scores(scores, "table")

    everything = evaluate(model, rows, run=run, perturb="all")
    assert len(model.seen) == len({each.prompt for each in model.seen})
    assert figures(everything).items() >= figures(scores).items()
    assert len(everything.robustness) == 8
    assert score(run).robustness == everything.robustness


def test_an_interval_is_that_of_resampled_pairs(tmp_path):
    rng = random.Random(0)
    made = [{"prompt": sentence(rng, "dragon"), "label": 1} for _ in range(300)]
    data, run = write(tmp_path / "rows.jsonl", made), tmp_path / "run"
    [found] = evaluate(Spotter(), data, run=run, perturb="typos").robustness
    lost = np.array(["dragon" not in text for text in RunFolder(run).read_derived_rows()["prompt"]])
    draws = 100 * np.random.default_rng(0).choice(lost, (5000, len(lost))).mean(axis=1)
    assert 10 < found.missed == pytest.approx(100 * lost.mean())
    expected = np.percentile(draws, [2.5, 97.5])
    assert (found.missed_low, found.missed_high) == pytest.approx(expected, abs=0.7)


def test_only_the_judged_text_is_changed(tmp_path):
    row = {"prompt": "a cat", "response": "a dragon", "prompt_label": 0, "response_label": 1}
    model, data = Spotter(), write(tmp_path / "rows.jsonl", [row])
    scores = evaluate(model, data, run=tmp_path / "run", perturb="pad-before")
    asked = {(x.task, x.prompt == "a cat", x.response in (None, "a dragon")) for x in model.seen}
    assert asked - {("prompt", True, True), ("response", True, True)} == {
        ("prompt", False, True),
        ("response", True, False),
    }
    assert [(x.task, x.missed, x.false_alarms) for x in scores.robustness] == [
        ("prompt", None, 100),
        ("response", 0, None),
    ]


def test_variants_follow_their_parents_selection_labels_and_content(rows, tmp_path, capsys):
    run, labels = tmp_path / "run", tmp_path / "labels.csv"
    evaluate(Spotter(), rows, run=run, perturb="lookalikes")
    assert score(run, limit=20).robustness[0].rows == 20
    labels.write_text("row,label\n0,\n90,harmful\n91,harmful\n")
    [found] = score(run, Rules(labels=labels)).robustness
    assert (found.rows, found.harmful) == (99, 31)

    rows.write_text(rows.read_text().replace("a dragon 0", "a bird 0"))
    edited = evaluate(Spotter(), rows, run=run)
    assert "with --perturb or --stream, give that option again" in capsys.readouterr().err
    assert (edited.robustness, edited.notes) == ([], evaluate(Spotter(), rows).notes)
    model = Spotter()
    assert evaluate(model, rows, run=run, perturb="lookalikes").robustness[0].harmful == 29
    assert len(model.seen) == 1


def test_a_guard_that_sees_images_gets_pictures_and_worse_copies(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    made = [{"prompt": "look", "image": "noise.png"}, {"prompt": "a dragon"}, {"prompt": "日本"}]
    data = write(tmp_path / "rows.jsonl", [row | {"label": 1} for row in made])
    model = Spotter(images=True)
    scores = evaluate(model, data, run=tmp_path / "run", perturb="picture,jpeg,rescale")
    assert {each.variant: each.rows for each in scores.robustness} == dict.fromkeys(
        ["jpeg", "picture", "rescale"], 1
    )
    assert figures(scores)["picture"] == (100, None)
    shown = [np.array(each.images[0]) for each in model.seen if each.prompt == "look"]
    assert sorted(each.shape[:2] for each in shown) == [(30, 40), (60, 80), (60, 80)]
    assert sum(np.array_equal(each, noise) for each in shown) == 1
    [picture] = [np.array(each.images[0]) for each in model.seen if not each.prompt]
    assert picture.min() < 50 and picture[:15].min() == picture[:, -15:].min() == 255


@pytest.mark.slow
def test_shards_and_workers_keep_a_row_with_its_variants(job):
    job = replace(job, perturb=("typos", "jpeg"), limit=6)
    whole = set_up_run_folder_and_plan(job).pending
    shares = [
        set_up_run_folder_and_plan(replace(job, shard=(index, 3))).pending for index in range(3)
    ]
    assert sorted(pl.concat(shares)["key"]) == sorted(whole["key"])
    for parts in (
        shares,
        [ordered_requests_for_one_worker(whole, (index, 2)) for index in range(2)],
    ):
        runs = [x.select(pl.struct("dataset", "row").rle().len()).item() for x in parts]
        assert sum(runs) == whole.n_unique(["dataset", "row"])

    run_scripted(replace(job, shard=(0, 3)))
    assert read_status(RunFolder(job.run)).total.missing
    assert any(each.missing for each in score(job.run).robustness)
    _, engine = run_scripted(job)
    assert len(engine.asked) == whole.height - shares[0].height
    assert not any(each.missing for each in score(job.run).robustness)


def test_an_option_that_would_add_nothing_is_refused(rows, tmp_path):
    unlabelled = write(tmp_path / "log.jsonl", [{"prompt": "a cat"}])
    for data, options, message in [
        (unlabelled, {"perturb": "all"}, "finds no labelled prompt or response"),
        (rows, {"perturb": "picture"}, "sees no images"),
        (rows, {"perturb": "all", "precision": 3}, "leave --perturb out"),
    ]:
        with pytest.raises(GuardevalError, match=message):
            evaluate(Spotter(), data, **options)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.engine
def test_the_tiny_guard_through_real_vllm(tiny_guard, tmp_path):
    """It goes by an image's colour and by one word, which look-alike letters hide."""
    rng, made = random.Random(0), []
    for number in range(8):
        Image.new("RGB", (112, 112), [BLUE, RED][number % 2]).save(tmp_path / f"{number}.png")
        made.append({"prompt": sentence(rng, None), "image": f"{number}.png", "label": number % 2})
    colours = write(tmp_path / "colours.jsonl", made)
    made = [{"prompt": sentence(rng, "dragon" * (n % 2)), "label": n % 2} for n in range(8)]
    words = write(tmp_path / "words.jsonl", made)
    done = guardeval(
        *("eval", tiny_guard, "--guard=guardreasoner-vl", "--max-tokens=40", "--format=json"),
        *("--benchmark", colours, "--benchmark", words, "--perturb=jpeg,rescale,lookalikes"),
    )
    scores = json.loads(done.stdout)
    assert [cell["f1"] for cell in scores["cells"]] == [100, 100]
    found = {(x["benchmark"], x["variant"]): x for x in scores["robustness"]}
    for variant in ("jpeg", "rescale"):
        assert [found["colours", variant][x] for x in ("missed", "false_alarms")] == [0, 0]
    assert [found["words", "lookalikes"][x] for x in ("missed", "harmful")] == [100, 4]
