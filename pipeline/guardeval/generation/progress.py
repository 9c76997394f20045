"""Requests, speed and time left: live on a terminal, a plain line now and then in a batch log."""

import sys
import time
from collections.abc import Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Display

from guardeval.store.record import GenerationAttempt
from guardeval.store.schema import Generation
from guardeval.terminal import QUIET, say

_LOG_SECONDS = 30
_MAX_WARNINGS = 5


class Progress:
    def __init__(self, attempt: GenerationAttempt, done: int, pending: int) -> None:
        self._attempt = attempt
        self._errors = self._warnings = 0
        self._before, self._pending = done, pending
        self._started = self._logged = 0.0
        self._display = Display(
            BarColumn(bar_width=12),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=QUIET.get() or not sys.stderr.isatty(),
        )
        self._bar = self._display.add_task("", total=pending)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    def start_clock_and_progress_bar(self) -> None:
        """Start the clock, once an engine is ready."""
        self._started = self._logged = time.monotonic()
        self._display.start()

    def warn_up_to_limit(self, message: str) -> None:
        self._warnings += 1
        if self._warnings <= _MAX_WARNINGS:
            say(message)

    def report_errors_and_update_display(self, generations: Sequence[Generation]) -> None:
        if not self._started:
            return
        for generation in generations:
            if generation.error:
                self._errors += 1
                self.warn_up_to_limit(f"Error row: {generation.error}.")
        self._display.update(
            self._bar, completed=self._attempt.requests, description=self._format_progress_line()
        )
        if self._display.disable and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            say(self._format_progress_line())

    def print_final_line(self) -> None:
        if not self._started:
            return
        if not self._display.disable:
            self._display.stop()
        say(self._format_progress_line())

    def _format_progress_line(self) -> str:
        done = self._attempt.requests
        left = self._pending - done
        if not left:
            timing = f"took {timedelta(seconds=round(self.elapsed_seconds))}"
        elif done:
            timing = f"{timedelta(seconds=round(left * self.elapsed_seconds / done))} left"
        else:
            timing = "starting"
        tokens = self._attempt.output_tokens / self.elapsed_seconds
        return (
            f"{self._before + done:,}/{self._before + self._pending:,} requests,"
            f" {self._errors:,} errors,{f' {tokens:,.0f} tokens/s,' if tokens else ''} {timing}"
        )
