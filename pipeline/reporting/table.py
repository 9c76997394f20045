"""A table before it has a format, and the order of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.scoring.results import AVERAGE_NAMES, Average, CellScore, Note, Scores
from pipeline.suite import CELLS, TASKS, Task

NOTHING = "-"
Figure = CellScore | Average


@dataclass(frozen=True)
class Table:
    """As in the paper: a column for each benchmark, and a line for each model or measure."""

    title: str
    columns: list[str]
    lines: list[tuple[str, list[str]]]
    notes: list[str]
    best: set[tuple[int, int]] = field(default_factory=set)  # line and column
    turn: bool = True  # a terminal shows it better with the benchmarks down the side


@dataclass(frozen=True)
class Section:
    """The figures that stand in one table."""

    task: Task | None  # null for the headline
    in_suite: bool

    @property
    def title(self) -> str:
        if self.task is None:
            return "Mean of the two Average (All)"
        return f"{self.task.capitalize()} harmfulness{'' if self.in_suite else ', your data'}"

    def figures(self, scores: Scores) -> list[Figure]:
        if self.task is None:
            return [scores.headline] if scores.headline else []
        cells = [c for c in scores.cells if (c.task, c.in_suite) == (self.task, self.in_suite)]
        averages = [
            each
            for each in scores.averages
            if each.task == self.task and (each.scope != "own") == self.in_suite
        ]
        figures: list[Figure] = [*cells, *averages]
        return sorted(figures, key=lambda figure: self._place(name_of(figure)))

    def columns(self, runs: Sequence[Scores]) -> list[str]:
        names = {name_of(figure) for scores in runs for figure in self.figures(scores)}
        return sorted(names, key=self._place)

    def _place(self, column: str) -> tuple[int, str]:
        if self.task and self.in_suite:
            return paper_columns(self.task).index(column), column
        return column == AVERAGE_NAMES["own"], column

    def is_shown(self, scores: Scores) -> bool:
        """A missing headline takes no table: the notes on Average (All) say why it is missing."""
        return any(self.task or figure.f1 is not None for figure in self.figures(scores))

    def notes(self, scores: Scores) -> list[str]:
        withheld = [
            f"No {name_of(figure)}: {figure.withheld}."
            for figure in self.figures(scores)
            if isinstance(figure, Average) and figure.withheld
        ]
        if self.task is None:
            return withheld or self.caveats(scores)
        return [note.text for note in self.notes_in(scores)] + withheld

    def notes_in(self, scores: Scores) -> list[Note]:
        return [note for note in scores.notes if note.concerns(self.task, self.in_suite)]

    def caveats(self, scores: Scores, brief: bool = False) -> list[str]:
        """Brief ones, as under the headline, leave the benchmarks' names to the task's table."""
        brief = brief or self.task is None
        texts = (
            f"{note.topic}." if brief and note.topic else note.text
            for note in self.notes_in(scores)
            if note.caveat
        )
        return list(dict.fromkeys(texts))

    def notes_of_all(self, runs: Sequence[Scores], caveats_only: bool = False) -> list[str]:
        """Each note once, with the names of its runs unless it holds for all of them."""
        holders: dict[str, list[str]] = {}
        for scores in runs:
            for note in self.caveats(scores) if caveats_only else self.notes(scores):
                holders.setdefault(note, []).append(scores.run)
        return [
            note if len(names) == len(runs) else f"{note} ({', '.join(names)})"
            for note, names in sorted(holders.items(), key=lambda each: -len(each[1]))
        ]


SECTIONS = (
    *(Section(task, True) for task in TASKS),
    Section(None, True),
    *(Section(task, False) for task in TASKS),
)


def paper_columns(task: Task) -> list[str]:
    text = [cell.benchmark for cell in CELLS if cell.task == task and not cell.has_images]
    images = [cell.benchmark for cell in CELLS if cell.task == task and cell.has_images]
    return [*text, AVERAGE_NAMES["text"], *images, AVERAGE_NAMES["all"]]


def name_of(figure: Figure) -> str:
    if isinstance(figure, Average):
        return AVERAGE_NAMES[figure.scope]
    if figure.group is None:
        return figure.benchmark
    return f"{figure.benchmark}: {figure.group or '(none)'}"


def f1_text(figure: Figure) -> str:
    if isinstance(figure, Average):
        return number(figure.f1)
    if not figure.applicable:
        return "n/a"
    return number(figure.f1) + ("" if figure.complete else "*")


def number(value: float | None, style: str = ".2f") -> str:
    return NOTHING if value is None else format(value, style)


def span(low: float | None, high: float | None) -> str:
    return NOTHING if low is None or high is None else f"{low:z.1f} to {high:z.1f}"
