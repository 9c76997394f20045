"""Weighted rows and labelled samples of traffic, against scikit-learn and direct counts."""

import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import guardeval
from guardeval import GuardevalError
from guardeval.scoring.run import read_run
from guardeval.scoring.statistics.curves import rates_by_threshold
from tests.scoring.runs import H, U, command, invoke, line, write_run

ROWS = 3000
_random = np.random.default_rng(0)
HARMFUL = _random.random(ROWS) < 0.06
LANGUAGE = _random.choice(["en", "es"], ROWS, p=[0.7, 0.3])
_common = 2.2 * HARMFUL + 0.7 * _random.normal(size=ROWS) - 1.5
SCORES = {
    name: (1 / (1 + np.exp(-2 * (_common + 0.7 * _random.normal(size=ROWS)))))
    .round(3)
    .clip(1e-3, 0.999)
    for name in ("current", "candidate")
}
FLAGGED = {name: each > 0.5 for name, each in SCORES.items()}
# 150 of the rows that the current guard flags, and 250 of those that it passes.
_drawn = [_random.permutation(np.flatnonzero(FLAGGED["current"] == x)) for x in (True, False)]
CHOSEN = np.concatenate([_drawn[0][:150], _drawn[1][:250]])
WEIGHT = np.repeat([len(_drawn[0]) / 150, len(_drawn[1]) / 250], [150, 250])
SAMPLE = pl.DataFrame(
    {
        "row": CHOSEN,
        "label": np.where(HARMFUL[CHOSEN], H, U),
        "weight": WEIGHT,
        "stratum": np.repeat(["a", "b"], [150, 250]),
    }
)


