"""Read an xlsx sheet as a stream of records."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile
from zlib import error as DamagedZipMember

import python_calamine as calamine

from guardeval.benchmarks.formats import grids
from guardeval.benchmarks.formats.layout import ExpectedColumns, FileFormatOptions, FileLayoutError
from guardeval.benchmarks.formats.sheet_limits import (
    refuse_huge_sparse_sheets,
    refuse_oversized_workbook,
)
from guardeval.benchmarks.sample import ReadNotesAndCounts
from guardeval.benchmarks.values import PlacedRecord, as_text
from guardeval.errors import GuardevalError


def read_workbook(
    path: Path, settings: FileFormatOptions, expected: ExpectedColumns, log: ReadNotesAndCounts
) -> Iterator[PlacedRecord]:
    try:
        refuse_oversized_workbook(path)
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        names = _sheet_names_to_read(book, path, settings.sheet)
        refuse_huge_sparse_sheets(path, names)
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    except (calamine.CalamineError, BadZipFile, DamagedZipMember, ParseError, KeyError) as error:
        raise GuardevalError(f"{path} is not a workbook ({error}): save it as xlsx.") from error
    tops = {
        name: sheet.to_python(False, grids.HEADER_SEARCH_ROWS) for name, sheet in sheets.items()
    }
    given = grids.HeaderRow(list(settings.header)) if settings.header else None
    headers = {
        name: h
        for name, top in tops.items()
        if top and (h := given or grids.find_header(top, expected))
    }
    if not headers:
        rows = (", ".join(filter(None, map(as_text, row))) for top in tops.values() for row in top)
        raise grids.missing_header_error(path, expected, rows)
    if len(headers) > 1:
        raise FileLayoutError(
            f"{path} has a table in several sheets ({', '.join(headers)}): keep one",
            'choose one with sheet = "NAME"',
        )
    ((name, header),) = headers.items()
    yield from grids.rows_to_records(
        _non_empty_sheet_rows(sheets[name], header.position + 1), header, path, log
    )


def _non_empty_sheet_rows(
    sheet: calamine.CalamineSheet, first: int
) -> Iterator[tuple[str, grids.Cells]]:
    """Give the filled rows from `first` on. A cell merged down several rows belongs to each."""
    grid = sheet.to_python(skip_empty_area=False)
    filled = {n for n in range(first, len(grid)) if any(as_text(cell).strip() for cell in grid[n])}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        if top in filled and column < len(grid[top]):
            for row in grid[top + 1 : bottom + 1]:
                row[column] = grid[top][column]
    return ((f"row {position + 1}", grid[position]) for position in sorted(filled))


def _sheet_names_to_read(
    book: calamine.CalamineWorkbook, path: Path, sheet: str | None
) -> list[str]:
    if sheet is None:
        shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        return [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]
    if sheet not in book.sheet_names:
        known = ", ".join(book.sheet_names)
        raise GuardevalError(f"{path} has no sheet {sheet!r}: choose one of {known}.")
    return [sheet]
