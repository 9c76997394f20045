"""The commands that make something to show: a web page, a paper's table, figures."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, get_args

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import ANY_ENDING, RunsArgument
from guardeval.errors import GuardevalError
from guardeval.options import option
from guardeval.scoring.options.commands import RowSelectionOptions
from guardeval.scoring.options.rules import Rules
from guardeval.terminal import say

Plot = Literal["intervals", "pr", "roc", "threshold", "recall", "fpr", "latency", "cost", "tokens"]
PlotFormat = Literal["pdf", "svg", "png"]
_OF_WHOLE_RUNS = {  # the figures with one point for each run, and what each needs
    "latency": "harmful rows and a measured latency: run `guardeval latency` first",
    "cost": "harmful rows and a measured cost: run `guardeval latency` with --price first",
    "tokens": "a score and output text: a classifier writes none, so choose another --figure",
}
_MOST_GROUPS = 100
_OUTPUT = "--output -o"
CellRules = Annotated[Rules, OptionSubset(without=["categories"])]
WholeCells = Annotated[RowSelectionOptions, OptionSubset(without=("by", "join"))]


def report(
    runs: RunsArgument,
    options: RowSelectionOptions,
    rules: Rules,
    output: Path | None = option(
        None,
        "FILE",
        "Default: in the first run's folder.",
        flag=_OUTPUT,
        writes=(".html", ".htm", ""),
    ),
    samples: bool = option(
        True, "", "With --no-samples it has no row or policy text and no image, for sharing."
    ),
) -> None:
    """Write a report as one HTML file that works offline, and print its path."""
    from guardeval.reporting.html.report import write_report
    from guardeval.reporting.output import tagged_output_path
    from guardeval.scoring.chosen_runs import read_selected_runs

    if options.join and not (options.by or samples):
        raise GuardevalError(
            "With --no-samples, --join only adds columns for --by: name one with --by."
        )
    judged = read_selected_runs(runs, rules, options)
    stem = ("report" if len(runs) == 1 else "comparison") + ("" if samples else ".no-samples")
    output = output or tagged_output_path(judged[0], stem, ".html")
    write_report(judged, output, samples, by=options.by)
    print(output)


def table(
    runs: RunsArgument,
    options: WholeCells,
    rules: CellRules,
    baselines: tuple[str, ...] = option(
        (), "MODEL|all", "A published model to list above the runs.", flag="--baseline"
    ),
    task: Literal["prompt", "response"] | None = option(
        None, "", "Only this task. Default: both, one under the other."
    ),
    caption: str | None = option(None, "TEXT", "Plain text, which is escaped for LaTeX."),
    label: str = option("tab:guards", "NAME", "The LaTeX label, for \\ref."),
    output: Path | None = option(
        None, "FILE", "Default: standard output.", flag=_OUTPUT, writes=(".tex", "")
    ),
) -> None:
    """Print one LaTeX table in the paper's layout, with chosen baselines."""
    from guardeval.reporting.formats.spreadsheets import write_text_atomically
    from guardeval.reporting.layouts.paper_table import render_latex_paper_table
    from guardeval.reporting.same_rows import score_on_shared_rows
    from guardeval.scoring.chosen_runs import read_selected_runs

    judged = read_selected_runs(runs, rules, options)
    text = render_latex_paper_table(
        score_on_shared_rows(judged)[1],
        judged[0].suite,
        baselines=baselines,
        task=task,
        caption=caption,
        label=label,
    )
    if output:
        write_text_atomically(text, output)
    sys.stdout.write(f"{output}\n" if output else text)


