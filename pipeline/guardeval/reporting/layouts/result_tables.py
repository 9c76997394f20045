"""Lays out any result table for printing, with several runs side by side."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from guardeval.reporting.formats.table import (
    NOTHING,
    Table,
    TableEntry,
    format_number,
    format_with_interval,
)
from guardeval.reporting.layouts.sections import run_name_with_function_version
from guardeval.scoring.results.comparison import Comparison
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow

RunRow = tuple[int, Any]  # a run's number, and one of its rows


def lay_out_result_tables(
    runs: Sequence[Scores], keep: Callable[[ResultTableSpec[Any]], bool] = lambda table: True
) -> dict[ResultTableSpec[Any], list[Table]]:
    """Lay out each table that any of the runs has rows of, in the order of their list."""
    names = [run_name_with_function_version(scores.run, scores) for scores in runs]
    return {
        table: list(_lay_out_result_table(table, rows, names))
        for table in filter(keep, dict.fromkeys(t for scores in runs for t in scores.tables))
        if (
            rows := [(n, row) for n, e in enumerate(runs) for row in e.tables.rows_for_table(table)]
        )
    }


def lay_out_comparison_result_tables(
    comparison: Comparison, keep: Callable[[ResultTableSpec[Any]], bool] = lambda table: True
) -> dict[ResultTableSpec[Any], list[Table]]:
    """Lay out the tables that set a run against the first. Their headings name the runs."""
    numbers = {scores.run: place for place, scores in enumerate(comparison.runs)}
    return {
        table: list(_lay_out_result_table(table, [(numbers[row.run], row) for row in rows], []))
        for table, rows in comparison.tables.items()
        if rows and keep(table)
    }


def lay_out_standalone_result_table(
    table: ResultTableSpec[Any], rows: Sequence[TableRow]
) -> list[Table]:
    """Lay out rows that belong to no run's scores, as those of `tune` and `check`."""
    return list(_lay_out_result_table(table, [(0, row) for row in rows], []))


def all_tables_in_order(laid_out: dict[ResultTableSpec[Any], list[Table]]) -> list[Table]:
    return [table for tables in laid_out.values() for table in tables]


def _lay_out_result_table(
    table: ResultTableSpec[Any], rows: Sequence[RunRow], names: Sequence[str]
) -> Iterator[Table]:
    headings: dict[str, dict[tuple[Any, ...], list[RunRow]]] = {}
    for run, row in rows:
        of_heading = headings.setdefault(table.heading(row), {})
        of_heading.setdefault(table.row_key(row), []).append((run, row))
    for heading, by_key in headings.items():
        groups = sorted(by_key.values(), key=lambda g: min(table.sort_key(row) for _, row in g))
        shown = [each for group in groups for each in group]
        columns: dict[str, Sequence[str | TableEntry]] = {
            "Run": [names[run] for run, _ in shown] if len(names) > 1 else [],
            **{
                c.heading: [_format_entry(row, c, run) for run, row in shown] for c in table.columns
            },
        }
        yield Table.from_columns(
            f"{heading}: {names[0]}" if len(names) == 1 else heading,
            (table.label(row) for _, row in shown),
            columns,
            list(table.notes([row for _, row in shown])),
        )


def _format_entry(row: TableRow, column: Column, run: int) -> TableEntry:
    if column.field in row.figures:
        text = format_with_interval(row.figures[column.field], column.style or ".1f")
        return TableEntry(text, rows=row.rows_behind.get(column.field), run=run)
    value = getattr(row, column.field)
    if isinstance(value, str):
        return TableEntry(value)
    if column.hide_zeros and not value:
        return TableEntry("")
    text = format_number(value, column.style or ("," if isinstance(value, int) else ".1f"))
    if column.out_of:
        whole = getattr(row, column.out_of)
        text = f"{text} of {whole:,}" if whole else NOTHING
    return TableEntry(text, rows=row.rows_behind.get(column.field) if value else None, run=run)
