"""A difference's counts of rows, which the report links to those rows."""

from guardeval.reporting.formats.table import TableEntry, format_number
from guardeval.scoring.results.comparison import Difference


def count_with_link_to_rows(
    difference: Difference, field: str, run: int, kind: str | None = None
) -> TableEntry:
    """`kind` is the sample browser's filter for these rows, if its name is not the field's."""
    if difference.scope:  # an average counts no rows
        return TableEntry("")
    view = {
        "benchmark": f"{difference.task}:{difference.dataset}",
        "run": run,
        "kind": kind or field,
    }
    view |= {"column": difference.by, "value": difference.group} if difference.by else {}
    count = getattr(difference, field)
    return TableEntry(format_number(count, ","), view=view if count else None)
