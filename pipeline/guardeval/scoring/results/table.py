"""The one type of every table beside the cells, from which each output format is made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl

from guardeval.scoring.results.figures import Figure
from guardeval.suite import Task


@dataclass(frozen=True, kw_only=True)
class TableRow:
    """One row of a result table. A subclass adds keys (text), counts (int) and other numbers.

    Its fields and figures are those of its JSON object, its CSV row and its keys in `metrics()`.
    """

    task: Task
    benchmark: str
    figures: dict[str, Figure] = field(default_factory=dict)
    # By the name of a count or a figure: the benchmark's rows behind it, which the report links to.
    # Each frame has `dataset`, `row` and `task`, and `variant` where it counts variants.
    rows_behind: Mapping[str, pl.LazyFrame] = field(default_factory=dict, repr=False, compare=False)

    @property
    def complete(self) -> bool:
        """Whether nothing that its figures need is missing."""
        return True


Row = TypeVar("Row", bound=TableRow)


class Column(NamedTuple):
    """A printed column. It is left out where all its entries are empty."""

    heading: str
    field: str  # of the row, or the name of one of its figures, which is shown with its interval
    style: str = ""  # a number format; by default "," for a count and ".1f" for other numbers
    hide_zeros: bool = False
    out_of: str | None = None  # another count, which is shown as in "3 of 40"


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultTableSpec(Generic[Row]):
    """How one kind of result is named and printed. `scoring/tables/__init__.py` lists them."""

    name: str  # its key in JSON, its `table` in CSV, and the start of its keys in `metrics()`
    title: str  # its entry in the report's menu
    keys: tuple[str, ...]  # the fields that tell apart rows of one task and benchmark
    heading: Callable[[Row], str]  # rows with the same heading are printed together under it
    label: Callable[[Row], str]  # a row's name, in the first printed column
    columns: tuple[Column, ...]
    notes: Callable[[Sequence[Row]], Iterable[str]] = lambda rows: ()  # under one heading's rows
    sort_key: Callable[[Row], float] = lambda row: 0  # the lowest is printed first
    near_top: bool = False  # it is printed straight after the main figures
    only_in_details: bool = False  # `compare` prints each run's own rows only with --details

    def row_key(self, row: Row) -> tuple[Any, ...]:
        return row.task, row.benchmark, *(getattr(row, name) for name in self.keys)


class ResultRowsByTable(dict[ResultTableSpec[Any], list[Any]]):
    """The rows that each table has for one run, or for one comparison."""

    def rows_for_table(self, table: ResultTableSpec[Row]) -> list[Row]:
        return self.get(table, [])

    def named(self, name: str) -> list[Any]:
        return [row for table, rows in self.items() if table.name == name for row in rows]
