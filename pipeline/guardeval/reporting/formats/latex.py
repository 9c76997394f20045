"""Draws LaTeX tables that fit a two-column paper's page. Names and notes stay text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from guardeval.reporting.formats.table import Table, TableEntry, to_printable_single_line

PAGE_POINTS = 6.875 * 72.27
_LINES_A_PAGE = 60  # of small type, with room left for a caption
_LETTERS_A_LINE = 120
_LEAST_PADDING, _MOST_PADDING = 2.5, 8.0  # points on each side of a column
_WRAPS = [(heading, entry) for entry in (48, 26) for heading in (40, 11, 7)]  # letters
_STYLES = {"best": "textbf", "second": "underline"}
_SPECIAL = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # options of a line's closing \\
}
# On a narrower page, the table is scaled down if the document has loaded graphicx.
_PLACE_BOX = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth"
    r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0\par"
)
_MINUS = re.compile(r"(?<![^ (])-(?=\d)")
# Upper bounds in 8-point Computer Modern, which is wider than Times. Other letters take 7.1.
_POINTS = {
    letter: points
    for letters, points in {
        "ijlf.,:": 2.6,
        " -": 2.9,
        "trsI()": 3.4,
        "acegoz0123456789*/": 4.3,
        "bdhknpquvxyS": 4.8,
        "BEFLPRTCZw": 6.3,
        "MW": 8.8,
    }.items()
    for letter in letters
}


def render_latex_table_floats(
    panels: Sequence[Table], caption: str, notes: Sequence[str], label: str = ""
) -> str:
    """Stack the panels under a caption. What a page has no room for continues in another float."""
    room = max(20, _LINES_A_PAGE - sum(1 + len(note) // _LETTERS_A_LINE for note in notes))
    blocks = (
        block
        for panel in panels
        for block in panel.wrap_and_split_to_fit(_entry_width_in_points, PAGE_POINTS, _WRAPS)
    )
    pages: list[list[Table]] = [[]]
    for piece in (piece for block in blocks for piece in _split_table_by_height(block, room)):
        if pages[-1] and sum(map(_table_height_in_lines, [*pages[-1], piece])) > room:
            pages.append([])
        pages[-1].append(piece)
    floats = []
    for number, page in enumerate(pages):
        text = [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_escape_with_word_breaks(caption)}{' (continued)' if number else ''}}}",
            *([rf"\label{{{label}}}"] if label and not number else []),
            r"\footnotesize",
            *(line for piece in page for line in _tabular_lines(piece)),
        ]
        if notes and page is pages[-1]:
            text += [
                r"\smallskip\raggedright",
                *(rf"{_escape_with_word_breaks(note)}\par" for note in notes),
            ]
        floats.append("\n".join([*text, r"\end{table*}"]))
    return "\n\n".join(floats)


def _split_table_by_height(table: Table, room: int) -> Iterator[Table]:
    """Cut a table into pieces of at most `room` lines of type, which each repeat the headings."""
    piece = replace(table, rows=[])
    for row in table.rows:
        if piece.rows and _table_height_in_lines(replace(piece, rows=[*piece.rows, row])) > room:
            yield piece
            piece = replace(table, rows=[])
        piece.rows.append(row)
    yield piece


def _table_height_in_lines(table: Table) -> int:
    """Count lines of type. The rules and spaces of a table take two, and a group's title two."""
    texts = [table.headings, *([entry.text for entry in row] for row in table.rows)]
    body = sum(1 + max(text.count("\n") for text in row) for row in texts)
    return 2 + bool(table.title) + 2 * len({row[0].group for row in table.rows} - {""}) + body


def _tabular_lines(table: Table) -> Iterator[str]:
    count = len(table.headings)
    spare = max(0, PAGE_POINTS - sum(table.column_widths(_entry_width_in_points))) / (2 * count)
    yield rf"\medskip\setlength{{\tabcolsep}}{{{min(_LEAST_PADDING + spare, _MOST_PADDING):.2f}pt}}"
    yield rf"\sbox0{{\begin{{tabular}}{{l{'r' * (count - 1)}}}"
    if table.title:
        yield rf"\multicolumn{{{count}}}{{c}}{{\textbf{{{_escape_latex(table.title)}}}}} \\"
    yield r"\toprule"
    yield _latex_row(list(map(TableEntry, table.headings)))
    for group, rows in groupby(table.rows, key=lambda row: row[0].group):
        if group:
            yield r"\midrule"
            yield rf"\multicolumn{{{count}}}{{c}}{{\textit{{{_escape_latex(group)}}}}} \\"
        yield r"\midrule"
        yield from map(_latex_row, rows)
    yield r"\bottomrule"
    yield r"\end{tabular}}%"
    yield _PLACE_BOX


def _latex_row(row: Sequence[TableEntry]) -> str:
    texts = [_escape_and_stack_lines(row[0].text, "l")]
    for entry in row[1:]:
        text = _MINUS.sub("$-$", _escape_and_stack_lines(entry.text, "r"))
        texts.append(rf"\{_STYLES[entry.mark]}{{{text}}}" if entry.mark in _STYLES else text)
    return " & ".join(texts) + r" \\"


def _entry_width_in_points(entry: TableEntry) -> float:
    lines = _MINUS.sub("+", entry.text).split("\n")
    longest = max(sum(_POINTS.get(letter, 7.1) for letter in line) for line in lines)
    return 2 * _LEAST_PADDING + longest * (1.16 if entry.mark == "best" else 1)


def _escape_and_stack_lines(text: str, side: str) -> str:
    lines = list(map(_escape_latex, text.split("\n")))
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[c]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _escape_with_word_breaks(text: str) -> str:
    """Let a line end inside a long word, such as a model's path."""
    words = (
        r"\hfil\penalty0\hfilneg{}".join(map(_escape_latex, re.findall(".{1,12}", word)))
        if len(word) > 24
        else _escape_latex(word)
        for word in to_printable_single_line(text).split()
    )
    return " ".join(words)


def _escape_latex(text: str) -> str:
    escaped = "".join(
        _SPECIAL.get(character, character) for character in to_printable_single_line(text)
    )
    return re.sub("-(?=-)", "-{}", escaped)  # or --limit would print with a dash
