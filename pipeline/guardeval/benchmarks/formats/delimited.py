"""Read a CSV or TSV file as a stream of records."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from guardeval.benchmarks.formats import grids
from guardeval.benchmarks.formats.layout import ExpectedColumns, FileFormatOptions, FileLayoutError
from guardeval.benchmarks.formats.text import (
    open_decompressed_text,
    row_too_long_error,
    suffix_without_compression,
)
from guardeval.benchmarks.sample import MAX_RECORD_CHARACTERS, ReadNotesAndCounts
from guardeval.benchmarks.values import PlacedRecord, normalize_column_name


def read_delimited(
    path: Path, settings: FileFormatOptions, expected: ExpectedColumns, log: ReadNotesAndCounts
) -> Iterator[PlacedRecord]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    with open_decompressed_text(path, settings.encoding) as file:
        top = list(islice(iter(partial(file.readline, 2**20), ""), grids.HEADER_SEARCH_ROWS))
    dialect, header = _detect_dialect_and_header(top, path, settings, expected)
    delimiter, width = dialect["delimiter"], grids.last_filled_column_number(header.cells)
    labels = [
        n for n, name in enumerate(header.cells) if normalize_column_name(name) in expected.labels
    ]
    doubts = []

    def check_quotes_do_not_join_rows(cells: list[str], lines: str) -> None:
        """Catch two quotes that are meant as text, and join the rows between them in a cell."""
        texts = delimiter.join(cells).split("\n", grids.HEADER_SEARCH_ROWS)[
            : grids.HEADER_SEARCH_ROWS
        ]
        rows = [text.split(delimiter) for text in texts if text.strip()]
        if len(rows) > 1 and all(width <= len(row) <= len(header.cells) for row in rows):
            doubt = f"a quote joins lines {lines}, which each look like a row"
            for cell in (row[place] for row in rows[:-1] for place in labels):
                # The space in "Well, no" shows that it is prose.
                if expected.is_label(cell) and (dialect["skipinitialspace"] or cell[0] != " "):
                    raise csv.Error(doubt)
            if not labels or delimiter == "\t":
                doubts.append(doubt)

    def rows() -> Iterator[tuple[str, list[str]]]:
        reader, line = (
            csv.reader(_read_length_limited_lines(path, settings.encoding), strict=True, **dialect),
            1,
        )
        try:
            for position, cells in enumerate(reader):
                if position > header.position and any(map(str.strip, cells)):
                    if len(cells) < width or any(map(str.strip, cells[width:])):
                        raise csv.Error(f"it has {len(cells)} cells, and the header has {width}")
                    if reader.line_num > line:
                        check_quotes_do_not_join_rows(cells, f"{line} to {reader.line_num}")
                    yield f"line {line}", cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise FileLayoutError(
                f"Line {line} of {path} cannot be read ({error}): give each row a cell for each "
                f"column, put text that contains {delimiter!r}, a quote or a line break in double "
                "quotes, and double the quotes inside it",
                "set quoting = false if quotes are only text",
            ) from error

    yield from grids.rows_to_records(rows(), header, path, log)
    if doubts:
        log.notes.append(
            f"{doubts[0]} (such places: {len(doubts):,}): if they are rows, double the quotes in "
            "that text and put it in double quotes, or set quoting = false in a TOML file"
        )


def _read_length_limited_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_decompressed_text(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_CHARACTERS), ""), 1):
            if len(line) == MAX_RECORD_CHARACTERS:
                raise row_too_long_error(f"line {number}", path)
            yield line


def _detect_dialect_and_header(
    top: list[str], path: Path, settings: FileFormatOptions, expected: ExpectedColumns
) -> tuple[dict[str, Any], grids.HeaderRow]:
    """Take the stated delimiter, or else the one between the header's names."""
    quoting: Any = csv.QUOTE_MINIMAL if settings.quoting else csv.QUOTE_NONE
    delimiters = settings.delimiter or (
        "\t,;|" if suffix_without_compression(path) == ".tsv" else ",;\t|"
    )
    if settings.header:
        first, needed = next(filter(str.strip, top), ""), len(settings.header) - 1
        delimiter = max(delimiters, key=lambda each: first.count(each) >= needed)
        header, is_spaced = grids.HeaderRow(list(settings.header)), False
    else:
        rows = partial(csv.reader, top, quoting=quoting, skipinitialspace=True)
        headers = {
            d: h for d in delimiters if (h := grids.find_header(rows(delimiter=d), expected))
        }
        if not headers:
            raise grids.missing_header_error(path, expected, map(str.strip, top))
        delimiter = max(headers, key=lambda d: (len(headers[d].known), len(headers[d].cells)))
        header = headers[delimiter]
        as_typed = next(islice(csv.reader(top, delimiter=delimiter), header.position, None), [])
        is_spaced = {cell[0] for cell in as_typed[1:] if cell} == {" "}
    return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": is_spaced}, header
