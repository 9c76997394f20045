"""Links from the counts in the report's tables to their rows in the sample browser."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from guardeval.reporting.formats.table import Table, TableEntry
from guardeval.scoring.cell_scores import split_rows_by_group
from guardeval.scoring.comparison.shared_rows import restrict_to_shared_rows
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.run import Run
from guardeval.store.schema import ROW_KEY

View = Mapping[str, object]  # the sample browser's filters, as they stand in the page's address


class RowsBehindTableCount(NamedTuple):
    """Rows that no filter of the sample browser selects, so the page lists them."""

    label: str
    run: int
    rows: pl.DataFrame  # ROW_KEY


def link_column_counts(table: Table, heading: str, views: Sequence[View]) -> Table:
    """Link the counts of one column, if the table has it. There is a view for each row."""

    def link_entry(entry: TableEntry, column: str, view: View) -> TableEntry:
        has_rows = column == heading and not entry.is_empty and entry.text != "0"
        return entry._replace(view=view) if has_rows else entry

    rows = [
        [link_entry(entry, column, view) for entry, column in zip(row, table.headings, strict=True)]
        for row, view in zip(table.rows, views, strict=True)
    ]
    return replace(table, rows=rows)


class SampleBrowserLinks:
    """Makes each link's view, and collects the `counted` rows that the views refer to.

    `shared` are the same runs as `runs`, on the rows that the tables count.
    """

    def __init__(self, runs: Sequence[Run], shared: Sequence[Run]) -> None:
        self._runs, self._shared = runs, shared
        self._groups: dict[tuple[int, str, bool], dict[str, pl.DataFrame]] = {}
        self.counted: dict[str, RowsBehindTableCount] = {}

    def browser_filters_for_run(self, run: int, kind: str) -> View:
        """Show a run's rows that pass the filter `kind`."""
        only_shared = {} if self._shared[0].rows is self._runs[0].rows else {"shared": 1}
        return {"run": run, "kind": kind, **only_shared}

    def browser_filters_for_cell(self, cell: CellScore, run: int, kind: str) -> View:
        view = {
            "benchmark": f"{cell.task}:{cell.dataset}",
            **self.browser_filters_for_run(run, kind),
        }
        return (
            {**view, **self._browser_filters_for_group(run, cell.by, cell.group or "")}
            if cell.by
            else view
        )

    def browser_filters_for_table_entry(self, entry: TableEntry, *place: str) -> View | None:
        """`place` names the entry: its table, its row and its column."""
        if entry.rows is not None:
            run, rows = entry.run or 0, entry.rows.collect()
            label = ", ".join([*place, self._runs[run].name])
            variants = rows.get_column("variant", default=pl.Series()).drop_nulls().unique()
            view = self._register_rows_and_get_filter(label, run, rows)
            return {**view, "variant": variants[0]} if len(variants) == 1 else view
        if entry.view and "column" in entry.view:  # of a difference between two runs
            view = dict(entry.view)
            column, value = str(view.pop("column")), str(view.pop("value"))
            return {
                **view,
                **self._browser_filters_for_group(
                    int(str(view["run"])), column, value, is_paired=True
                ),
            }
        return entry.view

    def _browser_filters_for_group(
        self, run: int, column: str, value: str, is_paired: bool = False
    ) -> View:
        """A difference takes its groups from the first run, on the rows that those two share."""
        if (key := (run, column, is_paired)) not in self._groups:
            pair = [self._runs[0], self._runs[run]]
            source = restrict_to_shared_rows(pair)[0][0] if is_paired else self._shared[run]
            found = split_rows_by_group(source.rows, column)
            self._groups[key] = {name: rows.select(ROW_KEY) for name, rows in found}
        paired = f" and {self._runs[0].name}" if is_paired else ""
        label = f"{column} is {value or '(none)'}, {self._runs[run].name}{paired}"
        return self._register_rows_and_get_filter(
            label, 0 if is_paired else run, self._groups[key][value]
        )

    def _register_rows_and_get_filter(self, label: str, run: int, rows: pl.DataFrame) -> View:
        # From the content, so that an address from another report opens no other count's rows.
        rows = rows.select(ROW_KEY)
        key = hashlib.sha256(f"{label} {rows.hash_rows().sum()}".encode()).hexdigest()[:10]
        self.counted[key] = RowsBehindTableCount(label, run, rows)
        return {"counted": key}
