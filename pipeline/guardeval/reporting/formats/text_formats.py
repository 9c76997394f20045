"""Draws tables as terminal text, Markdown or LaTeX. Names and notes stay text in each."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

from rich.cells import cell_len

from guardeval.reporting.formats.latex import render_latex_table_floats
from guardeval.reporting.formats.table import (
    Table,
    TableEntry,
    drop_repeated_notes,
    to_printable_single_line,
)

WIDTH = 80
_GAP = 2
_WRAPS = [(heading, WIDTH) for heading in (WIDTH, 18, 12)]  # letters of a heading and an entry


def render_tables(tables: Iterable[Table], format: str) -> str:
    if format == "latex":  # a float is quoted alone, so each has all its notes
        texts = [
            render_latex_table_floats(
                [replace(t, title="")] if t.headings else [], t.title, t.notes
            )
            for t in tables
        ]
    else:
        texts = list(
            map(
                _render_terminal_table if format == "table" else _render_markdown_table,
                drop_repeated_notes(tables),
            )
        )
    return "\n\n".join(texts) + "\n"


def _render_terminal_table(table: Table) -> str:
    table = table.transposed() if table.transposed_in_terminal else table
    blocks = (
        table.wrap_and_split_to_fit(_entry_width, WIDTH + _GAP, _WRAPS) if table.headings else []
    )
    body = [f"{_align_columns(block)}\n" for block in blocks]
    notes = [_wrap_paragraph(note, "  ") for note in table.notes]
    return "\n".join([_wrap_paragraph(table.title, ""), "=" * WIDTH, *body, *notes]).rstrip()


def _align_columns(table: Table) -> str:
    name_width, *widths = map(int, table.column_widths(_entry_width))
    lines = []
    for row in [table.headings, *([entry.text for entry in row] for row in table.rows)]:
        for name, *texts in zip_longest(*(text.split("\n") for text in row), fillvalue=""):
            padded = (" " * (w - cell_len(t)) + t for t, w in zip(texts, widths, strict=True))
            lines.append(name + " " * (name_width - _GAP - cell_len(name)) + "".join(padded))
    return "\n".join(map(str.rstrip, lines))


def _entry_width(entry: TableEntry) -> int:
    return _GAP + max(map(cell_len, entry.text.split("\n")))


def _wrap_paragraph(text: str, indent: str) -> str:
    return textwrap.fill(
        to_printable_single_line(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False
    )


def _render_markdown_table(table: Table) -> str:
    rule = [":--", *["--:"] * (len(table.headings) - 1)]
    rows = [
        [
            f"**{_escape_markdown(e.text)}**" if e.mark == "best" else _escape_markdown(e.text)
            for e in row
        ]
        for row in table.rows
    ]
    header = list(map(_escape_markdown, table.headings))
    body = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]) if header else ""
    notes = "\n".join(f"- {_escape_markdown(note)}" for note in table.notes)
    return "\n\n".join(filter(None, [f"### {_escape_markdown(table.title)}", body, notes]))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", to_printable_single_line(text))
