"""A sentence that a reader must know before quoting a figure."""

from dataclasses import dataclass, field
from typing import Literal

from guardeval.suite import Task

# Code that picks out notes goes by their kind, never by their text.
NoteKind = Literal[
    "setup",  # how the model was run
    "rules",  # scoring rules that are not the default
    "limited",  # only some of a benchmark's rows were run
    "unverified",  # the data differs from the reference file
    "incomplete",  # rows are missing, or too many ended in an error
    "sampled",  # the rows are a sample
    "changed_rows",  # rows were cut, changed or left out on the way to the model
    "excluded",  # rows were left out by --exclude
    "not_applicable",  # the model cannot take a benchmark
    "labels",  # rows have no label, or all have the same one
    "verdicts",  # how answers were read
    "probabilities",
    "shared_rows",  # rows were left out of a comparison
    "other",
]


@dataclass(frozen=True)
class Note:
    """A sentence for under the tables of one task and kind of data, or of all where null."""

    text: str
    task: Task | None = None
    in_suite: bool | None = None
    caveat: bool = False  # the figures are not those of the standard protocol
    topic: str | None = None  # the text without its list of benchmarks
    secondary: bool = False  # it bears on other measures than F1
    kind: NoteKind = field(default="other", kw_only=True)

    @property
    def text_without_benchmarks(self) -> str:
        """The sentence without its list of benchmarks."""
        return f"{self.topic}." if self.topic else self.text

    def applies_to_section(self, task: Task | None, in_suite: bool) -> bool:
        """An overall figure has no task: it takes the caveats of the tables that it averages."""
        if task is None and not in_suite:
            return self.caveat
        if self.in_suite not in (None, in_suite):
            return False
        return self.caveat if task is None else self.task in (None, task)
