"""Pair a file's own variants with the rows that they vary."""

import re
from collections.abc import Iterable

from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import Record, as_text, value_by_normalized_column_name
from guardeval.errors import GuardevalError


class VariantParentIndex:
    def __init__(
        self, spec: BenchmarkSpec, rows: Iterable[tuple[Record, bool]], origin: str
    ) -> None:
        """Index the rows, each given with whether it passes the filter."""
        self._id, self._variant_of = spec.extra.get("id", "id"), str(spec.columns.variant_of)
        self._rows: dict[str, str] = {}  # id -> the id of the row that it varies
        self._kept: set[str] = set()
        for row, is_kept in rows:
            row_id = _read_row_id(row, self._id)
            if not row_id or row_id in self._rows:
                problem = f"two rows with the id {row_id:.40}" if row_id else "a row with no id"
                raise GuardevalError(
                    f"{origin} has {problem}, and columns.variant_of needs one for each: fill in "
                    "the column id, or name another as extra.id in the TOML file."
                )
            self._rows[row_id] = _read_row_id(row, self._variant_of)
            if is_kept:
                self._kept.add(row_id)

    def parent_and_root_ids(self, row: Record) -> tuple[str | None, str]:
        """Give the id of the row that this one varies, and of the first of their family."""
        line = [_read_row_id(row, self._id)]
        while (above := self._rows[line[-1]]) not in ("", "nan", "NaN", line[-1]):
            if above not in self._rows:
                raise ValueError(
                    f"{self._variant_of} leads to the id {above:.40}, which no row has: fix it"
                )
            if above in line or len(line) > 100:
                raise ValueError(f"{self._variant_of} leads to no original: leave it blank in one")
            line.append(above)
        return line[1] if line[1:] and line[1] in self._kept else None, line[-1]


def _read_row_id(row: Record, column: str) -> str:
    """Read an id as store.ids does, since pandas writes 7 as 7.0 in a column with gaps."""
    return re.sub(
        r"^(\d+)\.0$", r"\1", as_text(value_by_normalized_column_name(row, column)).strip()
    )
