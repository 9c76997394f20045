"""Scoring from Python, which the package exports. Nothing here writes to a run folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from guardeval.errors import GuardevalError, disk_errors_as_guardeval_errors
from guardeval.options import refuse_unknown_keywords
from guardeval.scoring.chosen_runs import read_selected_runs
from guardeval.scoring.comparison.compare import compare_runs
from guardeval.scoring.gates.requirements import score_and_apply_requirements
from guardeval.scoring.options.commands import CompareOptions, RowSelectionOptions, ScoreOptions
from guardeval.scoring.options.rules import PAPER_RULES, Rules
from guardeval.scoring.results.comparison import Comparison
from guardeval.scoring.results.scores import Scores

__all__ = ["Comparison", "GuardevalError", "Rules", "Scores", "compare", "load_run", "score"]
_INTERNAL = ("text_hash", "stratum_rows", "sampled", "counts_as_wrong")


@disk_errors_as_guardeval_errors()
def load_run(run: str | Path, rules: Rules = PAPER_RULES, **keywords: Any) -> pl.DataFrame:
    """Give each row, once for each of its tasks: its text, output, verdict and outcome."""
    rules, options = (
        rules.with_options_popped_from_keywords(keywords),
        RowSelectionOptions().with_options_popped_from_keywords(keywords, without=["by", "name"]),
    )
    refuse_unknown_keywords(keywords, rules, options)
    return read_selected_runs([run], rules, options)[0].rows.drop(_INTERNAL)


@disk_errors_as_guardeval_errors()
def score(
    run: str | Path,
    rules: Rules = PAPER_RULES,
    by: str | Sequence[str] | None = None,
    **keywords: Any,
) -> Scores:
    """Give the run's cells and averages, with intervals. Keywords are the options of `score`."""
    keywords["by"] = by
    rules, options = (
        rules.with_options_popped_from_keywords(keywords),
        ScoreOptions().with_options_popped_from_keywords(keywords),
    )
    refuse_unknown_keywords(keywords, rules, options)
    [judged] = read_selected_runs([run], rules, options)
    return score_and_apply_requirements(judged, options)


@disk_errors_as_guardeval_errors()
def compare(
    baseline: str | Path, *others: str | Path, rules: Rules = PAPER_RULES, **keywords: Any
) -> Comparison:
    """Rank runs, with paired differences from the baseline. Keywords are `compare`'s options."""
    rules, options = (
        rules.with_options_popped_from_keywords(keywords),
        CompareOptions().with_options_popped_from_keywords(keywords),
    )
    refuse_unknown_keywords(keywords, rules, options)
    runs = read_selected_runs([baseline, *others], rules, options)
    return compare_runs(runs, options)
