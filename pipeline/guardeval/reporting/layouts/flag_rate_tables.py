"""What a comparison can show with no labels: flag rates, and how often the runs agree."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from guardeval.reporting.formats.table import Table, TableEntry, format_number, format_with_interval
from guardeval.reporting.layouts.row_counts import count_with_link_to_rows
from guardeval.reporting.layouts.sections import (
    ScoreTableSection,
    result_display_name,
    run_name_with_function_version,
)
from guardeval.scoring.results.comparison import Comparison

_NOTE = (
    "Flag rates and Agree are percent of the rows that both runs gave a verdict on. In brackets is"
    " the paired 95% interval. Newly flagged rows are flagged by the later run alone, and newly"
    " passed rows by the first alone. --flips FILE writes those rows."
)


def flag_rate_difference_tables(
    comparison: Comparison, section: ScoreTableSection, by_group: bool = False
) -> Iterator[Table]:
    """Set each run beside the first, on the benchmarks that have rows with no label."""
    for pair in comparison.pairs:
        unlabelled = {cell.id for cell in pair.scores.cells if cell.unjudged}
        found = [
            each
            for each in (comparison.breakdown if by_group else comparison.cells)
            if each.run == pair.scores.run and section.includes_result(each)
            if (each.task, each.dataset) in unlabelled and each.agreement is not None
        ]
        first, run = (
            run_name_with_function_version(each.run, each) for each in (pair.first, pair.scores)
        )
        later = [each.run for each in comparison.runs].index(pair.scores.run)
        for by, group in groupby(found, key=lambda each: each.by):
            shown = list(group)
            columns: dict[str, Sequence[str | TableEntry]] = {
                "First": [format_number(each.first_flag_rate, ".1f") for each in shown],
                "Later": [format_number(each.flag_rate, ".1f") for each in shown],
                "Difference": [
                    format_with_interval(each.flag_rate_delta_figure, "+z.1f") for each in shown
                ],
                "Agree": [format_number(each.agreement, ".1f") for each in shown],
                "Newly flagged": [
                    count_with_link_to_rows(each, "newly_flagged", later) for each in shown
                ],
                "Newly passed": [
                    count_with_link_to_rows(each, "newly_passed", later) for each in shown
                ],
            }
            title = f"{section.title(comparison.runs)}{f', by {by}' if by else ''}"
            title += f": flag rates of {first} (first) and {run} (later)"
            yield Table.from_columns(title, map(result_display_name, shown), columns, [_NOTE])
