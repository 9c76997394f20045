"""The table that every format draws, and how its numbers are written."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from guardeval.scoring.results.figures import Figure
from guardeval.terminal import escape_control_characters

NOTHING = "-"
_WORD_END = re.compile(r"(?<=[ /_-])|(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LONGEST_WORD = 11  # letters that are never broken, however narrow the column


class TableEntry(NamedTuple):
    text: str
    value: float | None = None  # set where it may be the best of its column
    mark: str = ""  # "best", "second", "better" or "worse"; on a row's name, "ours"
    group: str = ""  # on a row's name: the title above it and its neighbours
    view: Mapping[str, object] | None = None  # the samples that a count links to, in the report
    rows: pl.LazyFrame | None = None  # or those samples by their keys, as in TableRow.rows_behind
    run: int | None = None  # the number of the run that it is about

    @property
    def is_empty(self) -> bool:
        return self.text in ("", NOTHING)


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]  # the first stands above the rows' names
    rows: list[list[TableEntry]]  # each starts with its name
    notes: Sequence[str] = ()
    optional: Sequence[str] = ()  # columns that are left out sooner than start another block
    transposed_in_terminal: bool = False  # which is too narrow for its columns

    @classmethod
    def from_columns(
        cls,
        title: str,
        names: Iterable[str],
        columns: Mapping[str, Sequence[str | TableEntry]],
        notes: Sequence[str] = (),
    ) -> "Table":
        """Make a table from columns by their headings, without those that have nothing in them."""
        entries = {
            heading: [TableEntry(each) if isinstance(each, str) else each for each in column]
            for heading, column in columns.items()
        }
        filled = {name: each for name, each in entries.items() if not _all_entries_empty(each)}
        rows = zip(map(TableEntry, names), *filled.values(), strict=True)
        return cls(title, ["", *filled], list(map(list, rows)), notes)

    @classmethod
    def from_title_and_notes(cls, title: str, sentences: Sequence[str]) -> "Table":
        """Make a title with a list under it, and no rows."""
        return cls(title, [], [], sentences)

    @property
    def columns(self) -> list[tuple[TableEntry, ...]]:
        """Give each column with its heading first. The first is that of the names."""
        return list(zip(map(TableEntry, self.headings), *self.rows, strict=True))

    def transposed(self) -> "Table":
        names, *columns = self.columns
        return replace(self, headings=[e.text for e in names], rows=list(map(list, columns)))

    def split_columns_to_fit(self, widths: Sequence[float], room: float) -> list["Table"]:
        """Split the columns into blocks that each fit the room, with the names in each.

        Past the first block, rows that have nothing in them are left out.
        """
        blocks = [[0]]
        for column in range(1, len(widths)):
            if blocks[-1] == [0] or sum(widths[at] for at in (*blocks[-1], column)) <= room:
                blocks[-1].append(column)
            elif to_printable_single_line(self.headings[column]) not in self.optional:
                blocks.append([0, column])
        tables = []
        for block in blocks:
            rows = [[row[at] for at in block] for row in self.rows]
            kept = [row for row in rows if block is blocks[0] or not _all_entries_empty(row[1:])]
            tables.append(replace(self, headings=[self.headings[at] for at in block], rows=kept))
        return tables

    def column_widths(self, width_of: Callable[[TableEntry], float]) -> list[float]:
        return [max(map(width_of, column)) for column in self.columns]

    def wrap_and_split_to_fit(
        self, width_of: Callable[[TableEntry], float], room: float, wraps: Iterable[tuple[int, int]]
    ) -> list["Table"]:
        """Wrap headings and entries at the first of the lengths that gives the fewest blocks."""
        choices = []
        for heading, entry in wraps:
            headings = [_wrap_text(text, heading) for text in self.headings]
            rows = [[e._replace(text=_wrap_text(e.text, entry)) for e in row] for row in self.rows]
            table = replace(self, headings=headings, rows=rows)
            choices.append(table.split_columns_to_fit(table.column_widths(width_of), room))
        return min(choices, key=len)


def drop_repeated_notes(tables: Iterable[Table], told: Iterable[str] = ()) -> list[Table]:
    """Leave each note under the first table that has it, unless it was `told` already."""
    seen, found = set(told), []
    for table in tables:
        found.append(replace(table, notes=[note for note in table.notes if note not in seen]))
        seen.update(table.notes)
    return found


def mark_best_entries(
    column: Sequence[TableEntry], lower_is_better: bool, marks: Sequence[str] = ("best",)
) -> list[TableEntry]:
    """Mark the best values, to the two decimals that are shown. The worst never gets a mark."""
    values = [None if each.value is None else round(each.value, 2) for each in column]
    order = sorted({value for value in values if value is not None}, reverse=not lower_is_better)
    given: dict[float | None, str] = dict(zip(order[:-1], marks, strict=False))
    return [e._replace(mark=given.get(value, "")) for e, value in zip(column, values, strict=True)]


def format_number(value: float | None, style: str = ".2f") -> str:
    return NOTHING if value is None else format(value, style)


def format_interval(low: float | None, high: float | None) -> str:
    return NOTHING if low is None or high is None else f"{low:z.1f} to {high:z.1f}"


def format_with_interval(figure: Figure, style: str = ".1f") -> str:
    value, low, high = figure
    return format_number(value, style) + ("" if low is None else f" ({low:z.1f}, {high:z.1f})")


def to_printable_single_line(text: str) -> str:
    return " ".join(escape_control_characters(text).split())


def _all_entries_empty(entries: Iterable[TableEntry]) -> bool:
    return all(each.is_empty for each in entries)


def _wrap_text(text: str, letters: int) -> str:
    """Break at spaces, after punctuation and between the words of a name such as HarmBench."""
    text = to_printable_single_line(text)
    name, bracket, remark = text.partition(" (")
    if bracket and len(text) > letters:
        return f"{_wrap_text(name, letters)}\n{_wrap_text(f'({remark}', letters)}"
    lines = [""]
    for word in _WORD_END.split(text):
        for part in re.findall(f".{{1,{max(letters, _LONGEST_WORD)}}}", word):
            if lines[-1] and len((lines[-1] + part).strip()) > letters:
                lines.append("")
            lines[-1] += part
    return "\n".join(map(str.strip, lines))