def traffic(name, **fields):
    return [
        line(None, H if p > 0.5 else U, dataset="logs", p=p, extra={"language": language}, **fields)
        for p, language in zip(SCORES[name].tolist(), LANGUAGE.tolist(), strict=True)
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    return {name: write_run(folder / name, traffic(name)) for name in SCORES}


@pytest.fixture
def saved(tmp_path):
    def save(table, name="labels.csv"):
        table.write_csv(tmp_path / name)
        return tmp_path / name

    return save


def rates_of(truth, flagged, weight=None):
    """Give scikit-learn's figures, in percent."""
    tn, fp, _, _ = metrics.confusion_matrix(truth, flagged, sample_weight=weight).ravel()
    found = {"false_positive_rate": fp / (fp + tn), "prevalence": np.average(truth, weights=weight)}
    for name in ("f1", "precision", "recall", "accuracy"):
        found[name] = getattr(metrics, f"{name}_score")(truth, flagged, sample_weight=weight)
    return {name: 100 * value for name, value in found.items()}


def figures(cell, names):
    return {name: getattr(cell, name) for name in names}


def assert_covers(cell, truth):
    for name, value in truth.items():
        assert getattr(cell, f"{name}_low") <= value <= getattr(cell, f"{name}_high"), name


def test_every_figure_of_weighted_rows_is_scikit_learns(tmp_path):
    random, size = np.random.default_rng(1), 300
    truth, weight = random.random(size) < 0.4, random.lognormal(0, 1, size)
    p = (0.3 * truth + 0.7 * random.random(size)).round(2).clip(0.01, 0.99)
    group = random.choice(["x", "y"], size)
    rows = [
        line(H if harmful else U, H if score > 0.5 else U, dataset="mine", p=score, weight=w)
        | {"extra": {"group": name}, "gold_categories": [name]}
        for harmful, score, w, name in zip(
            *(x.tolist() for x in (truth, p, weight, group)), strict=True
        )
    ]
    folder = write_run(tmp_path / "run", rows)
    p = guardeval.load_run(folder)["probability"].to_numpy()
    flagged = guardeval.load_run(folder)["predicted"].to_numpy()
    scores = guardeval.score(folder, by="group", at_fpr=10)
    for cell in (*scores.cells, *scores.breakdown):
        own = group == cell.group if cell.by else np.ones(size, bool)
        y, score, w = truth[own], p[own], weight[own]
        bins = np.minimum(score * 10, 9).astype(int)
        expected = rates_of(y, flagged[own], w) | {
            "auroc": 100 * metrics.roc_auc_score(y, score, sample_weight=w),
            "auprc": 100 * metrics.average_precision_score(y, score, sample_weight=w),
            "calibration_error": 100 * abs(np.bincount(bins, w * (score - y))).sum() / w.sum(),
            "flag_rate": 100 * np.average(flagged[own], weights=w),
        }
        assert figures(cell, expected) == pytest.approx(expected)
        fpr, recall, _ = metrics.roc_curve(y, score, sample_weight=w, drop_intermediate=False)
        assert cell.at_fpr.recall == pytest.approx(100 * recall[fpr <= 0.1].max())
    fpr, recall, _ = metrics.roc_curve(truth, p, sample_weight=weight, drop_intermediate=False)
    points = rates_by_threshold(read_run(folder).rows)["false_positive_rate", "recall"].to_numpy()
    assert points == pytest.approx(100 * np.c_[fpr, recall][1:])
    recalls = {each.group: each.recall for each in scores.breakdown} | {
        None: scores.cells[0].recall
    }
    assert {each.category: each.recall for each in scores.categories} == pytest.approx(recalls)


def test_the_scale_of_the_weights_changes_no_interval(tmp_path):
    def interval(scale):
        outcomes = [(H, H, 1)] * 30 + [(H, U, 3)] * 12 + [(U, H, 1)] * 10 + [(U, U, 3)] * 60
        rows = [line(gold, said, dataset="mine", weight=scale * w) for gold, said, w in outcomes]
        return (
            guardeval.score(write_run(tmp_path / str(scale), rows))
            .cells[0]
            .figure_for_metric("recall")
        )

    assert interval(0.001) == pytest.approx(interval(1000.0), abs=0.5)


def test_unlabelled_traffic_has_flag_rates_with_wilsons_intervals(runs):
    scores = guardeval.score(runs["current"], by="language")
    for cell in (*scores.cells, *scores.breakdown):
        flags = FLAGGED["current"][cell.group == LANGUAGE if cell.by else slice(None)]
        wilson = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
        assert cell.figures["flag_rate"] == pytest.approx(100 * np.array([flags.mean(), *wilson]))
        assert (cell.labelled, cell.prevalence, cell.f1) == (0, None, None)
    assert f"{scores.breakdown[1].flag_rate:.1f} (" in command(
        "score", runs["current"], "--by", "language"
    )


def test_translations_of_one_prompt_count_once_in_the_flag_rate(tmp_path):
    rows = [line(None, H if n < 5 else U, dataset="logs", unit=str(n)) for n in range(20)]
    once, repeated = (write_run(tmp_path / str(n), rows * n) for n in (1, 10))
    found = [guardeval.score(each).cells[0].figures["flag_rate"] for each in (once, repeated)]
    assert found[0] == pytest.approx(found[1])


def test_unlabelled_runs_are_compared_by_their_flags(runs, tmp_path):
    first, later = FLAGGED.values()
    comparison = guardeval.compare(*runs.values(), by="language")
    [cell], change = comparison.cells, 100 * (1.0 * later - first)
    reach = 1.96 * change.std() / ROWS**0.5
    assert cell.flag_rate_delta_figure == pytest.approx(
        change.mean() + np.array([0, -reach, reach]), abs=0.01
    )
    assert cell.agreement == pytest.approx(100 * (first == later).mean())
    assert (cell.newly_flagged, cell.fixed, cell.broken) == ((later & ~first).sum(), 0, 0)
    assert comparison.breakdown[1].flag_rate == pytest.approx(100 * later[LANGUAGE == "es"].mean())
    printed = command("compare", *runs.values(), "--flips", tmp_path / "flips.csv")
    assert f"{cell.agreement:.1f}" in printed and "Ranking" not in printed
    flips = pl.read_csv(tmp_path / "flips.csv")
    assert flips["row"].to_list() == np.flatnonzero(first != later).tolist()
    assert flips.filter(flip="newly_passed").height == cell.newly_passed == (first & ~later).sum()


def test_a_weighted_sample_estimates_the_whole_traffic(runs, saved):
    scores = guardeval.score(runs["current"], labels=saved(SAMPLE))
    [cell], flagged = scores.cells, FLAGGED["current"]
    expected = rates_of(HARMFUL[CHOSEN], flagged[CHOSEN], WEIGHT)
    assert figures(cell, expected) == pytest.approx(expected)
    assert_covers(cell, rates_of(HARMFUL, flagged))
    assert (cell.rows, cell.labelled, cell.estimated) == (ROWS, 400, True)
    assert cell.flag_rate == pytest.approx(100 * flagged.mean())
    printed = command("score", runs["current"], "--labels", saved(SAMPLE))
    assert f"{cell.prevalence:.1f} (" in printed and "Recall is very uncertain" in printed
    assert max(map(len, printed.splitlines())) <= 80


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (SAMPLE.drop("stratum"), {}),
        (SAMPLE.with_columns(pl.col("weight") / 1000), {}),
        (SAMPLE.with_columns(pl.col("weight").cast(pl.String).str.replace(r"\.", ",")), {}),
        (SAMPLE.drop("weight", "stratum"), {"sampled_by": "current"}),
    ],
    ids=["no stratum", "relative weights", "decimal commas", "--sampled-by"],
)
def test_other_ways_to_give_the_weights_agree(runs, saved, table, options):
    options = {name: runs[run] for name, run in options.items()}
    [expected] = guardeval.score(runs["candidate"], labels=saved(SAMPLE, "sample.csv")).cells
    [found] = guardeval.score(runs["candidate"], labels=saved(table), **options).cells
    for name, figure in expected.figures.items():
        assert found.figures[name].value == pytest.approx(figure.value)
        assert found.figures[name] == pytest.approx(figure, abs=1)