def plot(
    runs: RunsArgument,
    options: RowSelectionOptions,
    rules: CellRules,
    figures: tuple[Plot, ...] = option(
        (), "", "Which chart to draw. Default: all that the runs have data for.", flag="--figure"
    ),
    formats: tuple[PlotFormat, ...] = option((), "", "Default: all three.", flag="--format"),
    output: Path | None = option(
        None, "FOLDER|FILE", "Default: in the first run's folder.", flag=_OUTPUT, writes=ANY_ENDING
    ),
) -> None:
    """Draw charts for a paper as PDF, SVG and PNG files, and print their paths."""
    if find_spec("matplotlib") is None:
        raise GuardevalError(
            "plot needs matplotlib: install it, or guardeval with its extra:"
            " pip install 'guardreasoner-vl-eval[plot]'."
        )
    from guardeval.cli.outputs import check_output_path_is_safe
    from guardeval.reporting.charts.plots import draw_chart, save_figure
    from guardeval.reporting.output import tagged_output_path
    from guardeval.reporting.same_rows import score_on_shared_rows
    from guardeval.scoring.chosen_runs import read_selected_runs

    if options.join and not options.by:
        raise GuardevalError("plot uses --join only for --by: name one of its columns there.")
    if options.by and (whole_run := [name for name in figures if name in _OF_WHOLE_RUNS]):
        raise GuardevalError(f"--figure {whole_run[0]} has no groups to show: leave --by out.")
    file = _chart_file_path_or_none_if_folder(output, figures, formats)
    named = figures or (("intervals",) if file else ())
    judged, scores = score_on_shared_rows(read_selected_runs(runs, rules, options), options.by)
    if (group_count := max(len(each.breakdown) for each in scores)) > _MOST_GROUPS:
        raise GuardevalError(
            f"--by gives {group_count:,} groups, and a figure has room for {_MOST_GROUPS}:"
            " choose one --benchmark, or a column with fewer values."
        )
    possible = [name for name in get_args(Plot) if not (options.by and name in _OF_WHOLE_RUNS)]
    if len(runs) == 1:
        possible = [name for name in possible if name != "tokens"]  # one point compares nothing
    drawn = {name: draw_chart(name, judged, scores) for name in named or possible}
    _warn_or_raise_for_undrawable_charts(
        [name for name, figure in drawn.items() if figure is None], bool(named)
    )
    stem = "figures" if len(runs) == 1 else "comparison-figures"
    folder = output or tagged_output_path(judged[0], stem, "")
    by = "".join(f"-by-{re.sub(r'[^A-Za-z0-9_]+', '-', column)[:40]}" for column in options.by)
    endings = dict.fromkeys(formats or get_args(PlotFormat))
    for name, figure in drawn.items():
        for path in [file] if file else [folder / f"{name}{by}.{end}" for end in endings]:
            if figure:
                check_output_path_is_safe(path, ANY_ENDING)
                save_figure(figure, path)
                print(path)


def _warn_or_raise_for_undrawable_charts(names: list[Plot], were_asked_for: bool) -> None:
    """Say why figures cannot be drawn. It is an error if the user named them."""
    if "intervals" in names:
        raise GuardevalError(
            "These runs have no labelled rows, so there is nothing to draw: evaluate them on a"
            " benchmark with labels, or give --labels."
        )
    for name in names:
        if were_asked_for and name in _OF_WHOLE_RUNS:
            raise GuardevalError(f"--figure {name} needs a run with {_OF_WHOLE_RUNS[name]}.")
    if curves := ", ".join(name for name in names if name not in _OF_WHOLE_RUNS):
        cause = (
            f"These runs lack the labelled rows with probabilities that are needed to draw {curves}"
        )
        if were_asked_for:
            raise GuardevalError(f"{cause}: choose another --figure.")
        say(f"{cause}.")


def _chart_file_path_or_none_if_folder(
    output: Path | None, figures: tuple[Plot, ...], formats: tuple[PlotFormat, ...]
) -> Path | None:
    """Give the output back if it names one figure's file, and None if it names a folder."""
    suffix = output.suffix.lower().removeprefix(".") if output else ""
    if output is None or output.is_dir() or not (suffix.isalpha() or output.exists()):
        return None
    if suffix not in get_args(PlotFormat):
        raise GuardevalError(
            f"{output} is not a figure's file: end its name in .pdf, .svg or .png,"
            " or name a folder."
        )
    if len(set(figures)) > 1 or set(formats) - {suffix}:
        raise GuardevalError(
            f"{output} takes one figure in one format: give --output a folder for the others."
        )
    return output
