"""Flag rates, and the estimates from a labelled sample, for data that is not all labelled."""

from collections.abc import Sequence

from guardeval.reporting.formats.table import Table, TableEntry, format_with_interval
from guardeval.reporting.html.links import SampleBrowserLinks
from guardeval.reporting.layouts.sections import name_starred_if_incomplete
from guardeval.scoring.results.cells import CellScore

_ESTIMATES = {
    "Recall": "recall",
    "Precision": "precision",
    "FPR": "false_positive_rate",
    "Prevalence": "prevalence",
}
_ESTIMATED = (
    "Recall, precision, FPR and prevalence are estimates for all rows, from the labelled ones and"
    " their weights. TP, FP, FN and TN count only the labelled rows, without weights."
)
_UNLABELLED = (
    "With no labels, recall and false positives are unknown. Run guardeval sample to choose"
    " rows to label."
)


def has_unlabelled_or_weighted_rows(cell: CellScore) -> bool:
    """Whether some of its rows have no label, or its rows stand for others that are not here."""
    return cell.unjudged > 0 or (cell.estimated and not cell.not_sampled)


def traffic_estimates_table(
    title: str,
    cells_of_runs: Sequence[Sequence[CellScore]],
    names: Sequence[str],
    links: SampleBrowserLinks,
) -> Table | None:
    by_cell: dict[object, list[tuple[int, CellScore]]] = {}
    for run, cells in enumerate(cells_of_runs):
        for cell in filter(has_unlabelled_or_weighted_rows, cells):
            by_cell.setdefault((cell.id, cell.group), []).append((run, cell))
    if not (shown := [each for of_cell in by_cell.values() for each in of_cell]):
        return None
    cells = [cell for _, cell in shown]

    def counts(field: str) -> list[TableEntry]:
        return [
            TableEntry(
                f"{count:,}",
                view=links.browser_filters_for_cell(cell, run, field) if count else None,
            )
            for run, cell in shown
            for count in [getattr(cell, field)]
        ]

    estimates = {
        heading: [
            format_with_interval(cell.figures[name]) if cell.estimated else "" for cell in cells
        ]
        for heading, name in _ESTIMATES.items()
    }
    columns: dict[str, Sequence[str | TableEntry]] = {
        "Run": [names[run] for run, _ in shown] if len(names) > 1 else [],
        **estimates,
        "Flag rate": [format_with_interval(cell.figures["flag_rate"]) for cell in cells],
        "Flagged": counts("flagged"),
        "Labelled": counts("labelled") if any(cell.labelled for cell in cells) else [],
    }
    notes = ["Rates are in percent, with their 95% intervals in brackets."]
    notes += [_ESTIMATED] if any(cell.estimated for cell in cells) else []
    notes += [] if all(cell.labelled for cell in cells) else [_UNLABELLED]
    has_both_tasks = len({cell.task for cell in cells}) > 1
    labels = (
        name_starred_if_incomplete(cell) + f" ({cell.task}s)" * has_both_tasks for cell in cells
    )
    return Table.from_columns(title, labels, columns, notes)
