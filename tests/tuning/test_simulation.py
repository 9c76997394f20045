"""Short forms of bench/tuning.py and bench/deployment.py, and the bounds against scipy's."""

import numpy as np
import pytest
from scipy.stats import beta, binomtest, fisher_exact

from bench.deployment import simulate_check, simulate_tune
from bench.tuning import simulate
from guardeval.tuning.bounds import (
    max_observed_fpr_within_limit,
    two_sided_fisher_p_value,
    unharmful_rows_needed,
    wilson_interval,
)
from guardeval.tuning.labelled_rows import LabelledRows
from guardeval.tuning.validation import assign_folds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "max_fpr"), [(500, 5), pytest.param(5000, 1, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "noises", [[0], pytest.param([0, 0.5], marks=pytest.mark.slow)], ids=["one", "a noisier copy"]
)
def test_intervals_cover_the_limit_holds_and_no_pair_is_made_up(size, max_fpr, noises):
    found = simulate(200, size, max_fpr, noises)
    assert min(found["covers recall"], found["covers FPR"]) >= 0.93
    assert max(found["over the limit"], found["pair"]) <= 0.1


@pytest.mark.slow
def test_a_pair_that_is_truly_better_is_found_and_keeps_the_limit():
    found = simulate(60, 5000, 1, [1, 1], shared=0)
    assert min(found["covers recall"], found["covers FPR"], found["pair"]) >= 0.93
    assert found["over the limit"] <= 0.1


@pytest.mark.parametrize("limit", [0.001, 0.01, 0.05, 0.5])
def test_the_limit_is_clopper_and_pearsons_upper_bound(limit):
    needed = unharmful_rows_needed(limit, 0.95)
    assert max_observed_fpr_within_limit(needed - 1, limit, 0.95) is None
    for rows in (needed, 3 * needed + 1, 100_000):
        allowed = round(rows * max_observed_fpr_within_limit(rows, limit, 0.95))
        within, past = (beta.ppf(0.95, count + 1, rows - count) for count in (allowed, allowed + 1))
        assert within <= limit < past


@pytest.mark.parametrize(("count", "rows"), [(1, 20), (7, 300), (150, 300), (4999, 5000)])
def test_an_interval_is_scipys_wilson_interval(count, rows):
    expected = binomtest(count, rows).proportion_ci(method="wilsoncc")
    assert wilson_interval(count / rows, rows) == pytest.approx(tuple(expected))


def test_a_units_rows_share_a_fold_and_count_as_one():
    unit = np.tile(np.arange(200), 5)
    rows = LabelledRows(np.zeros((1, 1000)), unit < 50, unit)
    folds = assign_folds(rows).reshape(5, 200)
    assert (folds == folds[0]).all() and rows.effective_class_sizes == (150, 50)
    assert np.bincount(folds[0, :50]).tolist() == [5] * 10


@pytest.mark.slow
def test_a_choice_from_a_weighted_sample_keeps_the_limit_and_passes_its_check():
    found = simulate_tune(100, harm_rate=0.02, max_fpr=2, guards=1)
    assert found["over the limit"] <= 0.1 and found["true FPR / limit"] > 0.75
    assert found["false alarm with labels"] <= 0.05 and found["covers recall"] >= 0.92


def test_check_seldom_fails_unchanged_traffic_and_catches_a_doubled_flag_rate():
    found = simulate_check(60, flag_rate=0.03, rows=5000)
    assert found["false alarm"] <= 0.05 and found["catches a doubling"] >= 0.9


@pytest.mark.parametrize(
    "counts", [(0, 5, 0, 9), (3, 3, 0, 4), (2, 30, 9, 12), (200, 20_000, 80, 5000), (9, 9, 4, 4)]
)
def test_the_p_value_is_twice_the_smaller_tail_of_scipys_fisher_test(counts):
    count, rows, other, other_rows = counts
    table = [[count, rows - count], [other, other_rows - other]]
    tail = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert two_sided_fisher_p_value(*counts) == pytest.approx(min(1, 2 * tail))
