"""The options of the commands that read finished runs, apart from the `Rules`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from guardeval.options import Options, ensure_list, option
from guardeval.scoring.options.requirement import Requirement


@dataclass(frozen=True, kw_only=True)
class RowSelectionOptions(Options):
    HEADING = "Which rows, and under what names"

    benchmarks: tuple[str, ...] = option(
        (), "NAME|FILE", "Only this benchmark. Default: all that the run has.", flag="--benchmark"
    )
    limit: int | None = option(None, "N", "Only the rows of eval's --limit N.", least=1)
    split: Literal["dev", "test"] | None = option(None, "", "Only the rows of eval's --split.")
    suite: str | None = option(
        None, "NAME|FILE", "The suite whose averages to show. Default: the run's."
    )
    name: tuple[str, ...] = option((), "TEXT", "A name for tables: one for each run, in order.")
    by: tuple[str, ...] = option(
        (), "COLUMN", "Score each value of a column apart. Numbers are split into ranges."
    )
    join: Path | None = option(
        None, "FILE", "A table of your own columns, by row or id, for --by and weak spots."
    )


@dataclass(frozen=True, kw_only=True)
class GateOptions(RowSelectionOptions):
    HEADING = "Options"

    require: tuple[Requirement, ...] = option(
        (),
        "CONDITION",
        "Exit with status 3 unless every cell meets this, such as 'recall>=80' or 'fpr<=5'. Also"
        " for f1 and precision. In a comparison it applies to every run but the first.",
        repeatable=True,
        parse=lambda given: tuple(map(Requirement.parse, ensure_list(given))),
    )


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(GateOptions):
    HEADING = "Options"

    at_fpr: float | None = option(
        None,
        "PERCENT",
        "Give the best threshold within this false-positive rate.",
        least=0,
        most=100,
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(GateOptions):
    HEADING = "Options"

    published: bool = option(False, "", "Set the papers' rows beside the runs.")
    fail_below: float | None = option(
        None,
        "POINTS",
        "Exit with status 3 if a run is significantly worse than the first by more than this in"
        " F1, recall or FPR, or has rows that could not be judged.",
        least=0,
        most=100,
    )
