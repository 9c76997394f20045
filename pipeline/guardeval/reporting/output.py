"""Prints scores, and writes them into their run's folder."""

import errno
import hashlib
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.reporting.formats.spreadsheets import (
    verdicts_with_row_text,
    write_csv_jsonl_or_parquet,
    write_text_atomically,
)
from guardeval.reporting.formats.text_formats import render_tables
from guardeval.reporting.layouts.score_tables import provenance_table, score_tables
from guardeval.reporting.render import render_ranking, render_scores
from guardeval.scoring.notes import format_row_count
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run, read_run, with_unique_run_names
from guardeval.scoring.score import score_run
from guardeval.terminal import say


def score_and_write_files(
    folder: Path,
    rules: Rules,
    asked: pl.DataFrame | None,
    report: bool,
    format: str | None = None,
) -> tuple[Run, Scores]:
    """Score and store what was just generated. With a `format`, print the tables first."""
    run = read_run(folder, rules, asked=asked)
    scores = score_run(run)
    if run.selection:
        # What was just generated has made the whole folder's stored figures out of date.
        whole = read_run(folder, rules)
        is_stored = _write_score_files_unless_read_only(whole, score_run(whole), report)
    print_and_write_scores(run, scores, format, report)
    if run.selection and is_stored:
        say(
            "The scores of all rows in the folder are in"
            f" {tagged_output_path(whole, 'scores', '.json')}."
        )
    print_flag_counts_of_unlabelled_cells(run, scores)
    return run, scores


def print_and_write_scores(
    run: Run, scores: Scores, format: str | None, report: bool = False
) -> None:
    """Write the files of scores. With a `format`, print the tables first."""
    if run.rows.is_empty():
        raise GuardevalError(f"{run.folder.path} has no rows yet: run generate or eval first.")
    if format:
        sys.stdout.write(render_scores(scores, format))
        sys.stdout.flush()
    if _write_score_files_unless_read_only(run, scores, report):
        if report:
            say(f"The report is {tagged_output_path(run, 'report', '.html')}.")
        say(f"Scores are in {tagged_output_path(run, 'scores', '.json')}, .csv and .md.")
    else:
        say(f"{run.folder.path} is read-only, so the scores are not stored.")


def print_ranking(scored: Sequence[tuple[Run, Scores]], format: str, details: bool = False) -> None:
    """Print the ranking of runs, given what `score_and_write_files` returned for each."""
    runs = with_unique_run_names([run for run, _ in scored])
    whole = [replace(scores, run=run.name) for run, (_, scores) in zip(runs, scored, strict=True)]
    sys.stdout.write(render_ranking(runs, whole, format, details))
    sys.stdout.flush()


def print_flag_counts_of_unlabelled_cells(
    run: Run, scores: Scores, verdicts: Path | None = None
) -> None:
    """End with the result of any data that has no labels: what was flagged, and where to look."""
    for cell in _unlabelled_cells(scores):
        asked = cell.rows - cell.not_applicable
        no_verdict = cell.missing + cell.errors + cell.unparsed
        say(
            f"Flagged {cell.flagged:,} of {format_row_count(asked)} of"
            f" {cell.benchmark} ({cell.task}s)"
            + (f"; {no_verdict:,} got no verdict." if no_verdict else ".")
        )
        if commonest := list(cell.categories.items())[:5]:
            say(f"The most common categories: {', '.join(f'{k} ({n:,})' for k, n in commonest)}.")
    stored = tagged_output_path(run, "verdicts", ".csv")
    if verdicts or (_unlabelled_cells(scores) and stored.exists()):
        say(f"Each row's verdict is in {verdicts or stored}.")


def tagged_output_path(run: Run, stem: str, suffix: str) -> Path:
    """Name a file, so that other rules, rows or suites never replace the folder's own scores."""
    tags = [f"selection-{run.selection}"] if run.selection else []
    if run.suite != run.suite_used_for_generation:
        digest = hashlib.sha256(run.suite.model_dump_json().encode()).hexdigest()[:6]
        tags.append(f"suite-{re.sub('[^A-Za-z0-9]+', '-', run.suite.name)[:40]}-{digest}")
    return run.folder.path / (".".join([stem, *tags, *run.departures]) + suffix)


def _unlabelled_cells(scores: Scores) -> list[CellScore]:
    return [cell for cell in scores.cells if cell.applicable and not cell.weight]


def _write_score_files_unless_read_only(run: Run, scores: Scores, report: bool) -> bool:
    """Write the files of scores. Returns False if the folder is read-only."""
    cells = [replace(cell, at_fpr=None) for cell in scores.cells]
    scores = replace(scores, run=run.record.name or run.folder.path.resolve().name)  # not --name
    scores = replace(scores, cells=cells, by=None, breakdown=[], target_fpr=None, gate=None)
    try:
        write_text_atomically(
            render_scores(scores, "json"),
            tagged_output_path(run, "scores", ".json"),
        )
        write_text_atomically(
            render_scores(scores, "csv"),
            tagged_output_path(run, "scores", ".csv"),
        )
        page = render_tables([*score_tables(scores), provenance_table(scores)], "markdown")
        write_text_atomically(page, tagged_output_path(run, "scores", ".md"))
        if _unlabelled_cells(scores):
            write_csv_jsonl_or_parquet(
                verdicts_with_row_text(run.rows),
                tagged_output_path(run, "verdicts", ".csv"),
            )
        if report:
            # Imported here, so that a plain `score` does not wait for the template engine.
            from guardeval.reporting.html.report import write_report

            write_report(
                [run],
                tagged_output_path(run, "report", ".html"),
                scores=[scores],
            )
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        return False
    return True
