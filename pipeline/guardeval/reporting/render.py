"""Scores and comparisons in each `--format`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from guardeval.reporting.formats.choice import render_in_format
from guardeval.reporting.formats.table import Table
from guardeval.reporting.layouts.comparison_tables import comparison_tables, ranking_table
from guardeval.reporting.layouts.score_tables import score_tables
from guardeval.reporting.layouts.sections import SECTIONS, result_display_name
from guardeval.reporting.layouts.side_by_side import published_model_name_with_paper
from guardeval.reporting.same_rows import compare_if_any_rows_shared
from guardeval.scoring.comparison.ranking import rank_runs
from guardeval.scoring.results.cells import Average, CellScore
from guardeval.scoring.results.comparison import Comparison
from guardeval.scoring.results.figures import RATES, result_as_json_dict
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultRowsByTable
from guardeval.scoring.run import Run


def render_scores(scores: Scores, format: str) -> str:
    def tables() -> Iterator[Table]:  # laid out only if the format prints them
        yield from score_tables(scores)

    return render_in_format(
        format,
        fields=_scores_json(scores),
        records=_score_csv_rows(scores),
        tables=tables(),
        gate=scores.gate,
    )


def render_comparison(comparison: Comparison, format: str, details: bool = False) -> str:
    return render_in_format(
        format,
        fields=_comparison_json(comparison),
        records=_comparison_csv_rows(comparison),
        tables=comparison_tables(comparison, details),
        gate=comparison.gate,
    )


def render_ranking(runs: Sequence[Run], whole: Sequence[Scores], format: str, details: bool) -> str:
    """Render a comparison's tables. JSON and CSV have the ranking, and JSON the scores too."""
    comparison = compare_if_any_rows_shared(runs, whole)
    ranking = (comparison and comparison.ranking) or rank_runs(runs, whole)
    about = {"measure": ranking.measure, "notes": " ".join(ranking.notes)}
    return render_in_format(
        format,
        fields={"runs": list(map(_scores_json, whole)), "ranking": result_as_json_dict(ranking)},
        records=(_as_csv_row(place) | about for place in ranking.places),
        tables=comparison_tables(comparison, details)
        if comparison
        else [ranking_table(ranking, whole)],
    )


def _scores_json(scores: Scores) -> dict[str, Any]:
    return result_as_json_dict(scores) | {"complete": scores.complete}


def _comparison_json(comparison: Comparison) -> dict[str, Any]:
    """Name the rows without their text, and keep of each pair only its notes."""
    nothing = pl.DataFrame()
    return result_as_json_dict(
        replace(comparison, flips=nothing, contradicted=nothing, pairs=[])
    ) | {
        "flips": comparison.flips.select("run", "task", "benchmark", "row", "flip").to_dicts(),
        "contradicted": comparison.contradicted.select("task", "benchmark", "row").to_dicts(),
        "pairs": [
            {"run": pair.scores.run, "notes": list(map(result_as_json_dict, pair.notes))}
            for pair in comparison.pairs
        ],
    }


def _as_csv_row(figure: Any) -> dict[str, Any]:
    """Give a dataclass's fields as one CSV row, which has no room for lists."""
    fields = result_as_json_dict(figure)
    point = fields.pop("at_fpr", None) or {}
    for name in ("averages", "f1_by_draw", "categories", "changes"):
        fields.pop(name, None)
    return fields | {f"at_fpr_{name}": value for name, value in point.items()}


def _score_csv_rows(scores: Scores) -> Iterable[dict[str, Any]]:
    for section in SECTIONS:
        notes = " ".join(section.notes([scores]))
        for figure in (
            *section.cells_and_averages(scores),
            *filter(section.includes_result, scores.breakdown),
        ):
            named = {"task": figure.task, "benchmark": result_display_name(figure)}
            yield (
                {"table": _json_list_name(figure)} | named | _as_csv_row(figure) | {"notes": notes}
            )
    yield from _result_table_csv_rows(scores.tables)


def _json_list_name(result: CellScore | Average) -> str:
    """Name the JSON list that a result belongs to."""
    if isinstance(result, Average):
        return "averages"
    return "breakdown" if result.by else "cells"


def _result_table_csv_rows(tables: ResultRowsByTable, **about: str) -> Iterable[dict[str, Any]]:
    for table, rows in tables.items():
        yield from ({"table": table.name, **about, **_as_csv_row(row)} for row in rows)


def _comparison_csv_rows(comparison: Comparison) -> Iterable[dict[str, Any]]:
    differences = {
        (each.run, each.task, each.in_suite, each.benchmark): result_as_json_dict(each)
        for each in (*comparison.cells, *comparison.averages)
    }
    distances: dict[tuple[object, ...], float | None] = {
        (e.run, e.task, True, e.benchmark): e.distance for e in comparison.distances
    }
    for section in SECTIONS:
        for scores in comparison.runs:
            notes = " ".join([*(note.text for note in comparison.notes), *section.notes([scores])])
            for figure in section.cells_and_averages(scores):
                # The first run has no difference to show what it has besides F1.
                own = ("metric", "value") if isinstance(figure, Average) else RATES
                key = (scores.run, section.task, section.in_suite, result_display_name(figure))
                yield {
                    "table": _json_list_name(figure),
                    "task": section.task,
                    "benchmark": result_display_name(figure),
                    "run": scores.run,
                    **{name: getattr(figure, name, None) for name in ("f1", "f1_low", "f1_high")},
                    **differences.get(key, {}),
                    "distance_from_published": distances.get(key),
                    "notes": notes,
                    **{name: getattr(figure, name) for name in own},
                }
    yield from ({"table": "breakdown"} | result_as_json_dict(each) for each in comparison.breakdown)
    yield from _result_table_csv_rows(comparison.tables)
    for scores in comparison.runs:
        yield from _result_table_csv_rows(scores.tables, run=scores.run)
    for each in comparison.published:
        name = published_model_name_with_paper(each)
        yield {
            "table": "published",
            "task": each.task,
            "benchmark": each.benchmark,
            "run": name,
            "f1": each.f1,
        }
