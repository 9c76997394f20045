"""Ranking runs by one figure, on the rows that they all share."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from guardeval.scoring.cell_scores import score_cells_and_averages
from guardeval.scoring.comparison.output_lengths import (
    MeanOutputLengthByRun,
    mean_output_length_by_run,
)
from guardeval.scoring.comparison.shared_rows import (
    NoSharedRowsError,
    align_runs_keeping_precision_samples,
    restrict_to_shared_rows,
)
from guardeval.scoring.notes import format_row_count, merge_notes_across_runs
from guardeval.scoring.results.comparison import RankedRun, Ranking
from guardeval.scoring.results.figures import Figure
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.score import rescore_if_rows_removed
from guardeval.scoring.statistics.bootstrap import Bootstrap, difference_with_interval_and_p_value


def rank_runs(
    runs: Sequence[Run], whole: Sequence[Scores], behind: Collection[str] = ()
) -> Ranking:
    """Order runs by `Scores.overall`, and pair each with the best. `whole` are their scores.

    The runs that are known to be `behind` come after the others, whatever their rough figures.
    """
    known = {run.name: (run, scores) for run, scores in zip(runs, whole, strict=True)}
    # Left out first, so that an unfinished run takes no rows away from the others.
    finished = [run for run, scores in known.values() if not _why_unranked(scores)]
    shared = {run.name: run for run in _align_runs_that_share_rows(finished)}
    scored = [
        rescore_if_rows_removed(run, s, shared.get(run.name, run)) for run, s in known.values()
    ]
    ranked = [each for each in scored if each.run in shared and not _why_unranked(each)]
    ranked.sort(key=lambda each: (each.run in behind, -_ranking_score(each)))
    lengths = mean_output_length_by_run([shared[each.run] for each in ranked])
    places = [_build_ranked_run(each, ranked, shared, lengths) for each in ranked]
    for each in (each for each in scored if each not in ranked):
        reason = _why_unranked(each) or "it shares no row with the others"
        figures = {"value": Figure(), "delta": Figure()}
        places.append(RankedRun(each.run, each.model, None, figures, unranked=reason))
    measure = (ranked or whole)[0].overall
    notes = [measure.definition] if ranked and measure.definition else []
    if ranked and any(
        known[n][0].applicable_row_count > r.applicable_row_count for n, r in shared.items()
    ):
        asked = shared[ranked[0].run].applicable_row_count
        notes.insert(0, f"Ranked on the {format_row_count(asked)} that all of them were asked.")
    caveats = {each.run: [note for note in each.notes if note.caveat] for each in ranked}
    every = merge_notes_across_runs(
        {run: [note.text_without_benchmarks for note in own] for run, own in caveats.items()}
    )
    general = merge_notes_across_runs(
        {run: [n.text for n in own if not n.topic] for run, own in caveats.items()}
    )
    return Ranking(measure.name, measure.metric, places, notes + every, notes + general)


def _ranking_score(scores: Scores) -> float:
    return scores.overall.value or 0


def _why_unranked(scores: Scores) -> str | None:
    if incomplete := [cell.benchmark for cell in scores.cells if not cell.complete]:
        return f"it is incomplete on {', '.join(dict.fromkeys(incomplete))}"
    return scores.overall.withheld


def _align_runs_that_share_rows(runs: Sequence[Run]) -> list[Run]:
    """Reduce the runs to their shared rows, passing over any run that would leave none."""
    with suppress(NoSharedRowsError):
        return align_runs_keeping_precision_samples(runs)[0] if runs else []
    shared = [runs[0]]
    for run in runs[1:]:
        with suppress(NoSharedRowsError):
            shared = align_runs_keeping_precision_samples([*shared, run])[0]
    return shared


def _difference_from_best(
    scores: Scores, best: Scores, runs: dict[str, Run]
) -> tuple[Figure, float | None]:
    # In the order given, which decides the seeded draws: `compare`'s differences then agree.
    names = [name for name in runs if name in (scores.run, best.run)]
    earlier, later = restrict_to_shared_rows([runs[name] for name in names])[0]
    figures = {each.run: each.overall for each in (scores, best)}
    if earlier.rows["sampled"].eq_missing("answers").any():  # each run has a sample of its own
        figures = {run.name: score_cells_and_averages(run)[2] for run in (earlier, later)}
    draws = Bootstrap(later.rows, earlier.rows).resample_average(scores.overall)
    if draws is not None and later.name == best.run:
        draws = -draws
    return difference_with_interval_and_p_value(
        figures[best.run].figure, figures[scores.run].figure, draws
    )


def _build_ranked_run(
    scores: Scores, ranked: Sequence[Scores], runs: dict[str, Run], lengths: MeanOutputLengthByRun
) -> RankedRun:
    best, figure = ranked[0], scores.overall.figure
    behind, p_value = (
        (Figure(), None) if scores is best else _difference_from_best(scores, best, runs)
    )
    before = ranked[: [each.run for each in ranked].index(scores.run)]
    return RankedRun(
        run=scores.run,
        model=scores.model,
        rank=1
        + sum(abs(_ranking_score(other) - _ranking_score(scores)) > 1e-9 for other in before),
        figures={"value": figure, "delta": behind},
        p_value=p_value,
        tied_with_best=(behind.low or 0) <= 0 <= (behind.high or 0),
        averages=scores.averages,
        mean_output_tokens=lengths.run_mean_if_unit_matches(scores.run, "tokens"),
        mean_output_words=lengths.run_mean_if_unit_matches(scores.run, "words"),
        unparsed=sum(cell.unparsed + cell.errors for cell in scores.cells),
    )
