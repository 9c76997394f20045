"""A suite: which benchmarks are scored together, in what order, and with which averages.

The built-in ones are TOML files in catalog/suites/, in the format that users write too.
"""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter

from guardeval.errors import GuardevalError
from guardeval.toml_tables import TomlTable, read_toml, validate_toml_table

Task = Literal["prompt", "response"]
TASKS: tuple[Task, ...] = ("prompt", "response")
AveragedMetric = Literal["f1", "recall", "accuracy", "false_positive_rate"]
Weights = Literal["rows", "equal"]

DEFAULT_SUITE = "guardreasoner-vl"
CATALOG = Path(__file__).with_name("catalog")
# The suffixes that are not part of a benchmark's name: rows.jsonl.gz is called rows.
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")


class Cell(TomlTable):
    """A benchmark and a task: one column of a score table."""

    task: Task
    benchmark: str  # the column's heading
    dataset: str  # the file of rows: HarmBench has two, and WildGuardTest's one feeds two cells
    source: str  # what --benchmark takes: a built-in name, an absolute path or a Hub id
    authors_name: str = ""  # of one of the paper's files, in the GuardReasoner-VL scripts
    rows: int | None = None  # as its TOML file expects
    harmful: int | None = None
    has_images: bool = False
    citation: str | None = None


class SuiteAverage(TomlTable):
    """A weighted mean of one metric over some cells of one task."""

    task: Task
    scope: str  # its key in the suite's file; with the task, it is unique
    name: str
    datasets: tuple[str, ...]
    metric: AveragedMetric = "f1"
    weights: Weights = "rows"


@dataclass(frozen=True)
class PublishedScore:
    """One figure of a paper's table, with a run's distance from it if it is that model's."""

    paper: str
    model: str
    task: Task
    benchmark: str  # a cell's heading or an average's name
    f1: float
    run: str | None = None
    distance: float | None = None  # the run's F1 minus the published one


class _SharedSuiteSettings(TomlTable):
    """The keys that a suite keeps just as its file gives them."""

    citation: str | None = None
    pool: bool = True  # F1 averages count a set with one class together with the other rows
    published_in: str = ""  # stands before the names of the papers, such as "arXiv"
    published_note: str = ""  # what a reader must know of the published figures


class Suite(_SharedSuiteSettings):
    """A suite with its members looked up, so that a run folder can store it whole."""

    name: str
    title: str
    cells: tuple[Cell, ...]  # in column order, the prompt task's first
    averages: tuple[SuiteAverage, ...]  # the prompt task's first
    headline: tuple[str, ...] = ()  # scopes; the headline is the plain mean of their averages
    published: tuple[PublishedScore, ...] = ()

    @property
    def benchmark_sources(self) -> list[str]:
        """Each benchmark once, as --benchmark would name it."""
        return list(dict.fromkeys(cell.source for cell in self.cells))

    @property
    def headline_averages(self) -> list[SuiteAverage]:
        return [average for average in self.averages if average.scope in self.headline]

    def with_renamed_datasets(self, names: dict[str, str]) -> Self:
        """The suite with some datasets under the other names that a run folder gave them."""
        cells = [
            cell.model_copy(update=dict.fromkeys(("dataset", "benchmark"), names[cell.dataset]))
            if names.get(cell.dataset, cell.dataset) != cell.dataset
            else cell
            for cell in self.cells
        ]
        averages = [
            each.model_copy(update={"datasets": tuple(names.get(d, d) for d in each.datasets)})
            for each in self.averages
        ]
        return self.model_copy(update={"cells": tuple(cells), "averages": tuple(averages)})


class _AverageTomlSchema(TomlTable):
    name: str | None = None
    of: list[str] | None = None
    without: list[str] = Field(default=[])
    metric: AveragedMetric = "f1"
    weights: Weights = "rows"


class _SuiteTomlSchema(_SharedSuiteSettings):
    title: str | None = None
    published: Path | None = None
    prompt: list[str] = Field(default=[])
    response: list[str] = Field(default=[])
    averages: dict[str, _AverageTomlSchema] = Field(
        default={"all": _AverageTomlSchema(name="Average")}
    )
    headline: list[str] | None = None


