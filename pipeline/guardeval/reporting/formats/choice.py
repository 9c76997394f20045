"""The one place that turns results into the text that `--format` asks for."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from guardeval.reporting.formats.spreadsheets import to_spreadsheet_safe_csv
from guardeval.reporting.formats.table import Table
from guardeval.reporting.formats.text_formats import render_tables
from guardeval.scoring.results.figures import result_as_json_dict
from guardeval.scoring.results.gate import Gate
from guardeval.terminal import escape_control_characters


def render_in_format(
    format: str,
    *,
    fields: Mapping[str, Any],
    records: Iterable[Mapping[str, Any]],
    tables: Iterable[Table],
    gate: Gate | None = None,
) -> str:
    """Write the `fields` as JSON, the `records` as CSV, or the `tables` in any other format.

    A gate's verdict and reasons come first in each.
    """
    if format == "json":
        verdict: dict[str, Any] = {"gate": result_as_json_dict(gate)} if gate else {}
        return json.dumps({**verdict, **fields}, indent=2, allow_nan=False) + "\n"
    if format == "csv":
        verdict = {"gate": gate.verdict, "gate_reasons": " ".join(gate.failures)} if gate else {}
        rows = [{**verdict, **record} for record in records]
        return escape_control_characters(
            to_spreadsheet_safe_csv(pl.DataFrame(rows, infer_schema_length=None))
        )
    return render_tables([gate_verdict_as_table(gate), *tables] if gate else tables, format)


def gate_verdict_as_table(gate: Gate) -> Table:
    return Table.from_title_and_notes(f"The gate {gate.verdict}", [*gate.failures, gate.judged])
