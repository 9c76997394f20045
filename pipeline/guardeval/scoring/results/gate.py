"""The verdict of a command that passes or fails, as with `--require` or `--fail-below`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gate:
    points: float | None  # of --fail-below
    passed: bool
    failures: list[str]  # a sentence each
    judged: str  # which figures were judged, and how small a loss their rows could show

    @property
    def verdict(self) -> str:
        return "passed" if self.passed else "failed"
