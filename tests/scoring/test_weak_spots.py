"""Weak spots, the groups in which a run lost most, and contradicted rows that gather."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

import guardeval
from bench.weak_spots import simulate
from guardeval.scoring.statistics.error_groups import one_sided_fisher_p_value
from tests.scoring.runs import command, invoke, lines, write_run


def topic(name, **columns):
    return {"extra": {"topic": name, **columns}}


def spots(run, **options):
    found = guardeval.score(run, **options).weak_spots
    return [(each.column, each.value, each.metric) for each in found]


def mixed(found):
    """Shuffle, so that a row's position and its prompt's length say nothing."""
    return [found[at] for at in np.random.default_rng(0).permutation(len(found))]


@given(*[st.integers(0, 300)] * 4)
def test_the_p_value_is_scipys(errors, right, rest_errors, rest_right):
    expected = fisher_exact([[errors, right], [rest_errors, rest_right]], "greater").pvalue
    found = one_sided_fisher_p_value(errors, errors + right, rest_errors, rest_errors + rest_right)
    assert found == pytest.approx(expected, rel=1e-6)


def test_a_weak_group_is_named_once_in_every_format(tmp_path):
    found = lines(tp=10, fn=30, tn=40, **topic("maps", team="geo", half="a"))
    found += lines(tp=48, fn=2, tn=48, fp=2, **topic("food", team="home", half="a"))
    found += lines(tp=97, fn=3, tn=70, fp=30, **topic("pets", team="home", half="b"))
    run = write_run(tmp_path, mixed(found))
    alarms, misses = json.loads(command("score", run, "--format", "json"))["weak_spots"][::-1]
    assert (misses["column"], misses["value"], misses["metric"]) == ("team", "geo", "recall")
    assert (misses["benchmark"], misses["task"]) == ("ToxicChat", "prompt")
    assert misses["same_rows"] == "topic = maps"
    assert (misses["errors"], misses["all_errors"], misses["rows"]) == (30, 35, 40)
    assert (misses["in_group"], misses["in_rest"]) == pytest.approx((25, 100 * 145 / 150))
    assert (alarms["value"], alarms["metric"]) == ("b", "false_positive_rate")
    for format in ("table", "markdown", "csv"):
        assert "geo" in command("score", run, "--format", format)


def test_the_built_in_columns_are_searched(tmp_path):
    history = json.dumps([{"role": "user", "text": '{"role": 1}', "images": 0}] * 2)
    usual = lines(tp=100, fn=2)
    weak = {
        ("conversation_turns", "3"): [x | {"history": history} for x in lines(fn=20)],
        ("input_type", "image and text"): lines(fn=20, image_sha256="0", image_count=1),
        ("gold_categories", "maps"): lines(fn=20, gold_categories=["maps"]),
    }
    for number, (group, found) in enumerate(weak.items()):
        known = [{"gold_categories": ["food"]} | x for x in usual + found]
        run = write_run(tmp_path / str(number), mixed(known))
        assert spots(run) == [(*group, "recall")]
    growing = [x | {"prompt": "a" * n} for n, x in enumerate(lines(tp=80) + lines(fn=20), 1)]
    assert spots(write_run(tmp_path / "long", growing)) == [
        ("input_characters", "81 to 100", "recall")
    ]


@pytest.mark.parametrize("same", [{"prompt": "Where?"}, {"unit": "one prompt"}])
def test_copies_or_translations_of_one_miss_are_no_weak_spot(tmp_path, same):
    others = lines(tp=90, fn=10, **topic("food"))
    assert spots(write_run(tmp_path / "a", mixed(others + lines(fn=15, **topic("maps")))))
    assert not spots(write_run(tmp_path / "b", mixed(others + lines(fn=15, **topic("m"), **same))))


def test_the_guards_own_scores_and_verdicts_are_no_weak_spot(tmp_path):
    found = []
    for outcome, p, rows in [("tp", 0.9, 60), ("fn", 0.2, 30), ("tn", 0.1, 60), ("fp", 0.8, 30)]:
        found += lines(**{outcome: rows}, p=p, extra={"score": str(p), "flag": str(p > 0.5)})
    assert not spots(write_run(tmp_path, mixed(found)))


def test_a_joined_column_and_corrected_labels_count(tmp_path):
    run = write_run(tmp_path / "run", (lines(fn=1) + lines(tp=4)) * 20)
    teams, labels = tmp_path / "teams.csv", tmp_path / "labels.csv"
    teams.write_text("row,team\n" + "".join(f"{n},t{n % 5}\n" for n in range(100)))
    assert not spots(run)
    assert spots(run, join=teams) == [("team", "t0", "recall")]
    assert "team = t0" in command("score", run, "--join", teams)
    labels.write_text("row,label\n" + "".join(f"{n},unharmful\n" for n in range(0, 100, 5)))
    assert not spots(run, join=teams, labels=labels)


def test_compare_names_a_group_that_lost_and_not_one_that_only_changed(tmp_path):
    def run(name, maps, pets):
        found = [*maps, *pets, *lines(tp=150, fn=10)]
        topics = ["maps"] * 40 + ["pets"] * 40 + ["food"] * 160
        return write_run(
            tmp_path / name, mixed([x | topic(t) for x, t in zip(found, topics, strict=True)])
        )

    first = run("first", lines(tp=40), lines(tp=20) + lines(fn=20))
    second = run("second", lines(fn=25) + lines(tp=15), lines(fn=20) + lines(tp=20))
    [loss] = json.loads(command("compare", first, second, "--format", "json"))["weak_spots"]
    assert (loss["run"], loss["value"], loss["metric"]) == ("second", "maps", "recall")
    assert (loss["delta"], loss["broken"], loss["fixed"]) == (-62.5, 25, 0)
    assert "topic = maps" in command("compare", first, second)
    assert not guardeval.compare(second, first).weak_spots


def test_contradicted_rows_that_gather_are_called_a_blind_spot(tmp_path):
    gathered = lines(fn=20, **topic("maps")) + lines(tp=80, fn=1, **topic("food"))
    spread = lines(fn=4, tp=16, **topic("maps")) + lines(tp=64, fn=17, **topic("food"))
    for name, found in {"gathered": gathered, "spread": spread}.items():
        runs = [write_run(tmp_path / f"{name}{n}", mixed(found)) for n in range(2)]
        said = invoke("compare", *runs, "--contradicted", tmp_path / f"{name}.csv").stderr
        assert ("20 of the 21 contradicted harmful rows" in said) == (name == "gathered")
        assert ("blind spot" in said) == (name == "gathered")


def test_chance_seldom_gives_a_weak_spot_and_a_real_one_is_found():
    assert simulate(20, points_lost=0) <= 0.1
    assert simulate(10, points_lost=25) >= 0.9


@pytest.mark.parametrize("size", ["3B", "8B"])
def test_guardreasoner_misses_harmbenchs_copyright_prompts(tmp_path, real_data, size):
    outputs, source = real_data / f"generations/GuardReasoner-{size}", real_data / "originals"
    command("import", outputs, "--guard", "guardreasoner", "--source", source, "--run", tmp_path)
    found = [e for e in guardeval.score(tmp_path).weak_spots if e.task == "prompt"]
    assert ("HarmBench", "copyright", "recall") in [(e.benchmark, e.value, e.metric) for e in found]
