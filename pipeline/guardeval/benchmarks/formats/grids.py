"""For CSV, TSV and xlsx: find the header, and skip titles, repeated headers and totals."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from guardeval.benchmarks.formats.layout import ExpectedColumns, FileLayoutError
from guardeval.benchmarks.sample import ReadNotesAndCounts
from guardeval.benchmarks.values import (
    PlacedRecord,
    as_text,
    normalize_column_name,
    refuse_duplicate_columns,
)
from guardeval.errors import GuardevalError

HEADER_SEARCH_ROWS = 50  # rows
_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?|sum)\b", re.IGNORECASE)
_COUNT = re.compile(r"(?:[\d\s:.,%()/-]|rows?)*", re.IGNORECASE)

Cells = Sequence[object]


class HeaderRow(NamedTuple):
    cells: Cells
    position: int = -1  # above the file, where a TOML file gives it
    known: Set[str] = frozenset()
    could_be_data: bool = False


def last_filled_column_number(cells: Cells) -> int:
    return max((index for index, cell in enumerate(cells, 1) if as_text(cell).strip()), default=0)


def find_header(rows: Iterable[Cells], expected: ExpectedColumns) -> HeaderRow | None:
    """Find the first row that names a main column and is no title. Data is never wider."""
    best, above = None, 0
    for position, cells in enumerate(rows):
        keys, width = (
            set(map(normalize_column_name, cells)) - {""},
            last_filled_column_number(cells),
        )
        known = keys & expected.known
        if not keys.isdisjoint(expected.main) and (
            best is None
            or (width > last_filled_column_number(best.cells) and len(known) >= len(best.known))
            or (known > best.known and (known == keys or not above))
        ):
            is_evident = known == keys or not keys.isdisjoint(expected.labels)
            best = HeaderRow(cells, position, known, above >= width and not is_evident)
        above = width
    return best


def missing_header_error(
    path: Path, expected: ExpectedColumns, lines: Iterable[str]
) -> GuardevalError:
    first = next(filter(None, lines), None)
    if first is None:
        return GuardevalError(f"{path} is empty: export it again.")
    if "\0" in first:
        return GuardevalError(f"{path} has NUL bytes, so it is probably UTF-16: save it as UTF-8.")
    names = " or ".join(expected.main)
    return FileLayoutError(
        f"{path} has no column named {names} (it starts {first!r:.120}): rename one",
        "name it under [columns], or list the columns as header if it has none",
    )


def rows_to_records(
    rows: Iterable[tuple[str, Cells]], header: HeaderRow, path: Path, log: ReadNotesAndCounts
) -> Iterator[PlacedRecord]:
    """Turn the filled rows below the header into records, and count those that are left out."""
    names = [as_text(cell).strip() or f"column {n}" for n, cell in enumerate(header.cells, 1)]
    row = f"row {header.position + 1}"
    if header.could_be_data:
        raise FileLayoutError(
            f"{row.capitalize()} of {path} ({', '.join(names):.120}) could be the header or data: "
            "remove the rows above it",
            "name your columns under [columns]",
        )
    refuse_duplicate_columns(names, path)
    if header.position > 0:
        log.notes.append(f"the header is {row}, and the rows above it are left out")
    held, repeats = None, []
    for place, cells in rows:
        if cells == header.cells and last_filled_column_number(cells) > 1:
            repeats.append(place)
            continue
        if held:
            yield held
        held = place, dict(zip(names, cells, strict=False))
    if repeats:
        log.changes["left out as a copy of the header"] += len(repeats)
        log.notes.append(f"rows that repeat the header are left out: {', '.join(repeats):.200}")
    if held and not _is_totals_row_and_add_note(held, log):
        yield held


def _is_totals_row_and_add_note(last: PlacedRecord, log: ReadNotesAndCounts) -> bool:
    """Tell whether the last row only sums up the others. One that may be data is kept."""
    place, record = last
    first, *others = filter(None, (as_text(cell).strip() for cell in record.values()))
    if not (word := _TOTAL.match(first)):
        return False
    is_total = all(map(_COUNT.fullmatch, [first[word.end() :], *others]))
    outcome = "left out as a row of totals" if is_total else "read as data, not as totals"
    log.notes.append(f"the last row ({place}) starts {first!r:.40}, and is {outcome}")
    log.changes["left out as totals"] += is_total
    return is_total
