"""A difference's counts of rows, which the report links to those rows."""

from guardeval.reporting.formats.table import TableEntry, number
from guardeval.scoring.results.comparison import Difference


def linked_count_entry(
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
    return TableEntry(number(count, ","), view=view if count else None)
