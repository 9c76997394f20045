"""Scores runs on the rows that they share, so that their figures can stand side by side."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from guardeval.scoring.comparison.compare import compare_scored_runs
from guardeval.scoring.comparison.shared_rows import NoSharedRowsError, restrict_to_shared_rows
from guardeval.scoring.results.comparison import Comparison
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.score import score_run


def compare_if_any_rows_shared(
    runs: Sequence[Run], whole: Sequence[Scores], by: Sequence[str] = ()
) -> Comparison | None:
    """Compare runs, if there are several and any shares a row with the first."""
    with suppress(NoSharedRowsError):
        return compare_scored_runs(runs, whole, by=by) if len(runs) > 1 else None
    return None


def score_on_shared_rows(
    runs: Sequence[Run], by: Sequence[str] = (), whole: Sequence[Scores] | None = None
) -> tuple[list[Run], list[Scores]]:
    """Give the reduced runs and their scores, whose notes say what was left out.

    `whole` are the runs' own scores, if the caller has them. Raises NoSharedRowsError.
    """
    shared, left_out = restrict_to_shared_rows(runs)
    if whole and shared[0].rows is runs[0].rows:
        return shared, list(whole)
    scores = (score_run(run, by) for run in shared)
    return shared, [replace(each, notes=[*left_out, *each.notes]) for each in scores]
