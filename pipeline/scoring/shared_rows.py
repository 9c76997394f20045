"""Reducing runs to the rows that they share, so that their figures can be paired."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pipeline.errors import GuardevalError
from pipeline.scoring.notes import rows
from pipeline.scoring.results import Note
from pipeline.scoring.run import LINE, Run

_CONTENT = ["in_suite", "prompt", "response", "stored_text", "truth"]


class NothingShared(GuardevalError):
    """The runs have no row to pair."""


def on_shared_rows(runs: Sequence[Run]) -> tuple[list[Run], list[Note]]:
    """The runs with the same lines in the same order, and notes on what was left out."""
    if len(runs) == 1:
        return list(runs), []
    found = _side_by_side(runs)
    shared = found.filter("in_all", "same")
    if shared.filter(~pl.col("missing")).is_empty():
        raise NothingShared(
            f"{' and '.join(run.name for run in runs)} share no answered row with the same text"
            " and gold: evaluate them on the same benchmarks and data."
        )
    reduced = [replace(run, lines=_reduced(run.lines, shared)) for run in runs]
    left_out = {
        "Reduced to the shared rows; {}s not asked of every run": found.filter(~pl.col("in_all")),
        "Different data; {}s left out for another text, image or gold": found.filter(
            "in_all", ~pl.col("same")
        ),
    }
    tables = set(shared.select("task", "in_suite").unique().iter_rows())
    notes = []
    for topic, lines in left_out.items():
        counts = lines.group_by("task", "in_suite", "benchmark").len().sort(pl.all())
        for (task, in_suite), cells in counts.group_by("task", "in_suite", maintain_order=True):
            listed = ", ".join(f"{name} ({rows(count)})" for *_, name, count in cells.iter_rows())
            # A table that vanished altogether is named under those that are left.
            note = Note(f"{topic.format(task)}: {listed}.", caveat=True)
            is_left = (task, in_suite) in tables
            notes.append(replace(note, task=task, in_suite=in_suite) if is_left else note)
    return reduced, notes


def _side_by_side(runs: Sequence[Run]) -> pl.DataFrame:
    # An imported run does not know its images, so only known ones can differ.
    known_image = pl.when(pl.col("image_sha256") != "").then("image_sha256")
    asked = pl.concat(
        run.lines.filter(pl.col("status") != "not_applicable").select(
            *LINE,
            "benchmark",
            "in_suite",
            content=pl.struct(_CONTENT).hash(),
            image=known_image,
            missing=pl.col("status") == "missing",
        )
        for run in runs
    )
    return asked.group_by(LINE).agg(
        pl.col("benchmark", "in_suite").first(),
        pl.col("missing").any(),
        in_all=pl.len() == len(runs),
        same=(pl.col("content").n_unique() == 1) & (pl.col("image").drop_nulls().n_unique() <= 1),
    )


def _reduced(lines: pl.DataFrame, shared: pl.DataFrame) -> pl.DataFrame:
    """A line that one run has yet to generate is missing from all."""
    answered = pl.when(~pl.col("missing"))
    return (
        lines.join(shared.select(*LINE, "missing"), on=LINE)
        .with_columns(
            answered.then("status").otherwise(pl.lit("missing")).alias("status"),
            answered.then(pl.col("outcome", "predicted", "probability")),
        )
        .drop("missing")
        .sort(LINE)
    )
