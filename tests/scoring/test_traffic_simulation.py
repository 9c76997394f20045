"""A short form of bench/labelled_traffic.py. The limits allow for its few trials."""

import pytest

from bench.labelled_traffic import real_traffic, resample, simulate

FIGURES = ("recall", "precision", "fpr", "prevalence", "recall_delta", "fpr_delta")


@pytest.mark.parametrize(
    ("harm_rate", "scores", "guard"), [(0.02, "skewed", 0), (0.005, "normal", 2)]
)
def test_intervals_cover_the_truth_and_recall_beats_a_uniform_sample(harm_rate, scores, guard):
    found = simulate(50, harm_rate, scores, guard)
    assert min(found[name] for name in FIGURES) >= 0.88
    assert found["error_ratio"] <= 0.8


def test_real_verdicts_are_covered(real_data):
    found = resample(60, real_traffic(real_data / "judges", 1))
    assert min(found[name] for name in FIGURES) >= 0.92
    assert found["error_ratio"] <= 0.7
