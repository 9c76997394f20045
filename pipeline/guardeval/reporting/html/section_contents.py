"""What the report shows for one task and kind of benchmark."""

from collections.abc import Sequence

from guardeval.reporting.charts.series import curves_by_benchmark
from guardeval.reporting.formats.table import Table, drop_repeated_notes
from guardeval.reporting.html.links import SampleBrowserLinks, link_column_counts
from guardeval.reporting.html.traffic_table import traffic_estimates_table
from guardeval.reporting.layouts.comparison_tables import (
    difference_from_paper_tables,
    difference_tables,
)
from guardeval.reporting.layouts.flag_rate_tables import flag_rate_difference_tables
from guardeval.reporting.layouts.score_tables import secondary_metrics_table
from guardeval.reporting.layouts.sections import (
    ScoreLine,
    ScoreTableSection,
    run_name_with_function_version,
)
from guardeval.reporting.layouts.side_by_side import (
    published_f1s_for_score_lines,
    rank_among_published_tables,
)
from guardeval.scoring.comparison.published import (
    f1_differences_from_published,
    rescore_if_paper_drops_unlabelled_rows,
)
from guardeval.scoring.results.comparison import Comparison
from guardeval.scoring.results.figures import Metric
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run

_RATES: tuple[Metric, ...] = ("recall", "false_positive_rate")


def section_tables_and_curves_for_template(
    runs: Sequence[Run],
    scores: list[Scores],
    comparison: Comparison | None,
    section: ScoreTableSection,
    links: SampleBrowserLinks,
) -> dict[str, object]:
    """Give the tables and curves of one section, under the names that report.html uses."""
    lines, suite, notes = section.score_lines(scores), runs[0].suite, section.notes(scores)
    papers, names = (
        suite.published,
        [run_name_with_function_version(each.run, each) for each in scores],
    )
    own_rows = [
        e
        for its in map(rescore_if_paper_drops_unlabelled_rows, runs, scores)
        for e in f1_differences_from_published(its, suite)
    ]

    def differences(by_group: bool) -> list[Table]:
        tables = difference_tables(comparison, section, by_group, _RATES) if comparison else ()
        return drop_repeated_notes(tables, notes)

    def flag_rates(by_group: bool) -> list[Table]:
        return drop_repeated_notes(
            flag_rate_difference_tables(comparison, section, by_group) if comparison else ()
        )

    groups = [list(filter(section.includes_result, each.breakdown)) for each in scores]
    traffic_groups = [
        traffic_estimates_table(
            f"Flag rates and estimates, by {column}",
            [[c for c in cells if c.by == column] for cells in groups],
            names,
            links,
        )
        for column, _ in section.lines_by_group_column(scores)
    ]
    return {
        "title": section.title(scores),
        "lines": lines,
        "published": published_f1s_for_score_lines(section, lines, papers),
        "notes": notes,
        "differences": differences(by_group=False),
        "breakdowns": list(section.lines_by_group_column(scores)),
        "group_differences": differences(by_group=True),
        "flag_rates": flag_rates(by_group=False),
        "group_flag_rates": [*filter(None, traffic_groups), *flag_rates(by_group=True)],
        "curves": list(curves_by_benchmark(runs, scores, section)),
        "has_curves": any(
            cell.with_probability for line in lines for cell in line.cell_results.values()
        ),
        "folded": {
            "Other measures": [
                link_column_counts(
                    secondary_metrics_table(name, cells),
                    "Cut",
                    [links.browser_filters_for_cell(c, run, "cut") for c in cells],
                )
                for run, (name, each) in enumerate(zip(names, scores, strict=True))
                if (cells := list(filter(section.includes_result, each.cells)))
            ],
            "Among the published models": [
                *rank_among_published_tables(scores, section, papers),
                *difference_from_paper_tables(own_rows, scores, section),
            ],
        },
    }


def choose_count_columns(lines: Sequence[ScoreLine]) -> list[tuple[str, str, str]]:
    """Choose the counts beside the intervals: a heading, a cell's field and the rows' filter."""
    cells = [cell for line in lines for cell in line.cell_results.values()]
    counts = {
        ("Rows", "rows", ""): bool(cells),
        ("Scored", "scored", "scored"): any(cell.scored < cell.rows for cell in cells),
        ("Missing", "missing", "missing"): any(cell.missing for cell in cells),
        ("Not sampled", "not_sampled", "not_sampled"): any(cell.not_sampled for cell in cells),
        ("Unparsed", "unparsed", "unparsed"): any(cell.unparsed for cell in cells),
        ("Errors", "errors", "error"): any(cell.errors for cell in cells),
    }
    return [count for count, is_shown in counts.items() if is_shown]
