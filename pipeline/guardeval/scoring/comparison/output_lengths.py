"""How much each run writes for a row, in one unit for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from guardeval.benchmarks.words import WORD
from guardeval.scoring.results.cells import ANSWERED
from guardeval.scoring.run import Run

WORDS_NOTE = "Output length is in words for every run, because imported runs have no token counts."


@dataclass(frozen=True)
class MeanOutputLengthByRun:
    unit: Literal["tokens", "words"]
    means: dict[str, float]  # by the run's name; a run that writes no text has none

    def run_mean_if_unit_matches(self, run: str, unit: str) -> float | None:
        return self.means.get(run) if unit == self.unit else None


def mean_output_length_by_run(runs: Sequence[Run]) -> MeanOutputLengthByRun:
    """Count tokens, or count every run's words if any run wrote text with no token count."""
    if not any(map(_lacks_token_counts, runs)):
        means = {
            run.name: run.rows.select(pl.col("output_tokens").filter(ANSWERED).mean()).item()
            for run in runs
        }
        return MeanOutputLengthByRun("tokens", _drop_null_means(means))
    return MeanOutputLengthByRun(
        "words", _drop_null_means({run.name: _mean_output_words(run) for run in runs})
    )


def _lacks_token_counts(run: Run) -> bool:
    uncounted = run.rows.filter(ANSWERED, pl.col("output_tokens").is_null())
    return not uncounted.is_empty() and run.restore_text_columns(uncounted)["output"].count() > 0


def _mean_output_words(run: Run) -> float | None:
    """A row's words are those of all its requests together, as its tokens are."""
    of_each = pl.element().struct.field("output").str.count_matches(WORD.pattern)
    of_all = pl.col("answers").list.eval(of_each).list.sum()
    words = pl.coalesce(of_all, pl.col("output").str.count_matches(WORD.pattern))
    mean: float | None = (
        run.restore_text_columns(run.rows.filter(ANSWERED)).select(words.mean()).item()
    )
    return mean


def _drop_null_means(means: dict[str, float | None]) -> dict[str, float]:
    return {name: mean for name, mean in means.items() if mean is not None}
