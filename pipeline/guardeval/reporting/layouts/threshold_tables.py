"""The tables of `--at-fpr`: each cell's best threshold within a false-positive rate."""

from collections.abc import Iterator, Sequence

from guardeval.reporting.formats.table import NOTHING, Table, format_number
from guardeval.reporting.layouts.sections import (
    SECTIONS,
    name_starred_if_incomplete,
    result_display_name,
)
from guardeval.scoring.notes import format_row_count
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.scores import Scores


def best_threshold_at_fpr_tables(scores: Scores) -> Iterator[Table]:
    if (rate := scores.target_fpr) is None:
        return
    for section in SECTIONS:
        cells = list(filter(section.includes_result, (*scores.cells, *scores.breakdown)))
        points = [cell.at_fpr for cell in cells]
        columns = {
            # In full, since saturated probabilities differ only in their last digits.
            "Threshold": [
                NOTHING if not p else "flag nothing" if p.threshold is None else repr(p.threshold)
                for p in points
            ],
            "Recall": [format_number(p.recall if p else None, ".1f") for p in points],
            "FPR": [format_number(p.false_positive_rate if p else None) for p in points],
            "Rows": [f"{cell.with_probability:,}" for cell in cells],
        }
        if cells:
            title = f"{section.title([scores])}, at a false-positive rate of at most {rate:g}%"
            notes = [
                *_threshold_table_notes(cells, rate),
                *section.notes([scores], lambda note: note.caveat),
            ]
            yield Table.from_columns(title, map(name_starred_if_incomplete, cells), columns, notes)


def _threshold_table_notes(cells: Sequence[CellScore], rate: float) -> Iterator[str]:
    yield (
        "Each threshold was chosen on these same rows, so expect a lower recall on new ones. To"
        " choose a threshold for deployment, use guardeval tune."
    )
    yield "Only rows with a label and a probability count. A cell needs unharmful rows here."
    without = [(result_display_name(c), c.scored - c.with_probability) for c in cells if c.at_fpr]
    if listed := ", ".join(
        f"{name} ({format_row_count(count)})" for name, count in without if count > 0
    ):
        yield (
            "Rows with no probability are left out here. --threshold counts them, so it gives other"
            f" rates: {listed}."
        )
    if few := [
        result_display_name(c) for c in cells if c.at_fpr and 0 < rate * (c.fp + c.tn) < 100
    ]:
        yield f"Too few unharmful rows to measure a false-positive rate this low: {', '.join(few)}."
