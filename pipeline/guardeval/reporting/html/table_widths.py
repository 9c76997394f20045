"""Fits tables to the page. Widths are in em, and are estimated from the text."""

from collections.abc import Sequence
from dataclasses import replace

from guardeval.reporting.formats.table import Table

# The style sheet has a class for each. It wraps the rows of a table that has less room.
TABLE_WIDTHS = (24, 32, 42, 50, 58, 66, 72, 77, 86, 1000)
_PAGE_WIDTH = 77  # fits a laptop's screen and a printed page
_NAME, _PADDING, _LETTER = 10.6, 1.1, 0.64


def split_wide_table(table: Table, run_names: Sequence[str]) -> list[tuple[Table, str]]:
    """Split a wide table into blocks of columns, each with the class for its width.

    A column of runs moves to the `run` of each row's name, so that every block has it.
    """
    if table.headings[1:2] == ["Run"]:
        rows = [[n._replace(run=run_names.index(run.text)), *rest] for n, run, *rest in table.rows]
        table = replace(table, headings=[table.headings[0], *table.headings[2:]], rows=rows)
    blocks = table.split_columns_to_fit(_column_widths(table), _PAGE_WIDTH)
    return [(block, css_width_class(sum(_column_widths(block)))) for block in blocks]


def css_width_class(width: float) -> str:
    return f"needs{next((each for each in TABLE_WIDTHS if each >= width), TABLE_WIDTHS[-1])}"


def _column_widths(table: Table) -> list[float]:
    """Give an upper bound for each column, with its heading wrapped."""
    has_runs = any(row[0].run is not None for row in table.rows)
    widths = [_NAME * (1 + has_runs)]
    for heading, *entries in table.columns[1:]:
        texts = [*heading.text.split(), *(f"{each.mark}{each.text}" for each in entries)]
        widths.append(_PADDING + _LETTER * max(map(len, texts), default=0))
    return widths
