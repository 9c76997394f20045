"""Scores and comparisons in each `--format`."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from pipeline.reporting.comparison_tables import comparison_tables, published_name
from pipeline.reporting.score_tables import score_tables, terminal_tables
from pipeline.reporting.spreadsheets import csv_text
from pipeline.reporting.table import SECTIONS, Section, name_of
from pipeline.reporting.text_formats import as_text
from pipeline.scoring.results import Comparison, Scores
from pipeline.terminal import printable


def render_scores(scores: Scores, format: str) -> str:
    if format == "json":
        return _json(asdict(scores) | {"complete": scores.complete})
    if format == "csv":
        return _csv(_score_records(scores))
    return as_text((terminal_tables if format == "table" else score_tables)(scores), format)


def render_comparison(comparison: Comparison, format: str) -> str:
    if format == "json":
        flips = comparison.flips.select("run", "task", "benchmark", "row", "flip").to_dicts()
        return _json(asdict(replace(comparison, flips=pl.DataFrame())) | {"flips": flips})
    if format == "csv":
        return _csv(_comparison_records(comparison))
    return as_text(comparison_tables(comparison), format)


def _json(fields: dict[str, Any]) -> str:
    return json.dumps(fields, indent=2, allow_nan=False) + "\n"


def _csv(records: Iterable[dict[str, Any]]) -> str:
    return printable(csv_text(pl.DataFrame(list(records), infer_schema_length=None)))


def _score_records(scores: Scores) -> Iterable[dict[str, Any]]:
    for section in SECTIONS:
        notes = " ".join(section.notes(scores))
        groups = [cell for cell in scores.breakdown if Section(cell.task, cell.in_suite) == section]
        for figure in (*section.figures(scores), *groups):
            named = {"task": figure.task, "benchmark": name_of(figure)}
            yield named | asdict(figure) | {"notes": notes}


def _comparison_records(comparison: Comparison) -> Iterable[dict[str, Any]]:
    differences = {
        (each.run, each.task, each.in_suite, each.benchmark): asdict(each)
        for each in (*comparison.cells, *comparison.averages)
    }
    distances: dict[tuple[object, ...], float | None] = {
        (e.run, e.task, True, e.benchmark): e.distance for e in comparison.distances
    }
    for section in SECTIONS:
        for scores in comparison.runs:
            notes = " ".join([*(note.text for note in comparison.notes), *section.notes(scores)])
            for figure in section.figures(scores):
                key = (scores.run, section.task, section.in_suite, name_of(figure))
                yield {
                    "task": section.task,
                    "benchmark": name_of(figure),
                    "run": scores.run,
                    **{name: getattr(figure, name) for name in ("f1", "f1_low", "f1_high")},
                    **differences.get(key, {}),
                    "distance_from_published": distances.get(key),
                    "notes": notes,
                }
    for each in comparison.published:
        name = published_name(each)
        yield {"task": each.task, "benchmark": each.benchmark, "run": name, "f1": each.f1}
