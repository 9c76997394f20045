"""Sorts the runs' cells and averages into tables (sections), and each table into its lines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from guardeval.reporting.formats.table import TableEntry, format_number
from guardeval.scoring.notes import merge_notes_across_runs
from guardeval.scoring.results.cells import Average, CellScore
from guardeval.scoring.results.comparison import Difference
from guardeval.scoring.results.figures import METRICS, Metric
from guardeval.scoring.results.notes import Note
from guardeval.scoring.results.scores import Scores
from guardeval.suite import TASKS, Task

CellOrAverage = CellScore | Average


@dataclass(frozen=True)
class ScoreLine:
    """One line of a score table: a benchmark, group or average, with each run's result on it."""

    name: str
    metric: Metric | None  # null for a headline that mixes metrics
    results: dict[int, CellOrAverage]  # by the run's number

    @property
    def cell_results(self) -> dict[int, CellScore]:
        """Give the results, unless they are averages."""
        return {run: each for run, each in self.results.items() if isinstance(each, CellScore)}

    @property
    def name_and_metric(self) -> str:
        return name_with_metric_unless_f1(self.name, self.metric)

    @property
    def has_figure(self) -> bool:
        return any(each.figure.value is not None for each in self.results.values())


@dataclass(frozen=True)
class ScoreTableSection:
    """One score table: a task's benchmarks inside the suite or outside it, or an overall figure."""

    task: Task | None  # null for the headline, or outside the suite for the average of all
    in_suite: bool

    def title(self, runs: Sequence[Scores]) -> str:
        if self.task is None:
            return "The whole suite" if self.in_suite else "All that was run"
        is_own = not any(
            cell.builtin for each in runs for cell in filter(self.includes_result, each.cells)
        )
        whose = "" if self.in_suite else f", {'own' if is_own else 'other'} benchmarks"
        return f"{self.task.capitalize()} harmfulness{whose}"

    def includes_result(self, result: CellScore | Difference) -> bool:
        return (result.task, result.in_suite) == (self.task, self.in_suite)

    def cells_and_averages(self, scores: Scores) -> list[CellOrAverage]:
        """List a run's cells and averages in order, also those that no table shows."""
        if self.task is None and self.in_suite:
            return [scores.headline] if scores.headline else []
        if self.task is None:
            return [scores.overall] if scores.overall_spans_several_tables else []
        averages = [each for each in scores.averages if each.task == self.task]
        results: list[CellOrAverage] = [
            each for each in averages if (each.scope != "own") == self.in_suite
        ]
        results += [cell for cell in scores.cells if self.includes_result(cell)]
        return sorted(results, key=lambda result: self._sort_key(result, scores))

    def score_lines(self, runs: Sequence[Scores]) -> list[ScoreLine]:
        """Give the cells and the averages, except an average that only repeats its one cell."""
        found = _group_results_into_lines([self.cells_and_averages(scores) for scores in runs])
        found.sort(key=lambda line: self._sort_key(next(iter(line.results.values())), runs[0]))
        shown = {cell.figure.value for line in found for cell in line.cell_results.values()}

        def is_worth_showing(result: CellOrAverage) -> bool:
            if isinstance(result, CellScore):
                return True
            repeats = len(result.cells) == 1 and (result.scope == "own" or result.value in shown)
            return result.value is not None and not repeats

        return [line for line in found if any(map(is_worth_showing, line.results.values()))]

    def lines_by_group_column(
        self, runs: Sequence[Scores]
    ) -> Iterator[tuple[str, list[ScoreLine]]]:
        """Give each column that the scores are broken down by, with a line for each value."""
        groups = [list(filter(self.includes_result, scores.breakdown)) for scores in runs]
        for by in dict.fromkeys(cell.by for cells in groups for cell in cells):
            yield (
                str(by),
                _group_results_into_lines(
                    [[cell for cell in cells if cell.by == by] for cells in groups]
                ),
            )

    def notes(self, runs: Sequence[Scores], keep: Callable[[Note], object] = bool) -> list[str]:
        """Give each note once, with the names of its runs unless it is true of all of them."""
        texts = {
            scores.run: [
                self._note_text(note, scores)
                for note in scores.notes
                if note.applies_to_section(self.task, self.in_suite) and keep(note)
            ]
            for scores in runs
        }
        for line in self.score_lines(runs):
            for run, each in line.results.items():
                if isinstance(each, Average):
                    why_not = each.withheld and f"No {each.name}: {each.withheld}."
                    texts[runs[run].run] += filter(None, [why_not or each.definition])
        return merge_notes_across_runs(texts)

    def main_notes(self, runs: Sequence[Scores]) -> list[str]:
        """Give the notes on the main figures. An overall table repeats none of a task's table."""
        return self.notes(runs, lambda note: not note.secondary and (self.task or not note.topic))

    def _note_text(self, note: Note, scores: Scores) -> str:
        if self.task is None:  # the benchmarks' names are left to the tasks' tables
            return note.text_without_benchmarks
        is_of_both = any(each.text == note.text and each.task != note.task for each in scores.notes)
        return f"In both tasks: {note.text}" if is_of_both else note.text

    def _sort_key(self, result: CellOrAverage, scores: Scores) -> tuple[int, bool, str]:
        order = scores.suite.columns[self.task] if self.task and self.in_suite else []
        name = result_display_name(result)
        return order.index(name) if name in order else len(order), isinstance(result, Average), name


SECTIONS = tuple(
    ScoreTableSection(task, in_suite) for in_suite in (True, False) for task in (*TASKS, None)
)


def result_display_name(result: CellOrAverage | Difference) -> str:
    if isinstance(result, Average):
        return result.name
    if result.group is None:
        return result.benchmark
    return f"{result.benchmark}: {result.group or '(none)'}"


def name_starred_if_incomplete(cell: CellScore) -> str:
    return result_display_name(cell) + ("" if cell.complete else "*")


def name_with_metric_unless_f1(name: str, metric: Metric | None) -> str:
    """Add the metric in brackets, unless it is F1 or the name has it."""
    suffix = f" ({METRICS[metric].title})" if metric and metric != "f1" else ""
    return name.removesuffix(suffix) + suffix


def run_name_with_function_version(name: str, scores: Scores) -> str:
    """Add a function's version, which is all that tells its runs apart."""
    known = scores.provenance
    return f"{name} (version {known.revision})" if "function" in known.settings else name


def main_metric_value_as_table_entry(result: CellOrAverage) -> TableEntry:
    """Write a result's main figure. An incomplete one gets a star, and cannot be the best."""
    value = result.figure.value
    if isinstance(result, Average) or (result.applicable and result.complete):
        return TableEntry(format_number(value), value)
    return TableEntry(f"{format_number(value)}*" if result.applicable else "n/a")


def _group_results_into_lines(runs: Sequence[Sequence[CellOrAverage]]) -> list[ScoreLine]:
    """Group results by name. Where the runs' main metrics differ, the first run's is shown."""
    found: dict[str, ScoreLine] = {}
    for run, results in enumerate(runs):
        for each in results:
            line = found.setdefault(
                result_display_name(each),
                ScoreLine(result_display_name(each), each.main_metric, {}),
            )
            if each.main_metric == line.metric:
                line.results[run] = each
    return list(found.values())
