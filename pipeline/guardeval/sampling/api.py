"""`sample` from Python."""

from pathlib import Path
from typing import Any

import polars as pl

from guardeval.errors import disk_errors_as_guardeval_errors
from guardeval.options import refuse_unknown_keywords
from guardeval.sampling.options import SAMPLE_RULES, SampleOptions
from guardeval.sampling.sample import draw_labelling_sample
from guardeval.scoring.options.rules import Rules


@disk_errors_as_guardeval_errors()
def sample(run: str | Path, *others: str | Path, **keywords: Any) -> pl.DataFrame:
    """Choose rows to label, and write them to any `output`. Keywords are `sample`'s options."""
    rules = Rules(**{name: keywords.pop(name) for name in SAMPLE_RULES if name in keywords})
    options = SampleOptions().with_options_popped_from_keywords(keywords)
    refuse_unknown_keywords(keywords, options)
    return draw_labelling_sample([run, *others], rules, options)
