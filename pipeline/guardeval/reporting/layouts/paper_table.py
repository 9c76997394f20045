"""One LaTeX table in the layout of arXiv 2505.11049: models down the side, benchmarks across."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardeval.errors import GuardevalError
from guardeval.reporting.formats.latex import render_latex_table_floats
from guardeval.reporting.formats.table import Table, TableEntry, to_printable_single_line
from guardeval.reporting.layouts.sections import SECTIONS, ScoreTableSection
from guardeval.reporting.layouts.side_by_side import (
    published_f1s_for_score_lines,
    published_source_note,
    side_by_side_table,
)
from guardeval.scoring.results.cells import Average
from guardeval.scoring.results.scores import Scores
from guardeval.suite import PublishedScore, Suite

_LABEL = re.compile(r"[A-Za-z0-9:._/-]+")
_MARKS = {"best": " The best of a column is bold", "second": ", and the second best underlined"}


def render_latex_paper_table(
    runs: Sequence[Scores],
    suite: Suite,
    *,
    baselines: Sequence[str] = (),
    task: str | None = None,
    caption: str | None = None,
    label: str = "tab:guards",
) -> str:
    """Write a panel for each task, with the named published models above the runs."""
    if not _LABEL.fullmatch(label):
        raise GuardevalError(
            f"{label!r} cannot be a LaTeX label: use only letters, digits and : . _ / -."
        )
    sections = [s for s in SECTIONS if s.task and task in (None, s.task) and s.score_lines(runs)]
    if not sections:
        fix = "leave --task out" if task else "run generate or eval first"
        raise GuardevalError(f"These runs have no {task or 'scored'} rows: {fix}.")
    chosen = _select_published_baselines(baselines, suite)
    shown = [
        each
        for s in sections
        for each in published_f1s_for_score_lines(s, s.score_lines(runs), chosen)
    ]
    absent = {each.model for each in chosen} - {each.model for each in shown}
    if absent and "all" not in map(_normalise_model_name, baselines):
        raise GuardevalError(
            f"{min(absent)} has no published figure on this table's benchmarks:"
            " leave that --baseline out."
        )
    panels = [_task_table_with_baselines(runs, section, chosen, suite) for section in sections]
    notes = [published_source_note(runs[0], shown)] if shown else []
    notes += [text for each in sections for text in each.notes(runs, lambda note: note.caveat)]
    caption = caption or _caption(sections, panels)
    titles = [section.title(runs) if len(sections) > 1 else "" for section in sections]
    panels = [replace(panel, title=title) for panel, title in zip(panels, titles, strict=True)]
    floats = render_latex_table_floats(panels, caption, list(dict.fromkeys(notes)), label)
    return "\n".join(
        [*dict.fromkeys(_latex_comments_on_missing_averages(runs, sections)), floats, ""]
    )


def _select_published_baselines(names: Sequence[str], suite: Suite) -> list[PublishedScore]:
    """Keep the named models' figures, each model's from the first paper that lists it."""
    figures = suite.published
    papers = {each.model: each.paper for each in reversed(figures)}
    models = list(dict.fromkeys(each.model for each in figures))
    if names and not models:
        raise GuardevalError(
            f"The suite {suite.name} has no published figures: leave --baseline out."
        )
    for name in names:
        if _normalise_model_name(name) not in ("all", *map(_normalise_model_name, models)):
            raise GuardevalError(
                f"No published model is called {name!r}: name all, or one of {', '.join(models)}."
            )
    wanted = set(map(_normalise_model_name, names))
    return [
        each
        for each in figures
        if each.paper == papers[each.model] and wanted & {"all", _normalise_model_name(each.model)}
    ]


def _normalise_model_name(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.casefold())


def _task_table_with_baselines(
    runs: Sequence[Scores],
    section: ScoreTableSection,
    chosen: Sequence[PublishedScore],
    suite: Suite,
) -> Table:
    with_images = {(cell.task, cell.benchmark) for cell in suite.cells if cell.has_images}
    read_images = {e.model for e in chosen if e.f1 and (e.task, e.benchmark) in with_images}

    def published_name_entry(figure: PublishedScore) -> TableEntry:
        group = f"{'VLM' if figure.model in read_images else 'LLM'} guard models (published)"
        return TableEntry(figure.model, group=group if with_images else "Published")

    lines = section.score_lines(runs)
    shown = published_f1s_for_score_lines(section, lines, chosen)
    shown.sort(key=lambda each: each.model in read_images)
    table = side_by_side_table(runs, lines, shown, published_name_entry, list(_MARKS))
    rows = [
        [name._replace(group="Measured here") if name.mark else name, *entries]
        for name, *entries in table.rows
    ]
    return replace(table, headings=["Method", *table.headings[1:]], rows=rows)


def _caption(sections: Sequence[ScoreTableSection], panels: Sequence[Table]) -> str:
    tasks = " and ".join(dict.fromkeys(str(section.task) for section in sections))
    what = max((panel.title for panel in panels), key=len)
    used = {entry.mark for panel in panels for row in panel.rows for entry in row}
    marks = "".join(text for mark, text in _MARKS.items() if mark in used)
    return f"{what} (%) on {tasks} harmfulness.{marks}{'.' if marks else ''}"


def _latex_comments_on_missing_averages(
    runs: Sequence[Scores], sections: Sequence[ScoreTableSection]
) -> Iterator[str]:
    """Say in comments why averages have no column."""
    for section in sections:
        names = {line.name for line in section.score_lines(runs)}
        for each in (result for scores in runs for result in section.cells_and_averages(scores)):
            if isinstance(each, Average) and each.withheld and each.name not in names:
                yield to_printable_single_line(f"% No {section.task} {each.name}: {each.withheld}.")