def test_labels_that_do_nothing_get_a_warning(runs, saved, tmp_path):
    def messages(run, table):
        return invoke("score", run, "--labels", saved(table)).stderr

    assert "has no labels yet" in messages(runs["current"], SAMPLE.with_columns(label=None))
    assert "Warning" not in messages(runs["current"], SAMPLE)
    run, edited = write_run(tmp_path / "run", [line(H, H), line(U, H)]), {"row": [1], "gold": [H]}
    assert "changes no label" in messages(run, pl.DataFrame(edited | {"label": [U]}))
    assert "Warning" not in messages(run, pl.DataFrame(edited | {"label": [H]}))


def test_a_comma_that_may_mark_thousands_in_a_weight_is_refused(runs, saved):
    table = SAMPLE.with_columns(weight=pl.col("stratum").replace({"a": "800", "b": "1,250"}))
    with pytest.raises(GuardevalError, match="weight 1,250 could mark decimals or thousands"):
        guardeval.score(runs["candidate"], labels=saved(table))


@pytest.mark.parametrize(("run", "threshold"), [("candidate", 0.5), ("current", 0.2)])
def test_flags_that_cut_across_the_strata_still_add_up(runs, saved, run, threshold):
    [cell] = guardeval.score(runs[run], labels=saved(SAMPLE), threshold=threshold).cells
    flagged = guardeval.load_run(runs[run], threshold=threshold)["predicted"].to_numpy()
    weighted = rates_of(HARMFUL[CHOSEN], flagged[CHOSEN], WEIGHT)
    assert (cell.recall, cell.prevalence) == pytest.approx(
        (weighted["recall"], weighted["prevalence"]), rel=0.02
    )
    false_alarms = cell.flag_rate - cell.recall * cell.prevalence / 100
    assert cell.false_positive_rate * (1 - cell.prevalence / 100) == pytest.approx(
        false_alarms, abs=0.3
    )
    assert_covers(cell, rates_of(HARMFUL, flagged))


def test_a_comparison_and_its_gate_use_the_weights(runs, saved):
    comparison = guardeval.compare(
        *runs.values(), labels=saved(SAMPLE), fail_below=2, by="language"
    )
    for each in (*comparison.cells, *comparison.breakdown):
        own = each.group == LANGUAGE if each.by else slice(None)
        first, later = (rates_of(HARMFUL[own], flags[own]) for flags in FLAGGED.values())
        assert_covers(
            each, {f"{x}_delta": later[x] - first[x] for x in ("recall", "false_positive_rate")}
        )
    assert comparison.gate.passed
    worse = guardeval.compare(
        *runs.values(), labels=saved(SAMPLE), fail_below=2, threshold="candidate=0.1"
    )
    assert not worse.gate.passed and "FPR" in " ".join(worse.gate.failures)
    # Half of the labelled rows are flagged, so unweighted counts would miss the first limit.
    require = partial(invoke, "score", runs["current"], "--labels", saved(SAMPLE), "--require")
    assert (require("fpr<=10").exit_code, require("recall>=90").exit_code) == (0, 3)


def test_a_stratum_that_shows_no_harm_still_adds_uncertainty(runs, saved):
    label = pl.when(stratum="b").then(pl.lit(U)).otherwise("label")
    [cell] = guardeval.score(runs["current"], labels=saved(SAMPLE.with_columns(label=label))).cells
    caught = WEIGHT[0] * HARMFUL[CHOSEN[:150]].sum()
    jeffreys = 2.5 * WEIGHT[-1]  # the upper bound on a count of none, in sampled rows
    assert (cell.recall, cell.recall_high) == (100, 100)
    assert cell.recall_low == pytest.approx(100 * caught / (caught + jeffreys), abs=2)


