"""The report's size limit."""

import polars as pl
import pytest

from guardeval.reporting.html.long_texts import shorten_long_texts


@pytest.mark.parametrize("letter", ["a", "\u4e2d"])
def test_long_texts_are_cut_to_a_budget_in_bytes(letter):
    table = pl.DataFrame({"prompt": [letter * 10_000] * 10 + ["", None]})
    size = shorten_long_texts(table, budget=60_000)["prompt"].str.len_bytes().sum()
    assert 30_000 < size <= 60_000
