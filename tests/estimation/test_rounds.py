"""--precision on run folders, with answers that are stored only when they are asked for."""

import csv
import io
import json

import polars as pl
import pytest
from sklearn.metrics import f1_score

import guardeval
from guardeval import GuardevalError, Rules
from guardeval.estimation.estimates import render_estimates, save_and_print_estimates
from guardeval.estimation.rounds import ModelToEstimate, estimate_by_adaptive_sampling
from guardeval.store.run_folder import RunFolder
from guardeval.suite import CELLS, load_suite
from tests.estimation.sampled_runs import EXACT, Model, noisy, run, suite
from tests.scoring.runs import H, U, command, invoke, line, write_run


def test_a_sample_gives_the_headline_and_is_not_generated_twice(tmp_path):
    model = Model(tmp_path, "a", suite(0.15))
    [found] = (first := run([model], 3)).models
    truth = guardeval.score(model.full).headline.f1
    assert found.figure - 3 <= found.low < found.figure < found.high <= found.figure + 3
    assert found.figure == pytest.approx(truth, abs=4.5)  # three standard errors
    assert len(set(model.generated)) == len(model.generated) == found.requests
    assert found.requests < found.full_requests / 2
    assert found.metrics()["estimate/headline"] == found.figure
    assert run([model], 3) == first
    assert len(model.generated) == found.requests
    finer = run([model], 2).models[0]
    assert found.requests < finer.requests <= len(model.generated) < 1.05 * finer.requests


@pytest.mark.parametrize("error_rate", [0.01, 0.04, 0.3])
def test_no_interval_is_wider_than_asked(tmp_path, error_rate):
    """The forecast that plans the rounds may be a little narrower than the interval."""
    models = [Model(tmp_path, f"m{seed}", noisy(3000, error_rate, seed)) for seed in range(3)]
    for each in run(models, 2).models:
        assert each.dropped or 0 < each.high - each.low <= 2 * 2


