import numpy as np
import polars as pl
import pytest
from scipy.stats import binom
from scipy.stats import bootstrap as scipy_bootstrap

import guardeval
from guardeval.scoring.results.figures import RATES
from guardeval.scoring.statistics import bootstrap
from guardeval.scoring.statistics.stratified import figure_with_interval
from tests.scoring.runs import CELLS, H, U, line, lines, whole_suite, write_run

NAMES = np.array(["tp", "fp", "fn", "tn"])


def f1(tp, fp, fn, tn):
    return 200 * tp / (2 * tp + fp + fn)


def cells(outcomes):
    """Each row of the array as a dataset of its own."""
    count, rows = outcomes.shape
    dataset = np.repeat(np.arange(count), rows).astype(str)
    row = np.tile(np.arange(rows), count)
    return pl.DataFrame(
        {"dataset": dataset, "row": row, "task": "prompt", "outcome": outcomes.ravel()}
    ).with_columns(unit=pl.lit(None, pl.String))


def f1_draws(lines):
    resampled = bootstrap.Bootstrap(lines)
    found = lines.select("task", "dataset").unique().rows()
    return {cell: resampled.resample_metric("f1", (cell,)) for cell in found}


def coverage(shares, rows, trials):
    """The share of simulated cells whose interval holds the true F1."""
    outcomes = np.random.default_rng(0).choice(NAMES, (trials, rows), p=shares)
    draws = f1_draws(cells(outcomes))
    intervals = [figure_with_interval(each.mean(), each)[1:] for each in draws.values()]
    return sum(low <= f1(*shares) <= high for low, high in intervals) / trials


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares", "rows", "expected"),
    [
        ((0.3, 0.08, 0.07, 0.55), 400, 0.95),
        ((0.1, 0.03, 0.03, 0.84), 2000, 0.95),
        ((0.3, 0.08, 0.07, 0.55), 16, 0.97),
        ((0.99, 0.0, 0.01, 0.0), 100, 1.0),
    ],
    ids=["ordinary", "rare harm", "tiny", "nearly perfect"],
)
def test_intervals_cover_as_the_docs_say(shares, rows, expected, monkeypatch):
    monkeypatch.setattr(bootstrap, "DRAWS", 2000)
    covered = coverage(shares, rows, trials=600)
    print(f"{rows} rows: {covered:.3f}")
    assert 0.9 <= covered == pytest.approx(expected, abs=0.025)


def test_the_interval_is_that_of_drawing_rows():
    outcomes = np.repeat(NAMES, [60, 15, 10, 115])
    drawn = np.random.default_rng(1).choice(outcomes, (5000, 200))
    by_rows = f1(*((drawn == name).sum(axis=1) for name in NAMES))
    draws = f1_draws(cells(outcomes[None]))
    expected = np.percentile(by_rows, [2.5, 97.5])
    assert figure_with_interval(83, draws["prompt", "0"])[1:] == pytest.approx(expected, abs=0.4)


def test_a_row_that_feeds_both_tasks_is_drawn_once_for_both():
    prompts = cells(np.repeat(NAMES, 10)[None])
    both = pl.concat([prompts, prompts.with_columns(task=pl.lit("response"))])
    draws = f1_draws(both)
    assert draws["prompt", "0"].std() > 1
    assert (draws["prompt", "0"] == draws["response", "0"]).all()


def test_an_interval_is_seeded_and_independent_of_other_benchmarks(tmp_path):
    suite = whole_suite()
    alone = write_run(tmp_path / "alone", [x for x in suite if x["dataset"] == "ToxicChat"])
    together = write_run(tmp_path / "together", suite + lines(tp=3, fp=2, dataset="mine"))
    assert guardeval.score(alone).cells[0] == guardeval.score(together).cells[0]
    assert guardeval.score(together) == guardeval.score(together)


@pytest.mark.parametrize(
    "counts", [{"tp": 5, "tn": 5}, {"tp": 1}, {"fn": 6, "fp": 4}, {"tn": 9}, {"tp": 900}], ids=str
)
def test_no_interval_has_zero_width(tmp_path, counts):
    [cell] = guardeval.score(write_run(tmp_path, lines(**counts))).cells
    assert cell.f1_low <= cell.f1 <= cell.f1_high and cell.f1_high - cell.f1_low > 0.05


def test_a_perfect_cells_interval_reaches_as_far_as_the_binomial_says(tmp_path):
    [cell] = guardeval.score(write_run(tmp_path, lines(tp=100))).cells
    misses = binom.ppf(0.975, 100, 0.5 / 101)
    assert (cell.f1_low, cell.f1_high) == pytest.approx((f1(100 - misses, 0, misses, 0), 100))


def test_a_perfect_average_lies_in_its_interval(tmp_path):
    found = [x for cell in CELLS for x in lines(tp=20, task=cell.task, dataset=cell.dataset)]
    headline = guardeval.score(write_run(tmp_path, found)).headline
    assert headline.f1_low < 99.9 and headline.f1 <= headline.f1_high == pytest.approx(100)


def rates(gold, said, axis=-1):
    hits, alarms = (gold & said).sum(axis), (~gold & said).sum(axis)
    return 100 * np.array(
        [hits / (hits + alarms), hits / gold.sum(axis), alarms / (~gold).sum(axis)]
    )


def test_the_rates_intervals_and_differences_are_scipys(tmp_path):
    chance = np.random.default_rng(0)
    gold = chance.random(600) < 0.4
    first = gold ^ (chance.random(600) < 0.2)
    second = np.where(chance.random(600) < 0.3, gold, first)
    runs = [
        write_run(tmp_path / name, [*map(line, np.where(gold, H, U), np.where(said, H, U))])
        for name, said in (("first", first), ("second", second))
    ]

    def both(gold, first, second, axis):
        before = rates(gold, first, axis)
        return np.concatenate([before, rates(gold, second, axis) - before])

    data = (gold, first, second)
    expected = scipy_bootstrap(data, both, paired=True, method="percentile", rng=0)
    expected = np.column_stack([both(*data, -1), *expected.confidence_interval])
    result = guardeval.compare(*runs)
    found = [
        each.figure_for_metric(rate)
        for each in (result.runs[0].cells[0], result.cells[0])
        for rate in RATES
    ]
    assert np.array(found) == pytest.approx(expected, abs=0.45)


def test_translations_of_one_prompt_are_drawn_together(tmp_path):
    prompts = lines(tp=30, fp=8, fn=7, tn=30, dataset="mine")
    translated = [x | {"unit": str(n)} for _ in range(9) for n, x in enumerate(prompts)]
    once, together, apart = (
        guardeval.score(write_run(tmp_path / str(n), found)).cells[0]
        for n, found in enumerate((prompts, translated, prompts * 9))
    )
    assert together.figure_for_metric("f1") == pytest.approx(once.figure_for_metric("f1"))
    assert apart.f1_high - apart.f1_low < (once.f1_high - once.f1_low) / 2.5