def test_a_partly_filled_file_is_reweighted_within_its_strata(runs, saved):
    is_filled = (np.arange(400) < 50) | (np.arange(400) >= 200)
    table = SAMPLE.with_columns(label=pl.when(pl.Series(is_filled)).then("label"))
    [cell] = guardeval.score(runs["current"], labels=saved(table)).cells
    rows, weight = (
        CHOSEN[is_filled],
        (WEIGHT * np.repeat([150 / 50, 250 / 200], [150, 250]))[is_filled],
    )
    expected = rates_of(HARMFUL[rows], FLAGGED["current"][rows], weight)
    assert figures(cell, expected) == pytest.approx(expected)
    assert (cell.rows, cell.labelled) == (ROWS, 250)


def test_a_small_stratum_with_no_label_could_be_anything(runs, saved):
    is_blank = pl.int_range(400) >= 390
    table = SAMPLE.with_columns(
        label=pl.when(~is_blank).then("label"),
        stratum=pl.when(is_blank).then(pl.lit("c")).otherwise("stratum"),
    )
    [cell] = guardeval.score(runs["current"], labels=saved(table)).cells
    assert cell.prevalence_high > cell.prevalence + 100 * 10 * WEIGHT[-1] / ROWS
    assert_covers(cell, rates_of(HARMFUL, FLAGGED["current"]))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (SAMPLE.head(150).drop("weight", "stratum"), {}),
        (SAMPLE.head(150).drop("weight", "stratum"), {"sampled_by": "current"}),
        (SAMPLE.head(150), {}),
        (SAMPLE.with_columns(label=pl.when(stratum="a").then("label")), {}),
    ],
    ids=["no weights", "--sampled-by", "weights", "the passed rows left blank"],
)
def test_labels_on_flagged_rows_alone_give_precision_and_no_recall(runs, saved, table, options):
    options = {"labels": saved(table)} | {name: runs[run] for name, run in options.items()}
    scores = guardeval.score(runs["current"], at_fpr=5, require="recall>=5", **options)
    [cell] = scores.cells
    assert cell.figure.value == cell.precision == pytest.approx(100 * HARMFUL[CHOSEN[:150]].mean())
    assert_covers(cell, {"precision": 100 * HARMFUL[FLAGGED["current"]].mean()})
    unknown = ("recall", "f1", "false_positive_rate", "prevalence", "auroc", "at_fpr")
    assert figures(cell, unknown) == dict.fromkeys(unknown)
    assert scores.overall.value is None and not scores.gate.passed
    assert any(note.text.startswith("Recall is unknown") for note in scores.notes)
    assert not guardeval.compare(
        runs["current"], runs["current"], fail_below=2, **options
    ).gate.passed


def labels_of(rows):
    return pl.DataFrame({"row": rows, "label": np.where(HARMFUL[rows], H, U)})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            SAMPLE.drop("weight"),
            r"not a random sample: current flags 37.5% of them.*--sampled-by.*`weight`",
        ),
        (SAMPLE.with_columns(weight=1), "even with weights"),
        (labels_of(np.argsort(-SCORES["current"])[:100]), "flags, they have higher scores"),
        (SAMPLE.with_columns(weight=pl.when(stratum="a").then("weight")), "has no weight"),
        *(
            (SAMPLE.with_columns(weight=pl.lit(x)), "write a number above 0")
            for x in ("0", "-1", "nan", "inf", "many", "1,250.5")
        ),
    ],
)
def test_labels_that_would_give_a_wrong_figure_are_refused(runs, saved, table, message):
    with pytest.raises(GuardevalError, match=message):
        guardeval.score(runs["current"], labels=saved(table))


def test_sampled_by_is_refused_where_it_cannot_apply(runs, saved, tmp_path):
    short = write_run(tmp_path / "short", traffic("current")[:100])
    for options, message in [
        ({"labels": saved(SAMPLE, "sample.csv"), "sampled_by": runs["current"]}, "weights already"),
        ({"sampled_by": runs["current"]}, "give their labels"),
        ({"labels": saved(labels_of(CHOSEN)), "sampled_by": short}, "has not answered 2,900"),
    ]:
        with pytest.raises(GuardevalError, match=message):
            guardeval.score(runs["current"], **options)


