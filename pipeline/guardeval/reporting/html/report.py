"""The HTML report: one file, which loads nothing and sends nothing."""

import base64
import hashlib
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from guardeval.reporting.charts import trade_offs
from guardeval.reporting.charts.series import CURVES, FPR_LIMITS, run_styles, score_axis_lower_limit
from guardeval.reporting.formats.spreadsheets import write_text_atomically
from guardeval.reporting.formats.table import (
    Table,
    drop_repeated_notes,
    format_interval,
    format_number,
)
from guardeval.reporting.html.answer import report_opening_paragraph
from guardeval.reporting.html.links import SampleBrowserLinks, link_column_counts
from guardeval.reporting.html.page_curves import (
    PANEL_WIDTH,
    curve_tooltip_data,
    format_shortest_equivalent_threshold,
    svg_path,
)
from guardeval.reporting.html.policies import diff_run_policies
from guardeval.reporting.html.private_groups import (
    columns_hidden_from_report,
    without_weak_spots_of_private_columns,
)
from guardeval.reporting.html.samples import compress_samples_for_page
from guardeval.reporting.html.section_contents import (
    choose_count_columns,
    section_tables_and_curves_for_template,
)
from guardeval.reporting.html.table_widths import TABLE_WIDTHS, css_width_class, split_wide_table
from guardeval.reporting.html.traffic_table import traffic_estimates_table
from guardeval.reporting.layouts.comparison_tables import ranking_table
from guardeval.reporting.layouts.result_tables import (
    lay_out_comparison_result_tables,
    lay_out_result_tables,
)
from guardeval.reporting.layouts.score_tables import provenance_facts
from guardeval.reporting.layouts.sections import (
    SECTIONS,
    main_metric_value_as_table_entry,
    run_name_with_function_version,
)
from guardeval.reporting.same_rows import compare_if_any_rows_shared, score_on_shared_rows
from guardeval.scoring.comparison.shared_rows import NoSharedRowsError
from guardeval.scoring.results.comparison import Comparison, Ranking
from guardeval.scoring.results.notes import Note
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultTableSpec
from guardeval.scoring.run import Run
from guardeval.scoring.score import score_run

_PAGE = Path(__file__).with_name("page")
_OWN_ROWS = Note("No row is in every run, so each run's figures are on its own rows.", caveat=True)
# navigation.js comes last, as it starts the sample browser.
_SAMPLE_SCRIPTS = [
    f"samples/{name}.js"
    for name in (
        *("data", "filters", "elements", "rows", "answers", "streams", "changed_text"),
        *("variants", "download", "navigation"),
    )
]


def write_report(
    runs: Sequence[Run],
    path: Path,
    with_samples: bool = True,
    scores: list[Scores] | None = None,
    by: Sequence[str] = (),
) -> None:
    """Write the page. `scores` are those of the runs, if the caller has them already."""
    whole = scores or [score_run(run, by) for run in runs]
    comparison = compare_if_any_rows_shared(runs, whole, by)
    try:
        shared, scores = score_on_shared_rows(runs, by, whole)
    except NoSharedRowsError:
        shared, scores = list(runs), [replace(e, notes=[_OWN_ROWS, *e.notes]) for e in whole]
    hidden_columns = []
    if not with_samples:
        of_comparison = [comparison.tables] if comparison else []
        hidden_columns = columns_hidden_from_report(
            [*(each.tables for each in scores), *of_comparison], by
        )
        scores = [
            replace(each, tables=without_weak_spots_of_private_columns(each.tables, by))
            for each in scores
        ]
        if comparison:
            comparison = replace(
                comparison, tables=without_weak_spots_of_private_columns(comparison.tables, by)
            )
    with_pair = {pair.scores.run for pair in comparison.pairs} if comparison else set()
    unpaired = [
        f"{run.name} shares no answered row with {runs[0].name}: it has no paired differences."
        for run in runs[1:]
        if run.name not in with_pair
    ]
    names = [run_name_with_function_version(each.run, each) for each in scores]
    has_labels = any(cell.labelled for each in scores for cell in each.cells)
    sections = sorted(
        (s for s in SECTIONS if s.score_lines(scores)), key=lambda s: s.task is not None
    )
    script = "\n".join(
        (_PAGE / name).read_text(encoding="utf-8")
        for name in ("curves.js", *(_SAMPLE_SCRIPTS if with_samples else ()))
    )
    ranking, links = comparison.ranking if comparison else None, SampleBrowserLinks(runs, shared)
    page = (
        _jinja_environment()
        .get_template("report.html")
        .render(
            names=names,
            styles=run_styles(len(runs)),
            scores=scores,
            answer=report_opening_paragraph(scores, ranking),
            unpaired=unpaired,
            hidden_columns=hidden_columns,
            ranking=_ranking_table_with_unparsed_row_links(ranking, scores, links)
            if ranking and has_labels
            else None,
            traffic=traffic_estimates_table(
                "Flag rates and estimates", [e.cells for e in scores], names, links
            ),
            result_tables=_result_tables(scores, comparison),
            parts=[
                section_tables_and_curves_for_template(shared, scores, comparison, section, links)
                for section in sections
            ],
            measured=trade_offs.recall_and_cost_by_run(shared, scores),
            policies=diff_run_policies(runs),
            appendices=[provenance_facts(each) for each in whole],
            citations=list(dict.fromkeys(c for each in scores for c in each.provenance.citations)),
            terms=tomllib.loads((_PAGE / "terms.toml").read_text(encoding="utf-8")),
            links=links,
            with_samples=with_samples,
            # The page calls this after its tables, since their links decide what is packed.
            compress_samples=lambda: compress_samples_for_page(runs, shared, links.counted),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
    write_text_atomically(page, path)


@cache
def _jinja_environment() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for_tables = (
        format_number,
        format_interval,
        main_metric_value_as_table_entry,
        choose_count_columns,
        split_wide_table,
        css_width_class,
    )
    for_charts = (
        score_axis_lower_limit,
        svg_path,
        curve_tooltip_data,
        format_shortest_equivalent_threshold,
    )
    templates.globals |= {each.__name__: each for each in (*for_tables, *for_charts)}
    templates.globals |= {"kinds": CURVES.values(), "panel_width": PANEL_WIDTH, "costs": trade_offs}
    templates.globals |= {"fpr_limits": FPR_LIMITS, "table_widths": TABLE_WIDTHS}
    return templates


def _ranking_table_with_unparsed_row_links(
    ranking: Ranking, scores: list[Scores], links: SampleBrowserLinks
) -> Table:
    numbers = {each.run: run for run, each in enumerate(scores)}
    views = [
        links.browser_filters_for_run(numbers[each.run], "no_verdict") for each in ranking.places
    ]
    return link_column_counts(ranking_table(ranking, scores), "Unparsed", views)


def _result_tables(
    scores: list[Scores], comparison: Comparison | None
) -> dict[ResultTableSpec[Any], list[Table]]:
    found = lay_out_result_tables(scores) | (
        lay_out_comparison_result_tables(comparison) if comparison else {}
    )
    return {kind: drop_repeated_notes(tables) for kind, tables in found.items()}
