"""The `sample` command."""

from pathlib import Path
from typing import Annotated

import typer

from guardeval.cli.command import OptionSubset
from guardeval.errors import GuardevalError
from guardeval.sampling.options import SAMPLE_RULES, SampleOptions
from guardeval.scoring.options.rules import Rules
from guardeval.terminal import say

_RUNS = "Run folders of the same traffic. Name the deployed guard first."


def sample(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help=_RUNS)],
    options: SampleOptions,
    rules: Annotated[Rules, OptionSubset(only=SAMPLE_RULES)],
) -> None:
    """Choose which rows of unlabelled traffic to label."""
    from guardeval.sampling.sample import draw_labelling_sample

    if not options.output:
        raise GuardevalError("Name the file to write, as in -o labels.csv.")
    sheet = draw_labelling_sample(runs, rules, options)
    say(
        f"{options.output} has {sheet['label'].null_count():,} rows to label. Write harmful or"
        " unharmful in its label column, from the top down, and then give the file to score,"
        " compare or tune as --labels."
    )
    say("Hide the weight column from whoever labels: a small weight suggests a flagged row.")
