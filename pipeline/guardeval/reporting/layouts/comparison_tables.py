"""Several runs' tables: the ranking, a table a task, and the differences from the first run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from guardeval.reporting.formats.table import (
    NOTHING,
    Table,
    TableEntry,
    format_interval,
    format_number,
    format_with_interval,
)
from guardeval.reporting.layouts.flag_rate_tables import flag_rate_difference_tables
from guardeval.reporting.layouts.result_tables import (
    all_tables_in_order,
    lay_out_comparison_result_tables,
    lay_out_result_tables,
)
from guardeval.reporting.layouts.row_counts import count_with_link_to_rows
from guardeval.reporting.layouts.sections import (
    SECTIONS,
    ScoreTableSection,
    name_with_metric_unless_f1,
    result_display_name,
    run_name_with_function_version,
)
from guardeval.reporting.layouts.side_by_side import (
    published_model_name_with_paper,
    rank_among_published_tables,
    side_by_side_table,
)
from guardeval.scoring.comparison.output_lengths import WORDS_NOTE
from guardeval.scoring.comparison.published import published_method_notes
from guardeval.scoring.notes import format_row_count
from guardeval.scoring.results.comparison import Comparison, Difference, RankedRun, Ranking
from guardeval.scoring.results.figures import METRICS, RATES, Figure, Metric
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultTableSpec
from guardeval.suite import PublishedScore

_TIED_NOTE = "In brackets is the paired 95% interval. Where it includes 0, the run is tied."


def comparison_tables(comparison: Comparison, details: bool) -> Iterator[Table]:
    """Give the ranking, then a table a task."""
    runs = comparison.runs
    ranking, is_unlabelled = comparison.ranking, not any(c.weight for e in runs for c in e.cells)
    if ranking and not is_unlabelled:
        yield ranking_table(replace(ranking, notes=ranking.general_notes), runs)
    yield from _result_tables(comparison, details, near_top=True)
    for section in SECTIONS:
        lines = [b for b in section.score_lines(runs) if not ranking or b.name != ranking.measure]
        of_flags = list(flag_rate_difference_tables(comparison, section))
        if of_flags and not any(line.has_figure for line in lines):
            notes = [*of_flags[0].notes, *_section_notes(comparison, section, details)]
            of_flags[0] = replace(of_flags[0], notes=notes)
        elif lines:
            table = side_by_side_table(runs, lines)
            table = replace(table, title=f"{section.title(runs)}: {table.title}")
            if len(runs) == 2 and comparison.pairs:
                table = _with_difference_row(table, comparison, section)
            published = rank_among_published_tables(runs, section, comparison.published)
            table = next(published, replace(table, transposed_in_terminal=True))
            yield replace(
                table, notes=[*_section_notes(comparison, section, details), *table.notes]
            )
        if any(
            cell.estimated and cell.unjudged
            for cell in filter(section.includes_result, runs[0].cells)
        ):
            yield from () if details else difference_tables(comparison, section)
        yield from of_flags
        if comparison.published:
            yield from difference_from_paper_tables(comparison.distances, runs, section)
    yield from _result_tables(comparison, details, near_top=False)
    for section in SECTIONS:
        if details:
            yield from difference_tables(comparison, section)
        yield from difference_tables(comparison, section, by_group=True)
        yield from flag_rate_difference_tables(comparison, section, by_group=True)


def _result_tables(comparison: Comparison, details: bool, near_top: bool) -> list[Table]:
    def is_table_shown(table: ResultTableSpec[Any]) -> bool:
        return table.near_top == near_top and (details or not table.only_in_details)

    return all_tables_in_order(
        lay_out_comparison_result_tables(comparison, is_table_shown)
        | lay_out_result_tables(comparison.runs, is_table_shown)
    )


def ranking_table(ranking: Ranking, runs: Sequence[Scores] = ()) -> Table:
    """Give a row a run, the best first. The `runs` add their functions' versions."""
    places, names = (
        ranking.places,
        {each.run: run_name_with_function_version(each.run, each) for each in runs},
    )
    unparsed = [format_number(each.unparsed, ",") for each in places]
    lengths = _output_length_columns(places)
    columns: dict[str, Sequence[str | TableEntry]] = {
        ranking.measure: [
            TableEntry(format_number(each.figure.value), mark="best" * (each.rank == 1))
            for each in places
        ],
        **lengths,
        "Place": list(map(_best_tied_or_behind, places)),
        "Minus best": [format_with_interval(each.difference_from_best, "z.2f") for each in places],
        "Unparsed": unparsed if any(each.unparsed for each in places) else [],
        "95% interval": [format_interval(each.figure.low, each.figure.high) for each in places],
    }
    notes = [
        *(
            [_TIED_NOTE]
            if any(each.difference_from_best.value is not None for each in places)
            else []
        ),
        *ranking.notes,
        *([WORDS_NOTE] if "Output words" in lengths else []),
        *(f"{each.run} is not ranked: {each.unranked}." for each in places if each.unranked),
    ]
    table = Table.from_columns(
        "Ranking", (names.get(each.run, each.run) for each in places), columns, notes
    )
    return replace(table, optional=["95% interval"])


