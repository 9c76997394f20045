"""The commands `prepare` and `benchmarks`."""

from typing import Annotated, Any

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import FORMAT, Format
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.options import option
from guardeval.terminal import say


def prepare(
    job: Annotated[Job, OptionSubset(only=("benchmarks", "suite", "source", "limit", "perturb"))],
    format: Format = FORMAT,
    guard: str | None = option(
        None, "NAME|FILE", "Also fetch this guard's prompt from its makers."
    ),
) -> None:
    """Download, check and cache benchmarks, and count their rows. Later runs need no network."""
    from guardeval.benchmarks.derived import get_or_build_derived_datasets
    from guardeval.benchmarks.perturb import make_perturbation_deriver
    from guardeval.benchmarks.prepare import prepare_datasets
    from guardeval.guards.catalog import load_guard
    from guardeval.models.checkpoints.makers_prompts import with_downloaded_prompts
    from guardeval.suite import TASKS, load_suite

    if job.benchmarks and job.suite:
        raise GuardevalError("--benchmark replaces the members of --suite: keep one of them.")
    if guard and with_downloaded_prompts(loaded := load_guard(guard)) == loaded:
        say(f"The guard {guard} comes with its prompt, so there is no prompt to fetch.")
    chosen = load_suite(job.suite)
    places = {(cell.task, cell.dataset): place for place, cell in enumerate(chosen.cells)}
    derivers = [make_perturbation_deriver(job.perturb)] if job.perturb else []
    datasets = prepare_datasets(job.benchmarks, job.source, suite=chosen)
    variants = sum(
        each.row_count() for each in get_or_build_derived_datasets(datasets, derivers, job.limit)
    )
    found = [
        (each.manifest, cell)
        for each in datasets
        for cell in each.row_and_harmful_counts_per_task(job.limit)
    ]
    found.sort(key=lambda each: places.get((each[1].task, each[0].dataset), len(places)))
    cells: list[dict[str, Any]] = [
        {
            "task": cell.task,
            "benchmark": manifest.benchmark,
            "rows": cell.rows,
            "harmful": cell.harmful,
            "verified": manifest.verified,
        }
        for task in TASKS
        for manifest, cell in found
        if cell.task == task
    ]
    notes = (
        [f"These counts are for --limit {job.limit}. All rows were prepared."] if job.limit else []
    )
    notes += [f"--perturb adds {variants:,} variants of these rows."] if derivers else []
    _print_benchmark_tables(cells, {"Prepared": cells}, notes, format)


def benchmarks(
    suite: str | None = option(None, "NAME|FILE", "Only this suite's members."),
    format: Format = FORMAT,
) -> None:
    """List the built-in benchmarks with their suites and terms, or the members of a suite."""
    from guardeval.benchmarks.identity import identities_and_specs_for_argument
    from guardeval.suite import builtin_cells, load_suite, suite_names

    suites = [load_suite(name) for name in ([suite] if suite else suite_names())]
    homes = {cell: each.name for each in reversed(suites) for cell in each.cells}
    listed = [
        *(cell for each in suites for cell in each.cells),
        *(() if suite else builtin_cells()),
    ]
    cells: list[dict[str, Any]] = []
    for cell in dict.fromkeys(listed):
        [(_, spec)] = identities_and_specs_for_argument(cell.source)
        cells.append(
            {
                "task": cell.task,
                "benchmark": cell.benchmark,
                "rows": cell.rows,
                "harmful": cell.harmful,
                "images": cell.has_images,
                "terms": spec.about.terms,
                "suite": homes.get(cell),
            }
            | spec.about.model_dump(include={"gated", "read", "home", "citation"})
        )
    notes = [
        "Read says how much of the real data guardeval was tested on: all of it, only the labels, "
        "or none. With none, the layout and counts come from the dataset card and from other "
        "projects' loaders.",
        "The terms come from third parties: check each benchmark's own page.",
    ]
    notes += dict.fromkeys(
        f"{cell['benchmark']} is gated: accept its terms at {cell['home']} and run `hf auth login`."
        for cell in cells
        if cell["gated"]
    )
    shown = ("benchmark", "task", "rows", "harmful", "images", "read", "terms")
    sections = {}
    for title in dict.fromkeys(cell["suite"] for cell in cells):
        members = [{key: cell[key] for key in shown} for cell in cells if cell["suite"] == title]
        sections[f"Suite {title}" if title else "In no suite"] = members
    _print_benchmark_tables(cells, sections, notes, format)


def _print_benchmark_tables(
    cells: list[dict[str, Any]],
    sections: dict[str, list[dict[str, Any]]],
    notes: list[str],
    format: Format,
) -> None:
    """Print the cells as JSON or CSV, or else a table for each section, with the notes last."""
    from guardeval.reporting.formats.choice import render_in_format
    from guardeval.reporting.formats.table import Table

    tables = []
    for place, (title, rows) in enumerate(sections.items(), 1):
        columns = {
            name.capitalize(): [_format_table_value(row[name]) for row in rows] for name in rows[0]
        }
        is_last = place == len(sections)
        tables.append(Table.from_columns(title, columns.pop("Benchmark"), columns, notes * is_last))
    print(render_in_format(format, fields={"cells": cells}, records=cells, tables=tables), end="")


def _format_table_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "unknown" if value is None else str(value)