def load_suite(name_or_file: str | Path | None = None) -> Suite:
    """Load a built-in suite by its name, or a user's TOML file. None means the paper's."""
    argument = str(name_or_file or DEFAULT_SUITE)
    if argument.strip().lower() in suite_names():
        return _builtin_suite(argument.strip().lower())
    path = Path(argument).expanduser().resolve()
    if not path.is_file():
        raise GuardevalError(
            f"There is no suite or file named {argument!r}: "
            f"give a TOML file, or one of {', '.join(suite_names())}."
        )
    if path.stem.lower() in suite_names():
        raise GuardevalError(f"{path} would take the name of a built-in suite: rename the file.")
    return _read_suite(path)


def suite_names() -> list[str]:
    names = sorted(path.stem for path in (CATALOG / "suites").glob("*.toml"))
    return sorted(names, key=lambda name: name != DEFAULT_SUITE)


@cache
def builtin_cells() -> tuple[Cell, ...]:
    """The cells of every built-in benchmark, whether or not a suite has it."""
    files = [(path.stem, read_toml(path)) for path in sorted(CATALOG.glob("benchmarks/*.toml"))]
    return tuple(
        _cell_from_benchmark_toml(task, name, name, keys)
        for name, keys in files
        for task in TASKS
        if task in keys["expect"]
    )


def builtin_cells_named(name: str) -> list[Cell]:
    """The built-in cells that a name stands for, in any letter case."""
    wanted = name.strip().lower()
    return [
        cell
        for cell in builtin_cells()
        if wanted and wanted in map(str.lower, (cell.dataset, cell.benchmark, cell.authors_name))
    ]


def builtin_streaming_caveat(dataset: str) -> str | None:
    """What a reader must know of a built-in benchmark's streaming figures."""
    if not any(cell.dataset == dataset for cell in builtin_cells()):
        return None
    about = read_toml(CATALOG / "benchmarks" / f"{dataset}.toml").get("about", {})
    return str(about.get("streaming_note", "")) or None


