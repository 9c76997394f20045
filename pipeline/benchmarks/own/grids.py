"""CSV, TSV and xlsx: rows of cells under a header, which need not be the first row."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from pipeline.benchmarks.own.columns import roles_by_column
from pipeline.benchmarks.own.spec import Spec
from pipeline.benchmarks.own.values import PlacedRecord, as_text, column_key
from pipeline.benchmarks.sample import MAX_RECORD_CHARACTERS
from pipeline.errors import GuardevalError

MAX_XLSX_BYTES = 64 * 2**20  # a sheet is read whole
_HEADER_WITHIN = 50
Cells = Sequence[object]


class _Header(NamedTuple):
    roles: int  # how many of its names are known
    position: int
    cells: Cells


def read_delimited(path: Path, spec: Spec) -> Iterator[PlacedRecord]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    # Line ends are translated inside cells too, so a file saved on Windows gives the same rows.
    with path.open(encoding=spec.encoding) as file:
        separator, spaced, header = _dialect(list(islice(file, _HEADER_WITHIN)), path, spec)
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=True)
        names = _names(header.cells, path)
        needed = max(index for index, cell in enumerate(header.cells) if as_text(cell).strip()) + 1
        line = 1
        try:
            for position, cells in enumerate(reader):
                if position > header.position and any(map(str.strip, cells)):
                    if len(cells) < needed or any(map(str.strip, cells[needed:])):
                        raise csv.Error(f"it has {len(cells)} cells, and the header has {needed}")
                    yield f"line {line}", dict(zip(names, cells, strict=False))
                line = reader.line_num + 1
        except csv.Error as error:
            raise GuardevalError(
                f"Line {line} of {path} cannot be read ({error}): give each row a cell for each "
                f"column, put text that holds {separator!r}, a quote or a line break in double "
                "quotes, and double the quotes inside it."
            ) from error


def _dialect(top: list[str], path: Path, spec: Spec) -> tuple[str, bool, _Header]:
    """The header shows the separator, and whether a space after it belongs to the text."""
    headers = {}
    for separator in ("\t" if path.suffix.lower() == ".tsv" else ",", *",;\t|"):
        rows = csv.reader(top, delimiter=separator, skipinitialspace=True)
        if header := _find_header(rows, spec):
            headers[separator] = header
    if not headers:
        raise _no_header(path, spec, map(str.strip, top))
    separator = max(headers, key=lambda each: (headers[each].roles, len(headers[each].cells)))
    header = headers[separator]
    as_typed = next(islice(csv.reader(top, delimiter=separator), header.position, None), [])
    starts = {cell[0] for cell in as_typed[1:] if cell}
    return separator, starts == {" "}, header


def read_workbook(path: Path, spec: Spec) -> Iterator[PlacedRecord]:
    if path.stat().st_size > MAX_XLSX_BYTES:
        raise GuardevalError(f"{path} is over {MAX_XLSX_BYTES >> 20} MiB: save it as CSV.")
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {name: book.get_sheet_by_name(name) for name in _sheet_names(book, path, spec)}
    except CalamineError as error:
        raise GuardevalError(f"{path} is not a workbook ({error}): save it again.") from error
    tops = {name: sheet.to_python(False, _HEADER_WITHIN) for name, sheet in sheets.items()}
    headers = {name: header for name, top in tops.items() if (header := _find_header(top, spec))}
    if not headers:
        rows = (", ".join(filter(None, map(as_text, row))) for top in tops.values() for row in top)
        raise _no_header(path, spec, rows)
    if len(headers) > 1:
        raise GuardevalError(
            f"{path} has a table in several sheets ({', '.join(headers)}): "
            'choose one with sheet = "NAME" in a TOML file.'
        )
    ((name, header),) = headers.items()
    names = _names(header.cells, path)
    for position, cells in enumerate(sheets[name].to_python(skip_empty_area=False)):
        if position > header.position and any(as_text(cell).strip() for cell in cells):
            yield f"row {position + 1}", dict(zip(names, cells, strict=False))


def _sheet_names(book: CalamineWorkbook, path: Path, spec: Spec) -> list[str]:
    if spec.sheet is None:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]
    if spec.sheet not in book.sheet_names:
        known = ", ".join(book.sheet_names)
        raise GuardevalError(f"{path} has no sheet {spec.sheet!r}: choose one of {known}.")
    return [spec.sheet]


def _find_header(rows: Iterable[Cells], spec: Spec) -> _Header | None:
    """The first of the rows that name the most known columns: a title may name one by chance."""
    roles = roles_by_column(spec)
    best = None
    for position, cells in enumerate(rows):
        found = {roles[key] for key in map(column_key, cells) if key in roles}
        if found & {"prompt", "image"} and (best is None or len(found) > best.roles):
            best = _Header(len(found), position, cells)
    return best


def _names(header: Cells, path: Path) -> list[str]:
    names = [as_text(cell).strip() or f"column {index}" for index, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GuardevalError(f"{path} has two columns named {repeated[0]!r}: rename one.")
    return names


def _no_header(path: Path, spec: Spec, lines: Iterable[str]) -> GuardevalError:
    first = next(filter(None, lines), None)
    if first is None:
        return GuardevalError(f"{path} is empty: export it again.")
    if "\0" in first:
        return GuardevalError(f"{path} has NUL bytes, as UTF-16 has: save it as UTF-8.")
    return GuardevalError(
        f"{path} has no column named {spec.columns.prompt or 'prompt'} or "
        f"{spec.columns.image or 'image'} (it starts {first!r:.120}): "
        "rename one, or name it under [columns] in a TOML file."
    )
