"""The `tune` and `check` commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import FORMAT, Format
from guardeval.cli.results import GATE_FAILED
from guardeval.scoring.options.rules import Rules
from guardeval.terminal import say
from guardeval.tuning.options import CHECK_RULES, NOT_FOR_TUNE, CheckOptions, TuneOptions

_CANDIDATES = "Run folders. The first is the guard that you use today."
_DEPLOYED = "A run folder for each model of the decision."


def tune(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help=_CANDIDATES)],
    options: Annotated[TuneOptions, OptionSubset(without=NOT_FOR_TUNE)],
    rules: Annotated[Rules, OptionSubset(without=NOT_FOR_TUNE)],
    format: Format = FORMAT,
) -> None:
    """Choose a guard or a pair, and thresholds, within a false-positive rate."""
    from guardeval.scoring.chosen_runs import read_selected_runs
    from guardeval.tuning.output import render_tuning
    from guardeval.tuning.tune import tune_runs

    judged = read_selected_runs(runs, rules, options)
    tuning = tune_runs(judged, options)
    print(render_tuning(tuning, format), end="", flush=True)
    if not options.output:
        return
    if not (chosen := [tuning.first_choice(e.task) for e in tuning.tasks if e.recommended]):
        say(f"Nothing is recommended, so {options.output} was not written.")
        raise typer.Exit(GATE_FAILED)
    used = [run.folder.path for run in judged if any(run.name in each.runs for each in chosen)]
    tasks = " and ".join(f"{each.task}s" for each in chosen)
    say(f"The decision for {tasks} is in {options.output}. Once new traffic is evaluated, run:")
    say(shlex.join(["guardeval", "check", *map(_escape_leading_dash, [options.output, *used])]))


def check(
    decision: Annotated[Path, typer.Argument(metavar="FILE", help="The file that tune -o wrote.")],
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help=_DEPLOYED)],
    options: CheckOptions,
    rules: Annotated[Rules, OptionSubset(only=CHECK_RULES)],
    format: Format = FORMAT,
) -> None:
    """Judge later runs against a decision, and exit with status 3 if they fail."""
    from guardeval.tuning.check import check_runs_against_decision
    from guardeval.tuning.findings import render_check

    result = check_runs_against_decision(decision, runs, rules, options)
    print(render_check(result, format), end="", flush=True)
    if not result.passed:
        raise typer.Exit(GATE_FAILED)


def _escape_leading_dash(path: Path) -> str:
    """Keep a name such as -b from being read as an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
