"""The strata and the allocation of `sample`, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.sampling.design import StratifiedDesign


@st.composite
def designs(draw):
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    guards, size = draw(st.integers(1, 3)), draw(st.integers(1, 400))
    scores = random.random((guards, size)).round(draw(st.integers(0, 3)))
    flags, groups = scores > draw(st.floats(-0.1, 1.1)), random.integers(0, 3, size)
    groups = np.unique(groups, return_inverse=True)[1]
    return StratifiedDesign.from_scores_and_flags(scores, flags, groups), flags, groups


@given(designs(), st.data())
def test_two_rounds_draw_distinct_rows_whose_weights_add_up_to_each_stratum(made, data):
    design, flags, groups = made
    size = len(groups)
    rows = data.draw(st.integers(design.min_rows_to_cover_strata(), size))
    more = data.draw(st.integers(0, size - rows))
    first = design.draw_row_indices(rows)
    both = np.append(first, design.draw_row_indices(more, earlier=first))
    assert (len(set(first)), len(set(both))) == (rows, rows + more)
    for chosen in (first, both):
        totals = np.bincount(design.stratum[chosen], design.sampling_weights(chosen))
        assert totals == pytest.approx(design.stratum_sizes)
    for stratum in range(len(design.stratum_sizes)):
        members = design.stratum == stratum
        assert len(set(groups[members])) == len(set(flags[0, members])) == 1


def test_every_row_of_a_stratum_is_drawn_as_often_as_its_weight_says():
    scores = np.linspace(0, 1, 200)[None]
    design = StratifiedDesign.from_scores_and_flags(scores, scores > 0.9)
    drawn = np.bincount(np.concatenate([design.draw_row_indices(50, seed) for seed in range(300)]))
    chances = (design.allocate_rows_to_strata(50) / design.stratum_sizes)[design.stratum]
    assert chances.min() > 0.1 and drawn / 300 == pytest.approx(chances, abs=0.1)


def test_rare_flags_get_a_quarter_of_the_sample():
    scores = np.random.default_rng(0).random((1, 50_000))
    flags = scores > 0.995
    assert flags[
        0, StratifiedDesign.from_scores_and_flags(scores, flags).draw_row_indices(400)
    ].sum() == pytest.approx(100, abs=3)
