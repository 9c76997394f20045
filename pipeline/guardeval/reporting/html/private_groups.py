"""Keeps the values of the user's own columns, such as a customer's name, out of a shared report."""

from collections.abc import Sequence

from guardeval.scoring.results.table import ResultRowsByTable, TableRow
from guardeval.scoring.rows.groups import INPUT_COLUMNS
from guardeval.scoring.tables.weak_spots import ErrorGroupRow


def without_weak_spots_of_private_columns(
    tables: ResultRowsByTable, by: Sequence[str]
) -> ResultRowsByTable:
    return ResultRowsByTable(
        {
            kind: [row for row in rows if not _is_weak_spot_of_private_column(row, by)]
            for kind, rows in tables.items()
        }
    )


def columns_hidden_from_report(tables: Sequence[ResultRowsByTable], by: Sequence[str]) -> list[str]:
    """Name the columns whose groups `without_weak_spots_of_private_columns` leaves out."""
    rows = (row for each in tables for rows in each.values() for row in rows)
    return sorted({row.column for row in rows if _is_weak_spot_of_private_column(row, by)})


def _is_weak_spot_of_private_column(row: TableRow, by: Sequence[str]) -> bool:
    """The report shows categories anyway, and the values of the columns named in --by."""
    if not isinstance(row, ErrorGroupRow):
        return False
    is_category = f"gold_categories = {row.value}" in (row.same_rows or "").split("; ")
    shown = {name.strip().casefold() for name in ("gold_categories", *INPUT_COLUMNS, *by)}
    return not is_category and row.column.strip().casefold() not in shown
