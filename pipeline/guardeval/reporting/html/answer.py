"""The sentences that open the report: which run is best, or how good the one run is."""

from collections.abc import Iterator, Sequence

from guardeval.reporting.charts.series import average_name_with_metric
from guardeval.reporting.formats.table import format_interval, format_number
from guardeval.scoring.results.comparison import Ranking
from guardeval.scoring.results.figures import Figure
from guardeval.scoring.results.scores import Scores


def report_opening_paragraph(runs: Sequence[Scores], ranking: Ranking | None) -> str:
    """Runs that share no rows have no ranking, and so no answer."""
    if not any(cell.labelled for scores in runs for cell in scores.cells):
        return " ".join(map(_flag_count_sentence, runs))
    if len(runs) == 1:
        return " ".join(_single_run_sentences(runs[0]))
    return " ".join(_ranking_sentences(ranking)) if ranking else ""


def _flag_count_sentence(scores: Scores) -> str:
    flagged = sum(cell.flagged for cell in scores.cells)
    judged = sum(cell.unjudged - cell.unparsed for cell in scores.cells)
    return f"{scores.run} flags {flagged:,} of the {judged:,} rows that it gave a verdict on."


def _ranking_sentences(ranking: Ranking) -> Iterator[str]:
    ranked = [each for each in ranking.places if each.rank]
    if not ranked:
        return
    best, *others = ranked
    measure = average_name_with_metric(ranking.measure, ranking.metric)
    if not others:
        figure = _format_with_interval(best.figure)
        yield f"Only {best.run} can be ranked. Its {measure} is {figure}."
        return
    leaders = [each.run for each in ranked if each.rank == 1]
    verb = "has" if len(leaders) == 1 else "share"
    value = format_number(best.figure.value)
    yield f"{_join_with_and(leaders)} {verb} the best {measure}: {value}."
    behind = [each for each in others if each.rank != 1]
    if tied := [each.run for each in behind if each.tied_with_best]:
        yield f"The lead over {_join_with_and(tied)} is small enough to be chance."
    if worse := [each.run for each in behind if not each.tied_with_best]:
        yield f"{_join_with_and(worse)} {'is' if len(worse) == 1 else 'are'} significantly worse."


def _single_run_sentences(scores: Scores) -> Iterator[str]:
    """Give the run's main figure, and its rates if they are of a single benchmark."""
    overall = scores.overall
    if overall.figure.value is not None:
        measure = average_name_with_metric(overall.name, overall.metric)
        yield f"The {measure} of {scores.run} is {_format_with_interval(overall.figure)}."
    elif any(cell.scored for cell in scores.cells):
        yield f"{scores.run} has no overall score: {overall.withheld}."
    if len(cells := [cell for cell in scores.cells if cell.applicable]) == 1 and cells[0].complete:
        rates = {"harmful": cells[0].recall, "unharmful": cells[0].false_positive_rate}
        if flagged := [f"{v:.1f}% of the {k} rows" for k, v in rates.items() if v is not None]:
            yield f"It flags {'an estimated ' * cells[0].estimated}{' and '.join(flagged)}."


def _format_with_interval(figure: Figure) -> str:
    interval = (
        "" if figure.low is None else f" (95% interval {format_interval(figure.low, figure.high)})"
    )
    return format_number(figure.value) + interval


def _join_with_and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