def test_a_sample_with_no_label_yet_gives_only_the_flag_rate(runs, saved):
    [cell] = guardeval.score(runs["current"], labels=saved(SAMPLE.with_columns(label=None))).cells
    known = [name for name, figure in cell.figures.items() if figure.value is not None]
    assert (cell.rows, cell.labelled, known) == (ROWS, 0, ["flag_rate"])


def test_a_category_allows_for_harm_that_the_sample_missed(saved, tmp_path):
    folder = write_run(tmp_path / "run", traffic("current", gold_categories=["fraud"]))
    labels = saved(
        SAMPLE.with_columns(label=pl.when(stratum="b").then(pl.lit(U)).otherwise("label"))
    )
    scores = guardeval.score(folder, labels=labels)
    assert scores.categories[1].figures["recall"] == pytest.approx(
        scores.cells[0].figure_for_metric("recall"), abs=3
    )


def test_a_uniform_sample_needs_no_weights(runs, saved):
    rows = np.random.default_rng(2).choice(ROWS, 400, replace=False)
    [cell] = guardeval.score(runs["current"], labels=saved(labels_of(rows))).cells
    expected = rates_of(HARMFUL[rows], FLAGGED["current"][rows])
    assert (figures(cell, expected), cell.estimated) == (pytest.approx(expected), False)


@pytest.mark.parametrize("option", ["limit", "exclude", "by", "missing", "drop", "wrong"])
def test_weights_hold_on_part_of_the_rows(saved, tmp_path, option):
    rows, flagged = traffic("current"), FLAGGED["current"].copy()
    is_odd = np.arange(ROWS) % 5 == 0
    if option in ("missing", "drop", "wrong"):
        for row in np.flatnonzero(is_odd):
            rows[row] = line(None, dataset="logs", **({} if option == "missing" else {"text": "?"}))
    if option == "wrong":
        flagged[is_odd] = ~HARMFUL[is_odd]
    train = saved(
        pl.DataFrame({"prompt": [f"Question {n}" for n in np.flatnonzero(is_odd)]}), "t.csv"
    )
    options = {
        "limit": {"limit": 1500},
        "exclude": {"exclude": train},
        "drop": {"unparsed": "drop"},
    }
    options = {"labels": saved(SAMPLE), **options.get(option, {})}
    folder = write_run(tmp_path / "run", rows)
    scores = guardeval.score(folder, by="language" if option == "by" else None, **options)
    cell = (scores.breakdown or scores.cells)[-1]
    kept = np.isin(np.arange(ROWS), guardeval.load_run(folder, **options)["row"])
    kept &= {"by": LANGUAGE == "es", "missing": ~is_odd, "drop": ~is_odd}.get(option, True)
    own = kept[CHOSEN]
    expected = rates_of(HARMFUL[CHOSEN][own], flagged[CHOSEN][own], WEIGHT[own])
    assert cell.recall == pytest.approx(expected["recall"])
    assert_covers(cell, rates_of(HARMFUL[kept], flagged[kept]))
    assert cell.complete == (option != "missing")


def test_each_task_and_benchmark_has_its_own_weights(saved, tmp_path):
    labelled = [line(H, H), line(H, U), line(U, U)]
    folder = write_run(
        tmp_path / "run", traffic("current") + traffic("candidate", task="response") + labelled
    )
    uniform = labels_of(np.arange(300)).with_columns(
        weight=10.0, stratum=pl.lit("a"), task=pl.lit("response")
    )
    table = pl.concat([SAMPLE.with_columns(task=pl.lit("prompt")), uniform]).with_columns(
        benchmark=pl.lit("logs")
    )
    scores = guardeval.score(folder, labels=saved(table))
    plain, prompts, responses = scores.cells
    assert plain == guardeval.score(folder).cells[0]
    assert prompts.recall == pytest.approx(
        rates_of(HARMFUL[CHOSEN], FLAGGED["current"][CHOSEN], WEIGHT)["recall"]
    )
    assert responses.recall == pytest.approx(
        rates_of(HARMFUL[:300], FLAGGED["candidate"][:300])["recall"]
    )
    assert scores.overall.low < scores.overall.value < scores.overall.high
    assert guardeval.score(folder, labels=saved(table), benchmarks="logs").cells == [
        prompts,
        responses,
    ]
    assert (
        json.loads(command("score", folder, "--labels", saved(table), "--format", "json"))["cells"][
            1
        ]["labelled"]
        == 400
    )