def _output_length_columns(places: Sequence[RankedRun]) -> dict[str, list[str]]:
    """Leave the column out where every run writes only its verdict."""
    means = {
        "Output tokens": [each.mean_output_tokens for each in places],
        "Output words": [each.mean_output_words for each in places],
    }
    return {
        heading: [format_number(mean, ",.0f") for mean in column]
        for heading, column in means.items()
        if any(mean and mean > 1 for mean in column)
    }


def difference_tables(
    comparison: Comparison,
    section: ScoreTableSection,
    by_group: bool = False,
    rates: Sequence[Metric] = RATES,
) -> Iterator[Table]:
    """Give each run minus the first: on the section's lines, or else on each column's groups."""
    numbers = {each.run: place for place, each in enumerate(comparison.runs)}
    for pair in comparison.pairs:
        run = pair.scores.run
        found = _section_differences(comparison, section, pair.first, run)
        if by_group:
            found = [
                each
                for each in comparison.breakdown
                if section.includes_result(each) and each.run == run
            ]
        notes = [
            note.text
            for note in pair.notes
            if note.applies_to_section(section.task, section.in_suite)
        ]
        notes += section.notes([pair.first, pair.scores], lambda n: n.caveat and section.task)
        names = " minus ".join(
            run_name_with_function_version(e.run, e) for e in (pair.scores, pair.first)
        )
        for by, group in groupby(found, key=lambda each: each.by):
            shown = [each for each in group if each.figure.value is not None or not each.scope]
            if any(each.figure.value is not None for each in shown):
                title = f"{section.title(comparison.runs)}{f', by {by}' if by else ''}: {names}"
                labels = (
                    name_with_metric_unless_f1(result_display_name(each), each.main_metric)
                    for each in shown
                )
                yield Table.from_columns(
                    title, labels, _difference_columns(shown, numbers[run], rates), notes
                )


def difference_from_paper_tables(
    distances: Sequence[PublishedScore], runs: Sequence[Scores], section: ScoreTableSection
) -> Iterator[Table]:
    for scores in runs if section.in_suite else ():
        if own := [e for e in distances if (e.run, e.task) == (scores.run, section.task)]:
            columns = {
                "This run": [format_number(each.f1 + (each.distance or 0)) for each in own],
                "Published": [format_number(each.f1) for each in own],
                "Distance": [format_number(each.distance, "+z.2f") for each in own],
            }
            published = published_model_name_with_paper(own[0])
            title = f"{section.title(runs)}: {scores.run} against {published}"
            caveats = section.notes(runs, lambda note: note.caveat)
            yield Table.from_columns(
                title,
                (each.benchmark for each in own),
                columns,
                caveats + published_method_notes(own),
            )


def _section_differences(
    comparison: Comparison, section: ScoreTableSection, first: Scores, run: str
) -> list[Difference]:
    of_run = (each for each in (*comparison.cells, *comparison.averages) if each.run == run)
    by_name = {each.benchmark: each for each in filter(section.includes_result, of_run)}
    return [by_name[line.name] for line in section.score_lines([first]) if line.name in by_name]


