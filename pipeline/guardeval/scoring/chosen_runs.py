"""Reading runs as the options of a command, or the keywords of a call, choose them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from guardeval.errors import GuardevalError
from guardeval.guards.catalog import load_guard
from guardeval.scoring.options.commands import RowSelectionOptions
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.run import Run, read_run, with_unique_run_names
from guardeval.scoring.tables.categories import check_category_mapping
from guardeval.store.run_folder import RunFolder


def read_selected_runs(
    paths: Sequence[str | Path], rules: Rules, chosen: RowSelectionOptions
) -> list[Run]:
    if chosen.name and not len(chosen.name) == len(set(chosen.name)) == len(paths):
        raise GuardevalError("Give --name once for each run, in order, and no name twice.")
    folders = [Path(path).expanduser() for path in paths]
    known_as = list(map(_run_name_aliases, folders, chosen.name or [None] * len(paths)))
    runs: list[Run] = []
    for folder, own in zip(folders, rules.with_thresholds_per_run(known_as), strict=True):
        suite = runs[0].suite if runs else chosen.suite  # all by the first one's
        run = read_run(
            folder,
            own,
            benchmarks=chosen.benchmarks,
            limit=chosen.limit,
            split=chosen.split,
            suite=suite,
            join=chosen.join,
        )
        runs.append(run.with_text_compressed() if len(paths) > 1 else run)
    _refuse_rules_without_effect(runs)
    named = [replace(run, name=name) for run, name in zip(runs, chosen.name, strict=False)]
    return named or with_unique_run_names(runs)


def _run_name_aliases(folder: Path, given: str | None) -> Collection[str]:
    """Give what a run may be called in --threshold: its name in the tables, or its path."""
    name = given or RunFolder(folder).read_record().name or folder.resolve().name
    return {name, str(folder), f"{folder}/", f"./{folder}"}


def _refuse_rules_without_effect(runs: Sequence[Run]) -> None:
    """Refuse a rule that can change nothing in any of the runs."""
    rules = runs[0].rules
    guards = [load_guard(str(rules.guard))] if rules.guard else [run.record.guard for run in runs]
    if rules.borderline == "loose" and not any(g.verdict and g.verdict.borderline for g in guards):
        raise GuardevalError(
            f"The guard {guards[0].name} has no borderline verdict: leave --borderline out."
        )
    if rules.unlabelled == "drop" and not any(run.rows["paper_file"].any() for run in runs):
        raise GuardevalError(
            "--unlabelled is for the paper's benchmarks, as other rows without a label never"
            " count: leave it out."
        )
    if rules.categories:
        check_category_mapping(rules.categories, [run.rows for run in runs])
