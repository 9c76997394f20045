"""Short forms of bench/precision.py, and the estimator against the textbook."""

import numpy as np
import polars as pl
import pytest

from bench.precision import estimate, real_runs, resample, simulate
from guardeval.estimation.allocation import estimate_average, plan_first_sample
from guardeval.estimation.strata import Strata
from guardeval.scoring.statistics.stratified import FN, FP, NOT_COUNTED, TN, TP


def gold(rows, harmful, dataset="a", requests=1):
    row = pl.int_range(rows)
    names = {"dataset": pl.lit(dataset), "task": pl.lit("prompt")}
    return pl.select(row=row, truth=row < harmful, requests=requests, **names)


@pytest.mark.slow
def test_one_model_is_covered_for_a_fifth_of_the_requests():
    found = simulate(300, [0])
    assert found["coverage"] >= 0.93
    assert found["most_requests"] <= 0.2
    assert found["widest_winner"] <= 1.5
    assert abs(found["bias"]) < 0.25


@pytest.mark.slow
def test_eight_checkpoints_get_a_good_winner_with_few_engine_starts():
    found = simulate(60, np.linspace(-4, 0, 8))
    assert found["good_winners"] >= 0.95
    assert found["most_requests"] <= 0.2
    assert found["starts"] < 10.5


def test_real_outputs_are_covered(real_data):
    found = resample(100, real_runs(real_data / "generations"), 2)
    assert found["coverage"] >= 0.93
    assert found["requests"] < 0.5


def test_the_standard_error_is_that_of_repeated_samples():
    strata, random = Strata.from_task_rows(gold(6000, 1500)), np.random.default_rng(0)
    terms, counts = (
        strata.average_terms_as_arrays({("f1", (("prompt", "a"),)): 1}),
        np.array([1500, 900]),
    )
    values = []
    for _ in range(2000):
        said = [[FP] * 450 + [TN] * 4050, [FN] * 375 + [TP] * 1125]
        prompts = np.concatenate([random.permutation(each) for each in said])
        outcomes = np.c_[prompts, np.full(6000, NOT_COUNTED)]
        values.append(estimate_average(strata, terms, outcomes, counts).value)
    assert np.mean(values) == pytest.approx(100 * 2250 / (2250 + 825), abs=0.06)
    value, low, high = estimate(strata, terms, outcomes, counts)
    assert value == pytest.approx(values[-1])
    half_widths = (
        (high - low) / 2,
        estimate_average(strata, terms, outcomes, counts).interval_half_width(),
    )
    assert half_widths == pytest.approx([1.96 * np.std(values)] * 2, rel=0.06)


def test_rows_go_to_rare_harm_and_to_cheap_requests():
    strata = Strata.from_task_rows(
        pl.concat([gold(50_000, 2500), gold(50_000, 2500, "b", requests=4)])
    )
    terms = strata.average_terms_as_arrays({("recall", (cell,)): 0.5 for cell in strata.cells})
    benign, harmful, _, costly = plan_first_sample(strata, terms, 1)
    assert benign == 2
    assert harmful == pytest.approx(2 * costly, rel=0.02)


def test_the_order_is_pinned_and_differs_between_translations():
    strata = Strata.from_task_rows(pl.concat([gold(100, 0, "en"), gold(100, 0, "de")]).reverse())
    german, english = np.split(
        strata.rows[strata.sampled_row_indices(np.array([4, 4]))]["row"].to_numpy(), 2
    )
    assert (german.tolist(), english.tolist()) == ([12, 18, 88, 48], [71, 91, 22, 6])