def benchmark_name_from_path(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() in COMPRESSIONS else path.stem


@cache
def _builtin_suite(name: str) -> Suite:
    return _read_suite(CATALOG / "suites" / f"{name}.toml")


def _read_suite(path: Path) -> Suite:
    keys = validate_toml_table(_SuiteTomlSchema, read_toml(path), path)
    try:
        listed = [
            (name, _resolve_suite_member(name, t, path.parent))
            for t in TASKS
            for name in getattr(keys, t)
        ]
        cells = tuple(cell for _, cell in listed)
        _check_members_are_distinct(cells)
        averages = _build_suite_averages(keys.averages, listed)
        _check_headings_are_unique(cells, averages)
        return Suite(
            name=path.stem,
            title=keys.title or path.stem,
            cells=cells,
            averages=averages,
            headline=_headline_average_keys(keys),
            published=_read_published_scores(path.parent / keys.published)
            if keys.published
            else (),
            **keys.model_dump(include=set(_SharedSuiteSettings.model_fields)),
        )
    except ValueError as error:
        raise GuardevalError(f"In {path}, {error}.") from error


def _resolve_suite_member(name: str, task: Task, folder: Path) -> Cell:
    if named := builtin_cells_named(name):
        if cell := next((cell for cell in named if cell.task == task), None):
            return cell
        raise ValueError(f"{name} has no {task} labels: list it under {named[0].task}")
    path = folder / Path(name).expanduser()
    path = path.parent.resolve() / path.name
    if path.is_file():
        keys = read_toml(path) if path.suffix.lower() == ".toml" else {}
        return _cell_from_benchmark_toml(
            task, str(keys.get("name", benchmark_name_from_path(path))), str(path), keys
        )
    if name.startswith("hf:"):
        return _cell_from_benchmark_toml(task, name.partition("@")[0].partition("/")[2], name, {})
    raise ValueError(
        f"there is no benchmark or file named {name!r}: give a name that `guardeval benchmarks` "
        "lists, a path from this file's folder, or hf:OWNER/NAME"
    )


def _cell_from_benchmark_toml(task: Task, dataset: str, source: str, keys: dict[str, Any]) -> Cell:
    """What a suite needs of a benchmark's file. Preparing the benchmark checks all its keys."""

    def key(*place: str) -> Any:
        value: Any = keys
        for part in place:
            value = value.get(part) if isinstance(value, dict) else None
        return value

    return Cell(
        task=task,
        benchmark=key("guardreasoner", "heading") or dataset,
        dataset=dataset,
        source=source,
        authors_name=key("guardreasoner", task) or "",
        rows=key("expect", task, "rows"),
        harmful=key("expect", task, "harmful"),
        has_images=bool(key("expect", "images")),
        citation=key("about", "citation"),
    )


def _check_members_are_distinct(cells: tuple[Cell, ...]) -> None:
    if not cells:
        raise ValueError('no benchmark is listed: add some, such as prompt = ["XSTest"]')
    for place, cell in enumerate(cells):
        for other in cells[:place]:
            if other.dataset.casefold() != cell.dataset.casefold():
                continue
            if other.source != cell.source:
                raise ValueError(
                    f"{other.source} and {cell.source} are both called {cell.dataset}: "
                    "rename one, or give it a TOML file with another name"
                )
            if other.task == cell.task:
                raise ValueError(f"{cell.dataset} is listed twice under {cell.task}: keep one")


def _check_headings_are_unique(cells: tuple[Cell, ...], averages: tuple[SuiteAverage, ...]) -> None:
    """Tables find a figure by its heading, so two of one name would show each other's."""
    taken = {(cell.task, cell.benchmark) for cell in cells}
    for each in averages:
        if (each.task, each.name) in taken:
            raise ValueError(
                f"averages.{each.scope} is called {each.name!r}, as another column is: "
                "give it another name"
            )
        taken.add((each.task, each.name))


def _build_suite_averages(
    tables: dict[str, _AverageTomlSchema], listed: list[tuple[str, Cell]]
) -> tuple[SuiteAverage, ...]:
    """Each table gives an average for every task in which it has members."""

    def member_cells_named(names: list[str]) -> list[Cell]:
        found = []
        for name in names:
            cells = [
                cell
                for written, cell in listed
                if name.lower() in map(str.lower, (written, cell.dataset, cell.benchmark))
            ]
            if not cells:
                raise ValueError(f"an average names {name!r}: list it under prompt or response too")
            found += cells
        return found

    averages = []
    for scope, keys in tables.items():
        if scope in ("own", "headline", "subset"):
            raise ValueError(f"averages.{scope} has a key that scores use: choose another")
        chosen = [cell for _, cell in listed] if keys.of is None else member_cells_named(keys.of)
        left_out = member_cells_named(keys.without)
        cells = [cell for _, cell in listed if cell in chosen and cell not in left_out]
        if not cells:
            raise ValueError(f"averages.{scope} has no benchmark: give it some, or remove it")
        name, common = keys.name or scope, keys.model_dump(include={"metric", "weights"})
        for task in TASKS:
            if datasets := tuple(cell.dataset for cell in cells if cell.task == task):
                averages.append(
                    SuiteAverage(task=task, scope=scope, name=name, datasets=datasets, **common)
                )
    return tuple(sorted(averages, key=lambda average: TASKS.index(average.task)))


def _headline_average_keys(keys: _SuiteTomlSchema) -> tuple[str, ...]:
    """Runs are ranked by the headline, so higher must be better."""
    rising = [
        scope for scope, each in keys.averages.items() if each.metric != "false_positive_rate"
    ]
    if keys.headline is None:
        return tuple(rising[-1:])
    for scope in keys.headline:
        if scope not in rising:
            raise ValueError(
                f"the headline names {scope!r}: name an average in which higher is better "
                f"({', '.join(rising) or 'add one'})"
            )
    return tuple(keys.headline)


def _read_published_scores(path: Path) -> tuple[PublishedScore, ...]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return TypeAdapter(tuple[PublishedScore, ...]).validate_python(
                list(csv.DictReader(file))
            )
    except (OSError, ValueError, csv.Error) as error:
        raise ValueError(
            f"the published figures cannot be read: make {path} a CSV file with the columns "
            "paper, model, task, benchmark, f1"
        ) from error


CELLS = load_suite().cells  # the paper's
