"""The commands that read finished generations. None needs an engine or the network."""

import sys
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from guardeval.cli.options import (
    DETAILS,
    FORMAT,
    TABLE_FILE,
    Format,
    RunArgument,
    RunsArgument,
    refuse_ignored_details_flag,
)
from guardeval.errors import GuardevalError
from guardeval.options import option
from guardeval.scoring.options.commands import CompareOptions, ScoreOptions
from guardeval.scoring.options.rules import Rules
from guardeval.terminal import say

if TYPE_CHECKING:
    from guardeval.scoring.results.gate import Gate

GATE_FAILED = 3  # the exit status: 1 is an error, and 2 a wrong option


def score(
    run: RunArgument,
    options: ScoreOptions,
    rules: Rules,
    format: Format = FORMAT,
    verdicts: Path | None = option(
        None, "FILE", "Write each row's verdict to .csv, .jsonl or .parquet.", writes=TABLE_FILE
    ),
) -> None:
    """Print the tables of a run from its stored generations."""
    from guardeval.reporting.formats.spreadsheets import (
        rows_and_variants,
        verdicts_with_row_text,
        write_csv_jsonl_or_parquet,
    )
    from guardeval.reporting.output import (
        print_and_write_scores,
        print_flag_counts_of_unlabelled_cells,
    )
    from guardeval.scoring.chosen_runs import read_selected_runs
    from guardeval.scoring.gates.requirements import score_and_apply_requirements
    from guardeval.store.overwrites import refuse_overwriting_user_files

    [judged] = read_selected_runs([run], rules, options)
    refuse_overwriting_user_files(judged.folder.path, [astuple(options), astuple(rules)])
    scores = score_and_apply_requirements(judged, options)
    if verdicts:
        write_csv_jsonl_or_parquet(verdicts_with_row_text(rows_and_variants(judged)), verdicts)
    print_and_write_scores(judged, scores, format)
    print_flag_counts_of_unlabelled_cells(judged, scores, verdicts)
    print_gate_and_exit_if_failed(scores.gate)


def compare(
    runs: RunsArgument,
    options: CompareOptions,
    rules: Rules,
    format: Format = FORMAT,
    details: bool = DETAILS,
    flips: Path | None = option(
        None, "FILE", "Write the rows that flipped to .csv, .jsonl or .parquet.", writes=TABLE_FILE
    ),
    contradicted: Path | None = option(
        None, "FILE", "Write the rows where every run contradicts the label.", writes=TABLE_FILE
    ),
) -> None:
    """Rank runs, and set their figures side by side."""
    from guardeval.reporting.formats.spreadsheets import write_csv_jsonl_or_parquet
    from guardeval.reporting.render import render_comparison
    from guardeval.scoring.chosen_runs import read_selected_runs
    from guardeval.scoring.comparison.compare import compare_runs, describe_shared_blind_spots

    if len(runs) < 2 and not options.published:
        raise GuardevalError("One run is nothing to compare: name another, or add --published.")
    if len(runs) < 2 and flips:
        raise GuardevalError("--flips needs a second run: name one.")
    refuse_ignored_details_flag(details, format, is_comparison=len(runs) > 1)
    judged = read_selected_runs(runs, rules, options)
    comparison = compare_runs(judged, options)
    sys.stdout.write(render_comparison(comparison, format, details))
    sys.stdout.flush()
    if flips:
        write_csv_jsonl_or_parquet(comparison.flips, flips)
        say(f"The rows that flipped are in {flips}.")
    if contradicted:
        write_csv_jsonl_or_parquet(comparison.contradicted, contradicted)
        say(
            f"The rows where every run contradicts the label are in {contradicted}.",
            *describe_shared_blind_spots(judged),
        )
    print_gate_and_exit_if_failed(comparison.gate)


def print_gate_and_exit_if_failed(gate: "Gate | None") -> None:
    if gate is None:
        return
    # Told on standard error too, since a CI job often sends the results to a file.
    say(gate.judged, *(f"Failed: {failure}" for failure in gate.failures))
    if not gate.passed:
        raise typer.Exit(GATE_FAILED)
    say("The gate passed.")
