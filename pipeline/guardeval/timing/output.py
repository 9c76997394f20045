"""A measurement in each format."""

import polars as pl

from guardeval.reporting.formats.choice import render_in_format
from guardeval.reporting.formats.table import Table, format_number
from guardeval.store.latency import Latency
from guardeval.timing.options import PRICE_UNITS


def render_latency(latency: Latency, format: str) -> str:
    records = [each.model_dump() for each in latency.loads]
    loads = pl.DataFrame(records)
    shown = {"p50 ms": ("p50_ms", ",.1f"), "p95 ms": ("p95_ms", ",.1f")}
    shown["Requests a second"] = ("requests_per_second", ",.1f")
    if (loads["rows_per_second"] < 0.999 * loads["requests_per_second"]).any():
        shown["Rows a second"] = ("rows_per_second", ",.1f")
    shown |= {"Cost of 1,000 rows": ("cost_per_1000_rows", ".4g"), "Rows": ("rows", ",")}
    if loads["errors"].sum():
        shown["Errors"] = ("errors", ",")
    columns = {
        heading: [format_number(value, style) for value in loads[name]]
        for heading, (name, style) in shown.items()
    }
    notes = [f"On {latency.hardware}, with rows of {', '.join(latency.benchmarks)}."]
    if latency.price:
        prices = (f"{amount:g} for {PRICE_UNITS[unit]}" for unit, amount in latency.price.items())
        notes.append(f"The costs assume a price of {'; '.join(prices)}.")
    names = [f"{each.concurrency} in flight" for each in latency.loads]
    title = f"Time to the verdict: {latency.model}"
    table = Table.from_columns(title, names, columns, notes + latency.notes)
    return render_in_format(
        format, fields=latency.model_dump(mode="json"), records=records, tables=[table]
    )
