"""A run's status in each `--format`."""

import json
from dataclasses import asdict
from datetime import timedelta

import polars as pl

from pipeline.cluster.status import STATES, Status
from pipeline.reporting.spreadsheets import csv_text
from pipeline.reporting.table import Table
from pipeline.reporting.text_formats import as_text
from pipeline.terminal import printable


def render_status(status: Status, format: str) -> str:
    lines = [*status.benchmarks, status.total]
    if format == "json":
        return json.dumps(asdict(status), indent=2) + "\n"
    if format == "csv":
        return printable(csv_text(pl.DataFrame(lines)))
    counts = [
        name
        for name in ("rows", *STATES)
        if name != "not_applicable" or status.total.not_applicable
    ]
    table = Table(
        title=f"{status.model} in {status.run}",
        columns=[name.replace("_", " ").capitalize() for name in counts],
        lines=[(each.benchmark, [f"{getattr(each, n):,}" for n in counts]) for each in lines],
        notes=_notes(status),
        turn=False,
    )
    return as_text([table], format)


def _notes(status: Status) -> list[str]:
    notes = []
    if status.requests_per_second and status.seconds_since_last_result is not None:
        ago = _clock(status.seconds_since_last_result)
        notes.append(f"{status.requests_per_second:,.2f} requests a second, until {ago} ago.")
    if status.seconds_left:
        notes.append(f"Time left at that rate: {_clock(status.seconds_left)}.")
    if status.total.missing:
        notes.append(
            f"Rows missing: {status.total.missing:,}. If no worker is running or queued,"
            " the same command again generates them."
        )
    notes += [f"A worker did not start: {cause}" for cause in status.failures_to_start]
    if status.errors:
        notes.append("The commonest errors, which --retry-errors runs again:")
    return notes + [f"{each.rows:,} like: {each.message}" for each in status.errors]


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