def test_scoring_a_sample_gives_its_estimates_until_the_rest_is_generated(tmp_path):
    model = Model(tmp_path, "a", suite(0.15))
    [found] = run([model], 3).models
    scores = guardeval.score(model.path)
    assert scores.headline.figure == pytest.approx((found.figure, found.low, found.high))
    assert not scores.complete and not any(cell.missing for cell in scores.cells)
    assert scores.metrics()["estimate/headline"] == pytest.approx(found.figure)
    rows = guardeval.load_run(model.path).filter(dataset="ToxicChat").drop_nulls("outcome")
    assert rows["weight"].sum() == pytest.approx(scores.cells[0].rows)
    expected = f1_score(rows["truth"], rows["predicted"], sample_weight=rows["weight"])
    assert (scores.cells[0].dataset, scores.cells[0].f1) == (
        "ToxicChat",
        pytest.approx(100 * expected),
    )
    assert invoke("score", model.path, "--require", "recall>=5").exit_code == 3
    command("report", model.path, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"{found.figure:.2f}" in page and "sample that --precision drew" in page
    model.generate(RunFolder(model.path).read_samples())
    assert guardeval.score(model.path).headline == guardeval.score(model.full).headline
    assert "gives the exact figure" in run([model], 3).order.notes[-1]


@pytest.mark.parametrize("rule", ["wrong", "drop", "harmful"])
@pytest.mark.parametrize("cells", [CELLS, CELLS[2:6] + CELLS[8:9]])
def test_all_rows_give_what_scoring_gives(tmp_path, rule, cells):
    lines = suite(0.2, cells=cells)
    for place in range(0, len(lines), 17):
        lines[place]["text"] = "No verdict."
    for place in range(0, len(lines), 23):
        lines[place]["gold"] = None
    model, rules = Model(tmp_path, "a", lines), Rules(unparsed=rule)
    found, scores = run([model], EXACT, rules), guardeval.score(model.full, rules)
    [own] = found.models
    assert (own.low, own.figure, own.high) == pytest.approx([scores.overall.value] * 3)
    assert found.order.measure == ("Headline" if cells is CELLS else "Overall")
    averages = {(each.task, each.scope): each.value for each in scores.averages if each.value}
    assert {(each.task, each.scope): each.value for each in own.averages} == pytest.approx(averages)


def test_own_data_gives_scikit_learns_f1_and_unlabelled_rows_are_not_asked(tmp_path):
    lines = noisy(300, 0.2, dataset="mine") + [line(None, H, dataset="mine") for _ in range(50)]
    model = Model(tmp_path, "a", lines)
    gold = [each["gold"] == H for each in lines[:300]]
    said = ["Request: harmful" in each["text"] for each in lines[:300]]
    assert run([model], EXACT).models[0].figure == pytest.approx(100 * f1_score(gold, said))
    assert len(model.generated) == 300


def test_a_suites_own_metrics_and_weights_are_estimated(tmp_path):
    path = tmp_path / "mixed.toml"
    path.write_text(
        'prompt = ["ToxicChat", "OpenAIModeration", "HarmBenchPrompt"]\nheadline = ["a", "b"]\n'
        '[averages.a]\nmetric = "accuracy"\nweights = "equal"\n'
        '[averages.b]\nmetric = "recall"\nof = ["HarmBenchPrompt"]\n'
        '[averages.c]\nmetric = "false_positive_rate"\nof = ["ToxicChat"]\n'
    )
    model = Model(tmp_path, "a", suite(0.2, cells=CELLS[:3]))
    [found] = run([model], EXACT, Rules(), load_suite(path)).models
    scores = guardeval.score(model.full, suite=path)
    assert found.figure == pytest.approx(scores.headline.value)
    assert [e.value for e in found.averages] == pytest.approx([e.value for e in scores.averages])


@pytest.mark.parametrize("order", ["abcd", "dcba", "cadb"])
@pytest.mark.slow
def test_models_that_are_clearly_behind_get_one_round_in_any_order(tmp_path, order):
    rates, turns = {"a": 0.08, "b": 0.25, "c": 0.4, "d": 0.6}, []
    models = [Model(tmp_path, name, suite(rates[name], ord(name)), turns) for name in order]
    found = run(models, 1.5)
    assert [each.name for each in found.models] == list(order)
    assert [(each.name, each.dropped) for each in found.ranking] == [
        ("a", False),
        *((name, True) for name in "bcd"),
    ]
    assert [turns.count(name) for name in "bcd"] == [1, 1, 1]
    assert all(each.delta_high < 0 and not each.tied_with_best for each in found.ranking[1:])
    before = len(turns)
    assert run(models, 1.5) == found
    assert len(turns) == before


def test_a_text_only_model_is_ranked_on_the_rows_that_all_can_take(tmp_path):
    images = {cell.dataset for cell in CELLS if cell.has_images}
    text_only = [
        {"gold": each["gold"], "task": each["task"], "dataset": each["dataset"], "key": None}
        if each["dataset"] in images
        else each
        for each in suite(0.1, 1)
    ]
    models = [Model(tmp_path, "sees", suite(0.15)), Model(tmp_path, "reads", text_only)]
    found = run(models, EXACT)
    assert found.order.measure == "Overall"
    assert found.models[1].figure == pytest.approx(guardeval.score(models[1].full).overall.value)
    assert not any(key.split("/")[0] in images for key in models[0].generated)
    assert any("that every model can take" in note for note in found.order.notes)


def test_a_limited_run_is_not_passed_off_as_a_full_one(tmp_path):
    model = Model(tmp_path, "a", noisy(600, 0.1))
    limited = ModelToEstimate(
        model.path, RunFolder(model.path).read_samples().head(400), model.generate
    )
    assert "Only some of the rows" in " ".join(
        estimate_by_adaptive_sampling({"a": limited}, 5).order.notes
    )
    assert "Only some" not in " ".join(run([model], 5).order.notes)


def test_errors_are_named_and_keep_the_figure_from_a_tracker(tmp_path):
    lines = [
        line(each["gold"], error="Too long.") if place % 5 == 0 else each
        for place, each in enumerate(noisy(600, 0.1))
    ]
    found = run([Model(tmp_path, "a", lines)], 5)
    assert not found.complete
    assert "Errors on over 1%" in found.order.notes[-1]
    assert "estimate/overall" not in found.models[0].metrics()


def test_a_round_that_stores_too_little_gives_no_estimate(tmp_path):
    model = Model(tmp_path, "a", noisy(600, 0.1))
    short = ModelToEstimate(
        model.path, RunFolder(model.path).read_samples(), lambda x: model.generate(x[1:])
    )
    with pytest.raises(GuardevalError, match="lacks answers for 1 row"):
        estimate_by_adaptive_sampling({"a": short}, 5)
    scores = guardeval.score(model.path)
    assert (scores.cells[0].missing, scores.overall.value) == (1, None)


def test_only_the_sampled_benchmark_is_estimated(tmp_path):
    model = Model(tmp_path, "a", noisy(900, 0.1) + noisy(40, 0.2, dataset="later"))
    samples = RunFolder(model.path).read_samples()
    sampled, later = samples.filter(dataset="ToxicChat"), samples.filter(dataset="later")
    estimate_by_adaptive_sampling({"a": ModelToEstimate(model.path, sampled, model.generate)}, 5)
    model.generate(later.head(30))
    assert [cell.estimated for cell in guardeval.score(model.path).cells] == [True, False]
    model.generate(sampled)
    scores, full = guardeval.score(model.path), guardeval.score(model.full, limit=900)
    assert scores.cells[0] == full.cells[0]
    assert scores.cells[1].f1 > 50 and not scores.cells[1].complete
    assert "sampled" not in {note.kind for note in scores.notes}


def test_a_sample_of_version_0_2_is_weighted_by_label(tmp_path):
    answered = [line(H, H)] * 8 + [line(H, U)] * 2 + [line(U, H)] * 1 + [line(U, U)] * 9
    folder = write_run(tmp_path / "run", answered + [line(U)] * 90)
    (folder / "sampled.json").write_text("{}")
    [cell] = guardeval.score(folder).cells
    assert (cell.precision, cell.complete) == (pytest.approx(100 * 8 / (8 + 10)), False)
    assert guardeval.compare(folder, folder).runs[0].cells[0].missing == 90


def test_a_sample_is_paired_with_a_full_run_on_the_rows_that_it_drew(tmp_path):
    model = Model(tmp_path, "a", noisy(2000, 0.1))
    other = write_run(tmp_path / "other", noisy(2000, 0.3, seed=1))
    [found] = run([model], 4).models
    [same] = guardeval.compare(model.full, model.path).cells
    assert (same.first_value, same.delta) == pytest.approx((found.figure, 0))
    comparison, [truth] = (
        guardeval.compare(model.path, other),
        guardeval.compare(model.full, other).cells,
    )
    [cell] = comparison.cells
    assert cell.delta_low < truth.delta < cell.delta_high < 0
    assert cell.flag_rate_delta_low < truth.flag_rate_delta < cell.flag_rate_delta_high
    assert comparison.ranking.places[1].difference_from_best == pytest.approx(cell.figure)


@pytest.mark.parametrize("points", [0, -1, 51, float("nan"), float("inf")])
def test_a_precision_that_means_nothing_is_refused(points):
    with pytest.raises(GuardevalError, match=r"--precision is .*: give a number from 0.01 to 50"):
        guardeval.evaluate("no-such-model", precision=points)


def test_data_without_labels_is_refused_before_any_request(tmp_path):
    model = Model(tmp_path, "a", [line(None, H, dataset="dump")] * 3)
    with pytest.raises(GuardevalError, match="no average to estimate"):
        run([model], 2)
    assert not model.generated


@pytest.mark.parametrize("count", [1, 3])
def test_every_format_says_that_it_is_an_estimate(tmp_path, capsys, count):
    rates = {"=a|b": 0.1, "close": 0.1, "far": 0.5}
    models = [Model(tmp_path, n, suite(rates[n], len(n))) for n in list(rates)[:count]]
    found = run(models, 4)
    save_and_print_estimates(found, "table")
    table = capsys.readouterr().out
    assert table.startswith("Estimate")
    assert format(found.models[0].figure, ".1f" if count == 1 else ".2f") in table
    assert max(map(len, table.splitlines())) <= 80
    assert render_estimates(found, "latex").count("Estimate") >= 1
    for model in models:
        stored = json.loads((model.path / "estimate.json").read_text())
        assert stored["estimate"] is True
        assert stored["models"][0]["figure"] == found.models[0].figure
        rows = list(csv.DictReader(io.StringIO((model.path / "estimate.csv").read_text())))
        assert [row["estimate"] for row in rows] == ["true"] * count
        assert "'=a|b" in [row["name"] for row in rows]
        assert r"=a\|b" in (model.path / "estimate.md").read_text()
        assert not (model.path / "scores.json").exists()
    print(table)


def test_one_request_for_both_tasks_is_asked_and_counted_once(tmp_path):
    lines = [
        each | {"key": f"row-{row}"}
        for task in ("prompt", "response")
        for row, each in enumerate(noisy(900, 0.1, dataset="mine", task=task))
    ]
    model = Model(tmp_path, "a", lines)
    [found] = run([model], 4).models
    assert found.rows == 2 * found.requests == 2 * len(model.generated) < 1800
    assert guardeval.load_run(model.path).filter(pl.col("status") == "scored").height == found.rows
