"""One run's tables."""

from collections.abc import Sequence

from pipeline.reporting.table import (
    NOTHING,
    SECTIONS,
    Figure,
    Table,
    f1_text,
    name_of,
    number,
    span,
)
from pipeline.scoring.results import CellScore, Scores

# Heading, field, number format. The first four and F1 fill a terminal of 80 columns.
_ALWAYS = (
    ("Rows", "rows", ","),
    ("Unparsed", "unparsed", ","),
    ("Errors", "errors", ","),
    ("Missing", "missing", ","),
)
_WHERE_KNOWN = (
    ("Precision", "precision", ".1f"),
    ("Recall", "recall", ".1f"),
    ("FPR", "false_positive_rate", ".1f"),
    ("Accuracy", "accuracy", ".1f"),
    ("Tokens/row", "mean_output_tokens", ".0f"),
    ("Cut off", "cut_off", ","),
    ("AUPRC", "auprc", ".1f"),
    ("AUROC", "auroc", ".1f"),
    ("ECE", "calibration_error", ".1f"),
)


def score_tables(scores: Scores) -> list[Table]:
    tables = []
    for section in SECTIONS:
        notes = section.notes(scores)
        if section.is_shown(scores):
            figures = section.figures(scores)
            tables.append(measures_table(f"{section.title}: {scores.model}", figures, notes))
        groups = [
            cell
            for cell in scores.breakdown
            if (cell.task, cell.in_suite) == (section.task, section.in_suite)
        ]
        if groups:
            caveats = [n.text for n in scores.notes if n.caveat and n.text in notes]
            tables.append(measures_table(f"{section.title}, by {scores.by}", groups, caveats))
    return tables


def measures_table(title: str, figures: Sequence[Figure], notes: list[str]) -> Table:
    lines = [
        ("F1", [f1_text(figure) for figure in figures]),
        ("95% interval", [span(figure.f1_low, figure.f1_high) for figure in figures]),
    ]
    for measure in (*_ALWAYS, *_WHERE_KNOWN):
        heading, field, style = measure
        values = [
            number(getattr(figure, field), style) if isinstance(figure, CellScore) else ""
            for figure in figures
        ]
        if set(values) - {"", NOTHING}:
            lines.append((heading, values))
    return Table(title, [name_of(figure) for figure in figures], lines, notes)
