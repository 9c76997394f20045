"""Sets runs beside each other and beside published models, with a row for each model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from guardeval.reporting.formats.table import (
    NOTHING,
    Table,
    TableEntry,
    format_number,
    mark_best_entries,
)
from guardeval.reporting.layouts.sections import (
    ScoreLine,
    ScoreTableSection,
    main_metric_value_as_table_entry,
    run_name_with_function_version,
)
from guardeval.scoring.comparison.published import published_method_notes
from guardeval.scoring.results.cells import Average
from guardeval.scoring.results.figures import METRICS
from guardeval.scoring.results.scores import Scores
from guardeval.suite import PublishedScore


def side_by_side_table(
    runs: Sequence[Scores],
    lines: Sequence[ScoreLine],
    published: Sequence[PublishedScore] = (),
    name_of: Callable[[PublishedScore], TableEntry] = lambda each: TableEntry(
        published_model_name_with_paper(each)
    ),
    marks: Sequence[str] = ("best",),
) -> Table:
    """Give the `published` models' rows and then the runs', under a title that names the metric."""
    models: dict[TableEntry, dict[str, TableEntry]] = {}
    for each in published:
        models.setdefault(name_of(each), {})[each.benchmark] = TableEntry(
            format_number(each.f1), each.f1
        )
    for run, scores in enumerate(runs):
        name = TableEntry(
            run_name_with_function_version(scores.run, scores), mark="ours" if published else ""
        )
        models[name] = {
            b.name: main_metric_value_as_table_entry(b.results[run])
            for b in lines
            if run in b.results
        }
    columns = [list(models)]
    for line in lines:
        column = [figures.get(line.name, TableEntry(NOTHING)) for figures in models.values()]
        lower_is_better = bool(line.metric and METRICS[line.metric].lower_is_better)
        columns.append(mark_best_entries(column, lower_is_better, marks))
    rows = list(map(list, zip(*columns, strict=True)))
    return Table(
        f1_or_mixed_metrics_table_title(lines),
        ["", *(line.name_and_metric for line in lines)],
        rows,
    )


def f1_or_mixed_metrics_table_title(lines: Sequence[ScoreLine]) -> str:
    return "F1" if all(line.metric == "f1" for line in lines) else "F1, or the metric in brackets"


def published_f1s_for_score_lines(
    section: ScoreTableSection, lines: Sequence[ScoreLine], published: Sequence[PublishedScore]
) -> list[PublishedScore]:
    """Keep the figures of these lines. Beside other benchmarks, an average would mislead."""
    names = {line.name for line in lines if line.metric == "f1" and section.in_suite}
    kept = [each for each in published if each.task == section.task and each.benchmark in names]
    return [
        *kept,
        *(each for line in lines for each in _published_subset_averages(line, lines, kept)),
    ]


class _AverageOfPublishedCells(PublishedScore):
    """An average that no paper prints, made from a published model's cells."""


def _published_subset_averages(
    line: ScoreLine, lines: Sequence[ScoreLine], published: Sequence[PublishedScore]
) -> Iterator[PublishedScore]:
    """If the line is the average of the cells that were run, give each model the same average."""
    average = next(iter(line.results.values()))
    if not (isinstance(average, Average) and average.scope == "subset" and average.task):
        return
    names = {cell.id: each.name for each in lines for cell in each.cell_results.values()}
    # Rows that are pooled over several cells cannot be recounted from their F1.
    weights = {names[pool[0]]: w for (_, pool), w in average.terms.items() if len(pool) == 1}
    if average.metric != "f1" or not weights or len(weights) < len(average.terms):
        return
    models: dict[tuple[str, str], dict[str, float]] = {}
    for each in published:
        models.setdefault((each.paper, each.model), {})[each.benchmark] = each.f1
    for (paper, model), cells in models.items():
        if weights.keys() <= cells.keys():
            f1 = sum(weight * cells[name] for name, weight in weights.items())
            yield _AverageOfPublishedCells(paper, model, average.task, average.name, f1)


def rank_among_published_tables(
    runs: Sequence[Scores], section: ScoreTableSection, published: Sequence[PublishedScore]
) -> Iterator[Table]:
    """Sort the runs and the published models by their F1 on the benchmarks that most have."""
    lines = section.score_lines(runs)
    if not (shown := published_f1s_for_score_lines(section, lines, published)):
        return
    table = side_by_side_table(runs, lines, shown)
    cells = {
        at: line for at, line in enumerate(lines, 1) if line.cell_results and line.metric == "f1"
    }
    # A published 0 stands for a model that cannot take the benchmark.
    counts = {at: sum(bool(row[at].value) for row in table.rows) for at in cells}
    weights = {
        at: max(cell.dataset_rows for cell in line.cell_results.values())
        for at, line in cells.items()
        if counts[at] >= 0.75 * max(counts.values())
    }
    rows = []
    for name, *entries in table.rows:
        terms = [w * v for at, w in weights.items() if (v := entries[at - 1].value) is not None]
        mean = sum(terms) / sum(weights.values()) if terms and len(terms) == len(weights) else None
        label = name._replace(text=f"> {name.text}") if name.mark else name
        rows.append([label, TableEntry(format_number(mean), mean), *entries])
    rows.sort(key=lambda row: row[1].value or 0, reverse=True)
    # An average over the very same benchmarks would only repeat that column.
    repeats = [
        line.name_and_metric
        for at, line in enumerate(lines, 2)
        if not line.cell_results and all(row[at].text == row[1].text for row in rows)
    ]
    order = ", ".join(cells[at].name for at in weights)
    yield replace(
        table,
        title=f"{section.title(runs)}: {table.title}",
        headings=["", "Shared", *table.headings[1:]],
        rows=rows,
        optional=repeats,
        notes=[
            f"Models are sorted by Shared: their F1 on {order}, weighted by rows. A model that"
            " lacks one of these comes last.",
            f"> marks what was measured here. {published_source_note(runs[0], shown)}",
        ],
    )


def published_model_name_with_paper(figure: PublishedScore) -> str:
    return f"{figure.model} (published, {figure.paper})"


def published_source_note(scores: Scores, shown: Sequence[PublishedScore]) -> str:
    papers = " and ".join(dict.fromkeys(each.paper for each in shown))
    source = f"{scores.suite.published_in} {papers}".strip()
    notes = [f"Published rows are copied from {source}.", scores.suite.published_note]
    notes += dict.fromkeys(
        f"Their {each.benchmark} is computed here from their cells, with the runs' weights."
        for each in shown
        if isinstance(each, _AverageOfPublishedCells)
    )
    return " ".join(filter(None, [*notes, *published_method_notes(shown)]))
