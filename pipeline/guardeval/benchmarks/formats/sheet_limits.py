"""Refuse a workbook that would fill the memory: calamine lays a sheet out whole, gaps included."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

from guardeval.errors import GuardevalError

MAX_XLSX_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_EMPTY_CELLS = 5_000_000
# A cell that only has a style closes its own tag, and takes no memory.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')


def refuse_oversized_workbook(path: Path) -> None:
    if path.stat().st_size > MAX_XLSX_BYTES:
        raise GuardevalError(f"{path} is over {MAX_XLSX_BYTES >> 20} MiB: save it as CSV.")
    with ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES:
        raise GuardevalError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB: save as CSV.")


def refuse_huge_sparse_sheets(path: Path, names: Collection[str]) -> None:
    with ZipFile(path) as archive:
        for name, member in _sheet_names_and_xml_paths(archive):
            if name not in names:
                continue
            with archive.open(member) as sheet:
                column, row, filled = _measure_filled_range(sheet)
            if _column_letters_to_number(column) * row - filled > MAX_EMPTY_CELLS:
                raise GuardevalError(
                    f"The sheet {name!r} of {path} reaches to {column}{row}, with over "
                    f"{MAX_EMPTY_CELLS:,} empty cells: delete stray cells outside the table, "
                    "or save it as CSV."
                )


def _sheet_names_and_xml_paths(archive: ZipFile) -> Iterator[tuple[str, str]]:
    """Yield each sheet's name, and its file in the archive."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for target in (targets[link] for key, link in sheet.items() if key.endswith("}id")):
            yield sheet.attrib["name"], "xl/" + target.removeprefix("/").removeprefix("xl/")


def _measure_filled_range(sheet: IO[bytes]) -> tuple[str, int, int]:
    """Find the last filled column and row, and how many cells are filled."""
    columns, last_row, filled, rest = {b"A"}, 0, 0, b""
    while block := sheet.read(2**20):
        text = rest + block
        end = text.rfind(b"</") + 2  # no cell's opening tag is cut there
        cells, rest = _FILLED_CELL.findall(text, 0, end), text[end:][-1000:]
        columns.update(column for column, _ in cells)
        last_row = max([last_row, *(int(row) for _, row in cells)])
        filled += len(cells)
    return (
        max((column.decode() for column in columns), key=_column_letters_to_number),
        last_row,
        filled,
    )


def _column_letters_to_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))