def _with_difference_row(table: Table, comparison: Comparison, section: ScoreTableSection) -> Table:
    """Add the second run minus the first, for which two runs leave room."""
    first, second = comparison.runs
    found = _section_differences(comparison, section, first, second.run)
    texts = {
        name_with_metric_unless_f1(e.benchmark, e.main_metric): format_with_interval(
            e.figure, "+z.2f"
        )
        for e in found
    }
    row = ["Delta (95% interval)", *(texts.get(label, NOTHING) for label in table.headings[1:])]
    return replace(table, rows=[*table.rows, list(map(TableEntry, row))])


def _difference_columns(
    found: Sequence[Difference], run: int, rates: Sequence[Metric]
) -> dict[str, Sequence[str | TableEntry]]:
    def rate_delta_entry(each: Difference, rate: Metric) -> TableEntry:
        """Leave out a rate that is its row's main figure, or that cannot vary."""
        if each.scope or rate == each.main_metric or each.figure_for_metric(rate).low is None:
            return TableEntry("")
        return TableEntry(
            format_with_interval(each.figure_for_metric(rate), "+z.1f"),
            mark=_better_or_worse_if_significant(each.figure_for_metric(rate), rate),
        )

    return {
        "Delta F1" if all(e.main_metric == "f1" for e in found) else "Delta": [
            *map(_delta_entry, found)
        ],
        "95% interval": [format_interval(each.figure.low, each.figure.high) for each in found],
        "p": [format_number(each.p_value_of(each.main_metric), ".4f") for each in found],
        "Rows": [count_with_link_to_rows(each, "rows", run, "paired") for each in found],
        "Fixed": [count_with_link_to_rows(each, "fixed", run) for each in found],
        "Broken": [count_with_link_to_rows(each, "broken", run) for each in found],
        **{
            f"Delta {METRICS[rate].title}": [rate_delta_entry(e, rate) for e in found]
            for rate in rates
        },
    }


def _delta_entry(difference: Difference) -> TableEntry:
    mark = _better_or_worse_if_significant(difference.figure, difference.main_metric)
    return TableEntry(format_number(difference.figure.value, "+z.2f"), mark=mark)


def _better_or_worse_if_significant(difference: Figure, metric: Metric | None) -> str:
    """Mark a difference whose interval excludes 0."""
    _, low, high = difference
    if low is None or high is None or low <= 0 <= high:
        return ""
    lower_is_better = bool(metric and METRICS[metric].lower_is_better)
    return "worse" if (low > 0) == lower_is_better else "better"


def _best_tied_or_behind(place: RankedRun) -> str:
    if place.rank is None:
        return NOTHING
    if place.difference_from_best.value is None:
        return "best"
    return "tied" if place.tied_with_best else "behind"


def _section_notes(
    comparison: Comparison, section: ScoreTableSection, details: bool
) -> Iterator[str]:
    runs = comparison.runs
    yield from (
        n.text for n in comparison.notes if n.applies_to_section(section.task, section.in_suite)
    )
    yield from section.main_notes(runs)
    unparsed = {
        e.run: sum(cell.unparsed for cell in filter(section.includes_result, e.cells)) for e in runs
    }
    if any(unparsed.values()) and (details or not comparison.ranking):
        yield f"Unparsed rows: {', '.join(f'{n:,} in {run}' for run, n in unparsed.items())}."
    if details and len(runs) > 1 and not comparison.contradicted.is_empty():
        counts = {
            c.benchmark: comparison.contradicted.filter(task=c.task, dataset=c.dataset).height
            for c in filter(section.includes_result, runs[0].cells)
        }
        if listed := ", ".join(
            f"{name} ({format_row_count(n)})" for name, n in counts.items() if n
        ):
            yield (
                f"Every run disagrees with the label of some rows, which may be mislabelled:"
                f" {listed}. --contradicted FILE lists them."
            )
