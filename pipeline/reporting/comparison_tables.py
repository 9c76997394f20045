"""Several runs' tables: their F1 side by side, and each run's difference from the first."""

from collections.abc import Iterator, Sequence

from pipeline.reporting.table import (
    NOTHING,
    SECTIONS,
    Section,
    Table,
    f1_text,
    name_of,
    number,
    span,
)
from pipeline.scoring.results import Comparison, Published, Scores

PUBLISHED_NOTE = (
    "Published rows are copied from arXiv 2505.11049 and 2501.18492, not measured here. The first"
    " gives text-only models 0 on images, and for models other than GuardReasoner-VL its averages"
    " weight WildGuardTest by 1,756 and 1,768 rows."
)


def comparison_tables(comparison: Comparison) -> list[Table]:
    tables = []
    for section in SECTIONS:
        if any(map(section.is_shown, comparison.runs)):
            notes = _notes(comparison, section) + _without_verdict(comparison, section)
            tables.append(side_by_side(comparison.runs, comparison.published, section, notes))
            tables += difference_tables(comparison, section)
        tables += distance_tables(comparison.distances, comparison.runs, section)
    return tables


def difference_tables(comparison: Comparison, section: Section) -> Iterator[Table]:
    first, *others = comparison.runs
    columns = [name_of(figure) for figure in section.figures(first)]
    for scores in others:
        by_name = {
            each.benchmark: each
            for each in (*comparison.cells, *comparison.averages)
            if (each.run, each.task, each.in_suite) == (scores.run, section.task, section.in_suite)
        }
        found = [by_name[name] for name in columns]
        found = [each for each in found if each.delta is not None or not each.scope]
        if all(each.delta is None for each in found):
            continue
        lines = [
            ("Delta F1", [number(each.delta, "+z.2f") for each in found]),
            ("95% interval", [span(each.delta_low, each.delta_high) for each in found]),
            ("p", [number(each.p_value, ".4f") for each in found]),
        ]
        if section.task:
            lines += [
                (field.capitalize(), ["" if e.scope else f"{getattr(e, field):,}" for e in found])
                for field in ("rows", "fixed", "broken")
            ]
        title = f"{section.title}: {scores.run} minus {first.run}"
        notes = _notes(comparison, section, caveats_only=True)
        yield Table(title, [each.benchmark for each in found], lines, notes)


def distance_tables(
    distances: Sequence[Published], runs: Sequence[Scores], section: Section
) -> Iterator[Table]:
    for scores in runs if section.in_suite else ():
        row = [each for each in distances if (each.run, each.task) == (scores.run, section.task)]
        if not row:
            continue
        lines = [
            ("This run", [number(each.f1 + (each.distance or 0)) for each in row]),
            ("Published", [number(each.f1) for each in row]),
            ("Distance", [number(each.distance, "+z.2f") for each in row]),
        ]
        title = f"{section.title}: {scores.run} against {row[0].model} in arXiv {row[0].paper}"
        yield Table(title, [each.benchmark for each in row], lines, section.caveats(scores))


def published_name(figure: Published) -> str:
    return f"{figure.model} (published, {figure.paper})"


def side_by_side(
    runs: Sequence[Scores], published: Sequence[Published], section: Section, notes: list[str]
) -> Table:
    columns = section.columns(runs)
    rows = {s.run: {name_of(each): f1_text(each) for each in section.figures(s)} for s in runs}
    for each in published:
        if section.in_suite and each.task == section.task and each.benchmark in columns:
            rows.setdefault(published_name(each), {})[each.benchmark] = number(each.f1)
    lines = [(name, [row.get(c, NOTHING) for c in columns]) for name, row in rows.items()]
    ours_only = len(lines) == len(runs)
    notes = notes if ours_only else [*notes, PUBLISHED_NOTE]
    return Table(f"{section.title}: F1", columns, lines, notes, _best(lines), turn=ours_only)


def _best(lines: list[tuple[str, list[str]]]) -> set[tuple[int, int]]:
    """The highest figure of each column as it is printed, so that equal ones are all bold."""
    best = set()
    for column, texts in enumerate(zip(*(values for _, values in lines), strict=True)):
        whole = {line: float(text) for line, text in enumerate(texts) if text[-1].isdigit()}
        if len(whole) > 1:
            best |= {(line, column) for line, f1 in whole.items() if f1 == max(whole.values())}
    return best


def _notes(comparison: Comparison, section: Section, caveats_only: bool = False) -> list[str]:
    notes = section.notes_of_all(comparison.runs, caveats_only)
    return [n.text for n in comparison.notes if n.concerns(section.task, section.in_suite)] + notes


def _without_verdict(comparison: Comparison, section: Section) -> list[str]:
    counts = []
    for scores in comparison.runs:
        cells = [c for c in scores.cells if Section(c.task, c.in_suite) == section]
        unparsed, errors = sum(c.unparsed for c in cells), sum(c.errors for c in cells)
        counts.append(f"{unparsed:,} and {errors:,} in {scores.run}")
    return [f"Unparsed and error rows: {'; '.join(counts)}."] if section.task else []
