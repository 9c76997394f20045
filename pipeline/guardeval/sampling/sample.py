"""From stored runs to the rows to label."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import numpy as np
import polars as pl

from guardeval.errors import GuardevalError
from guardeval.sampling.design import NO_ROWS, Flags, Integers, StratifiedDesign
from guardeval.sampling.options import SampleOptions
from guardeval.sampling.rounds import read_earlier_round
from guardeval.sampling.sheet import build_labelling_sheet, check_new_sheet_path, write_sheet
from guardeval.scoring.chosen_runs import read_selected_runs
from guardeval.scoring.comparison.shared_rows import restrict_to_shared_rows
from guardeval.scoring.comparison.traffic import (
    CELL,
    describe_cells_with_unanswered_rows,
    harm_probability_or_verdict_expr,
)
from guardeval.scoring.options.commands import RowSelectionOptions
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.results.figures import Floats
from guardeval.scoring.rows.groups import explode_rows_by_group
from guardeval.scoring.run import Run
from guardeval.terminal import say


def draw_labelling_sample(
    paths: Sequence[str | Path], rules: Rules, options: SampleOptions
) -> pl.DataFrame:
    """Draw the sample, and write it if the options name a file."""
    if options.output:
        check_new_sheet_path(options.output)
    runs = read_selected_runs(paths, rules, RowSelectionOptions(benchmarks=options.benchmarks))
    run, scores, flags = _shared_rows_with_harm_ranks_and_flags(runs)
    design = StratifiedDesign.from_scores_and_flags(
        scores, flags, _group_number_by_row(run.rows, options.by)
    )
    names = _hashed_stratum_name_by_row(run.rows, design)
    earlier = read_earlier_round(options.labels, run, names) if options.labels else None
    kept = earlier.positions if earlier else NO_ROWS
    _check_sample_size(options.rows, design, kept)

    chosen = np.append(kept, design.draw_row_indices(options.rows, options.seed, kept))
    rows = run.restore_text_columns(run.rows[chosen]).with_columns(
        weight=design.sampling_weights(chosen), stratum=names.gather(chosen)
    )
    sheet = build_labelling_sheet(rows, earlier.filled_in if earlier else None)
    return write_sheet(sheet, rows, options.output) if options.output else sheet


def _shared_rows_with_harm_ranks_and_flags(runs: Sequence[Run]) -> tuple[Run, Floats, Flags]:
    """Give the first run on the rows to draw from, and every run's scores and flags there."""
    shared, notes = restrict_to_shared_rows(runs)
    if gaps := describe_cells_with_unanswered_rows(runs, shared):
        raise GuardevalError(
            f"{gaps[0]} A sample must be drawn from all of the traffic: finish eval on the same"
            " file with every guard, or leave that run out."
        )
    for note in notes:
        say(note.text)
    answered = [run.rows.filter(pl.col("status") != "not_applicable") for run in shared]
    if answered[0].is_empty():
        raise GuardevalError(f"{runs[0].name} has answered no row: run eval on your traffic first.")
    if (weighted := answered[0].filter(sampled="rows")).height:
        raise GuardevalError(
            f"The rows of {weighted['benchmark'][0]} have weights, so they are already a sample:"
            " label them all, or run the guards on the whole traffic and sample that."
        )
    # Ranks, since each task has its own scale. A row with no verdict is worth a look.
    rank = (harm_probability_or_verdict_expr(pl.lit(True)).rank() / pl.len()).over(CELL)
    flag = (pl.col("status") != "scored") | pl.col("predicted")
    scores, flags = (
        np.array([rows.select(column).to_series() for rows in answered]) for column in (rank, flag)
    )
    return replace(shared[0], rows=answered[0]), scores, flags


def _group_number_by_row(rows: pl.DataFrame, columns: Sequence[str]) -> Integers:
    """Number the groups of each cell. A row with a list of values goes with the rarest of them."""
    groups = rows.select(CELL).with_row_index()
    for place, column in enumerate(columns):
        values = explode_rows_by_group(rows.with_row_index(), column).select("index", "group")
        rarest = values.sort(pl.len().over("group"), "group").unique("index", keep="first")
        groups = groups.join(
            rarest.rename({"group": str(place)}), on="index", how="left", maintain_order="left"
        )
    numbers = groups.select(pl.struct(pl.exclude("index").fill_null("")).rank("dense") - 1)
    return numbers.to_series().cast(pl.Int64).to_numpy()


def _hashed_stratum_name_by_row(rows: pl.DataFrame, design: StratifiedDesign) -> pl.Series:
    """Name each row's stratum by a hash of its members' ids.

    Such a name tells a labeller nothing, and a second round can tell that it has the same strata.
    """
    members = rows.select(member=pl.concat_str("task", "id"), stratum=design.stratum)
    listed = members.group_by("stratum").agg(pl.col("member").sort().str.join("\n")).sort("stratum")
    # The letter keeps a spreadsheet from reading a name such as 1234e567 as a number.
    names = [
        "s" + blake2b(f"{stratum} {ids}".encode(), digest_size=4).hexdigest()
        for stratum, ids in listed.iter_rows()
    ]
    return pl.Series(names).gather(design.stratum)


def _check_sample_size(rows: int, design: StratifiedDesign, earlier: Integers) -> None:
    left, fewest = len(design.stratum) - len(earlier), design.min_rows_to_cover_strata(earlier)
    if rows > left:
        raise GuardevalError(
            f"--rows is {rows:,}, but only {left:,} rows are left to draw: ask for at most that."
        )
    if rows < fewest:
        raise GuardevalError(
            f"--rows {rows:,} is too few to cover every group and range of scores: ask for at"
            f" least {fewest:,}, or use fewer groups with --by or --benchmark."
        )
