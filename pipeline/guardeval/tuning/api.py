"""`tune` and `check` from Python."""

from pathlib import Path
from typing import Any

from guardeval.errors import disk_errors_as_guardeval_errors
from guardeval.options import refuse_unknown_keywords
from guardeval.scoring.chosen_runs import read_selected_runs
from guardeval.scoring.options.rules import PAPER_RULES, Rules
from guardeval.tuning.check import check_runs_against_decision
from guardeval.tuning.findings import Check
from guardeval.tuning.options import CHECK_RULES, NOT_FOR_TUNE, CheckOptions, TuneOptions
from guardeval.tuning.results import Tuning
from guardeval.tuning.tune import tune_runs


@disk_errors_as_guardeval_errors()
def tune(
    run: str | Path, *others: str | Path, rules: Rules = PAPER_RULES, **keywords: Any
) -> Tuning:
    """Choose a run or a pair, and thresholds, within `max_fpr`. Keywords are `tune`'s options."""
    rules = rules.with_options_popped_from_keywords(keywords, without=NOT_FOR_TUNE)
    options = TuneOptions().with_options_popped_from_keywords(keywords, without=NOT_FOR_TUNE)
    refuse_unknown_keywords(keywords, rules, options)
    return tune_runs(read_selected_runs([run, *others], rules, options), options)


def check(decision: str | Path, run: str | Path, *others: str | Path, **keywords: Any) -> Check:
    """Judge runs against the file that `tune` wrote. Keywords are `check`'s options."""
    rules = Rules(**{name: keywords.pop(name) for name in CHECK_RULES if name in keywords})
    options = CheckOptions().with_options_popped_from_keywords(keywords)
    refuse_unknown_keywords(keywords, options)
    return check_runs_against_decision(decision, [run, *others], rules, options)
