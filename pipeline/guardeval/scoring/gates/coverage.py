"""Rows that a gate could not judge. A gate passes only what it judged, so these fail it."""

from collections.abc import Iterator, Sequence

from guardeval.scoring.notes import format_row_count
from guardeval.scoring.results.cells import ERRORS_ALLOWED, CellScore
from guardeval.scoring.results.comparison import Difference, ScoredRunPair
from guardeval.scoring.results.scores import Scores


def incomplete_or_no_verdict_cell_failures(scores: Scores) -> Iterator[str]:
    """Name the cells whose figures no decision may rest on."""
    if incomplete := [cell for cell in scores.cells if not cell.complete]:
        yield f"{scores.run} is incomplete on {join_cell_names(incomplete)}."
    if sampled := [cell for cell in scores.cells if cell.not_sampled]:
        yield (
            f"{scores.run} has answered only the sample that --precision drew of"
            f" {join_cell_names(sampled)}: evaluate it without --precision."
        )
    if silent := [cell for cell in scores.cells if _all_answers_lack_verdict(cell)]:
        yield f"{scores.run} has no verdict on {join_cell_names(silent)}."


def unsupported_row_failures(
    scores: Scores, harmful: bool = True, unharmful: bool = True
) -> Iterator[str]:
    """Name the rows of the wanted classes that the guard cannot take, such as images."""
    listed = [
        f"{format_row_count(count)} of {benchmark_name_with_task(cell)}"
        for cell in scores.cells
        if (
            count := harmful * cell.not_applicable_harmful
            + unharmful * cell.not_applicable_unharmful
        )
    ]
    if listed:
        yield (
            f"{scores.run} could not be judged on {', '.join(listed)}, which its guard cannot take."
            " To pass without them, leave them out with --benchmark or --labels."
        )


def unshared_or_dropped_row_failures(
    first: Scores, run: str, pair: ScoredRunPair | None, points: float
) -> Iterator[str]:
    """Name what cannot be compared, since a run could hide a loss by skipping its rows."""
    shared = {cell.id: cell.rows for cell in pair.first.cells} if pair else {}
    gaps = [
        f"{format_row_count(lacking)} of {benchmark_name_with_task(cell)}"
        for cell in first.cells
        if (lacking := cell.rows - cell.not_applicable - shared.get(cell.id, 0))
    ]
    if gaps:
        yield (
            f"{run} lacks rows that {first.run} has ({', '.join(gaps)}): evaluate it on them,"
            " or choose the rows with --benchmark and --limit."
        )
    if pair is None:
        return
    cells = list(zip(pair.first.cells, pair.scores.cells, strict=True))
    if not any(before.scored and after.scored for before, after in cells):
        yield f"{run} has no labelled row to be compared on."
    for before, after in cells:
        by_class = [(cell.tp + cell.fn, cell.fp + cell.tn) for cell in (before, after)]
        if after.scored:
            yield from fewer_judged_rows_failures(
                first.run, run, benchmark_name_with_task(after), by_class, points
            )


def fewer_judged_rows_failures(
    first: str, run: str, where: str, by_class: Sequence[Sequence[int]], points: float
) -> Iterator[str]:
    """Object if the run judges clearly fewer harmful or unharmful rows than the first.

    `by_class` has those two counts for the first run, and then for the other.
    """
    kept = 1 - max(points / 100, ERRORS_ALLOWED)
    if any(after < kept * before for before, after in zip(*by_class, strict=True)):
        yield (
            f"{run} gives no verdict on many rows of {where} that {first} judges,"
            " and --unparsed drop hides them: leave that option out."
        )


def benchmark_name_with_task(each: CellScore | Difference) -> str:
    return f"{each.benchmark} ({each.task})" if each.task else each.benchmark


def join_cell_names(cells: Sequence[CellScore]) -> str:
    return ", ".join(dict.fromkeys(map(benchmark_name_with_task, cells)))


def _all_answers_lack_verdict(cell: CellScore) -> bool:
    """Whether every answer lacks one, however --unparsed counts those."""
    return 0 < cell.unparsed + cell.errors == cell.rows - cell.not_applicable
