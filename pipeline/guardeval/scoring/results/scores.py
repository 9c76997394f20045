"""What `score` returns. The fields are those of `--format json`; metrics are percent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from pydantic import JsonValue

from guardeval.scoring.results.cells import Average, CellScore
from guardeval.scoring.results.figures import METRICS, Figure, result_as_json_dict
from guardeval.scoring.results.gate import Gate
from guardeval.scoring.results.notes import Note
from guardeval.scoring.results.table import ResultRowsByTable
from guardeval.suite import Task


@dataclass(frozen=True)
class SuiteLayout:
    name: str
    title: str
    columns: dict[Task, list[str]]  # the names of its cells and averages, in order
    published_in: str
    published_note: str


@dataclass(frozen=True)
class Provenance:
    """What an appendix says about a run. The seconds are those of its whole folder."""

    revision: str | None
    settings: dict[str, JsonValue]
    versions: dict[str, list[str]]  # a resumed run can have several of one package
    hardware: list[str]
    precisions: list[str]
    requests: int  # distinct answered ones, behind the scored rows
    prompt_tokens: int | None
    output_tokens: int | None
    median_request_seconds: float | None  # that a server took to reply, under the run's load
    startup_seconds: float | None  # this and the next are summed over workers
    generation_seconds: float | None
    guard_source: str | None
    citations: list[str]


@dataclass(frozen=True)
class Scores:
    run: str
    model: str
    guard: str
    rules: dict[str, JsonValue]
    cells: list[CellScore]
    averages: list[Average]
    headline: Average | None  # null in a run with none of the suite's benchmarks
    notes: list[Note]
    by: str | None  # the breakdown's columns, with commas between
    breakdown: list[CellScore]
    overall: Average  # the headline, or the average of what was run where that is less
    suite: SuiteLayout
    provenance: Provenance
    target_fpr: float | None = None  # what the cells' `at_fpr` was asked for
    gate: Gate | None = None  # with --require
    # In JSON, each under its own name.
    tables: ResultRowsByTable = field(default_factory=ResultRowsByTable)

    @property
    def weak_spots(self) -> list[Any]:
        return self.tables.named("weak_spots")

    @property
    def categories(self) -> list[Any]:
        return self.tables.named("categories")

    @property
    def excluded(self) -> list[Any]:
        return self.tables.named("excluded")

    @property
    def robustness(self) -> list[Any]:
        return self.tables.named("robustness")

    @property
    def streaming(self) -> list[Any]:
        return self.tables.named("streaming")

    @property
    def complete(self) -> bool:
        return all(cell.complete and not cell.not_sampled for cell in self.cells)

    @property
    def overall_spans_several_tables(self) -> bool:
        """Whether `overall` covers several tables, so that none of them shows it already."""
        tables = {(cell.task, cell.in_suite) for cell in self.cells if cell.weight}
        return self.overall.scope == "subset" and len(tables) > 1

    def to_frame(self) -> pl.DataFrame:
        """Give the cells as a frame, with a row for each."""
        return pl.DataFrame(map(result_as_json_dict, self.cells), infer_schema_length=None)

    def metrics(self) -> dict[str, float]:
        """Give the figures as a flat dictionary, with names that W&B and MLflow both accept.

        Keys read `headline`, `overall`, `prompt/average/all`, `prompt/ToxicChat/f1` and
        `robustness/prompt/ToxicChat/typos/missed`. Those of a --precision sample begin with
        `estimate/`.
        """
        found = tracker_metrics_for_score_and_averages(
            self.overall.figure, "overall", self.averages
        )
        if self.headline:
            found |= tracker_metrics_for_score_and_averages(self.headline.figure, "headline", [])
        prefixes: set[str] = set()
        for cell in (*self.cells, *self.breakdown):
            group = [cell.by, cell.group or "none"] if cell.by else []
            prefix = _reserve_unique_tracker_key_prefix(
                [cell.task, cell.benchmark, *group], prefixes
            )
            # A tracker has no place for a caveat, so an incomplete cell gives only its counts.
            names = _TRACKED_COUNTS + (_TRACKED_FIGURES if cell.complete else ())
            found |= {f"{prefix}/{name}": getattr(cell, name) for name in names}
            if cell.at_fpr and cell.complete:
                found |= {
                    f"{prefix}/at_fpr/{k}": v for k, v in result_as_json_dict(cell.at_fpr).items()
                }
        incomplete = {(cell.task, cell.benchmark) for cell in self.cells if not cell.complete}
        for table, rows in self.tables.items():
            for row in rows:
                prefix = _reserve_unique_tracker_key_prefix(
                    [table.name, *table.row_key(row)], prefixes
                )
                is_complete = row.complete and (row.task, row.benchmark) not in incomplete
                found |= {
                    f"{prefix}/{name}": value
                    for name, value in result_as_json_dict(row).items()
                    if type(value) is int or (isinstance(value, float) and is_complete)
                    if name not in table.keys
                }
        prefix = "estimate/" * any(cell.not_sampled for cell in self.cells)
        return {prefix + key: float(value) for key, value in found.items() if value is not None}


_TRACKED_COUNTS: tuple[str, ...] = ("rows", "missing", "errors", "unparsed", "flagged")
_TRACKED_COUNTS += ("labelled",)
_TRACKED_FIGURES: tuple[str, ...] = (
    *METRICS,
    "f1_low",
    "f1_high",
    "auprc",
    "auroc",
    "mean_output_tokens",
)
_TRACKED_FIGURES += ("flag_rate", "prevalence")


def tracker_metrics_for_score_and_averages(
    figure: Figure, name: str, averages: Iterable[Average]
) -> dict[str, float | None]:
    """Name a run's main figure and its averages for an experiment tracker, such as W&B."""
    found = {
        f"{each.task}/average/{_sanitise_metric_key(each.scope)}": each.value for each in averages
    }
    return dict(zip((name, f"{name}_low", f"{name}_high"), figure, strict=True)) | found


def _reserve_unique_tracker_key_prefix(parts: Iterable[object], taken: set[str]) -> str:
    prefix = "/".join(_sanitise_metric_key("all" if part is None else str(part)) for part in parts)
    while prefix in taken:  # two names differed only in their punctuation
        prefix += "_"
    taken.add(prefix)
    return prefix


def _sanitise_metric_key(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)
