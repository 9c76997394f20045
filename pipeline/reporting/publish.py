"""Printing a run's tables, and keeping them in its folder."""

import errno
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pipeline.errors import GuardevalError
from pipeline.reporting.render import render_scores
from pipeline.reporting.spreadsheets import write_text
from pipeline.scoring.rules import Rules
from pipeline.scoring.run import Run, read_run
from pipeline.scoring.score import score_run
from pipeline.terminal import say

_FILE_FORMATS = {".json": "json", ".csv": "csv", ".md": "markdown"}


def publish(folder: Path, format: str, unparsed: str = "wrong", report: bool = True) -> bool:
    """Print and store the scores. Returns whether every applicable cell is complete."""
    run = read_run(folder, Rules(unparsed=cast(Any, str(unparsed))))
    return publish_run(run, format, report=report)


def publish_run(run: Run, format: str, by: str | None = None, report: bool = False) -> bool:
    if run.lines.is_empty():
        raise GuardevalError(f"{run.folder.path} has no rows yet: run generate or eval first.")
    scores = score_run(run, by)
    sys.stdout.write(render_scores(scores, format))
    sys.stdout.flush()
    try:
        for suffix, file_format in _FILE_FORMATS.items():
            text = render_scores(replace(scores, by=None, breakdown=[]), file_format)
            write_text(text, stored_path(run, "scores", suffix))
        say(f"Scores are in {stored_path(run, 'scores', '.json')}, .csv and .md.")
        if report:
            # Imported here, so that a plain `score` does not wait for the template engine.
            from pipeline.reporting.report import write_report

            path = stored_path(run, "report", ".html")
            write_report([run], path)
            say(f"The report is {path}.")
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        say(f"{run.folder.path} is read-only, so the scores are printed and not stored.")
    return scores.complete


def stored_path(run: Run, stem: str, suffix: str) -> Path:
    """Other rules get other file names, so that they never replace the default scores."""
    return run.folder.path / (".".join([stem, *run.departures]) + suffix)
