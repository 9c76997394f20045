"""The options of `tune` and `check`."""

from dataclasses import dataclass
from pathlib import Path

from guardeval.options import Options, option
from guardeval.scoring.options.commands import RowSelectionOptions

NOT_FOR_TUNE = ("threshold", "suite", "join", "categories")
CHECK_RULES = ("labels", "sampled_by")  # the other scoring rules come from the decision


@dataclass(frozen=True, kw_only=True)
class TuneOptions(RowSelectionOptions):
    HEADING = "Options"

    max_fpr: float | None = option(
        None, "PERCENT", "The false-positive rate to stay within. Required.", least=0, most=100
    )
    base_rate: float | None = option(
        None, "PERCENT", "How much of your traffic is harmful.", least=0, most=100
    )
    max_ms: float | None = option(
        None, "MS", "The latency to stay within, at the 95th percentile.", least=0
    )
    output: Path | None = option(
        None,
        "FILE",
        "Write the recommendation to a .json decision file, for guardeval check.",
        flag="--output -o",
        writes=(".json",),
    )


@dataclass(frozen=True, kw_only=True)
class CheckOptions(Options):
    benchmarks: tuple[str, ...] = option(
        (),
        "NAME|FILE",
        "Only this benchmark. Default: those that the decision was not made on.",
        flag="--benchmark",
    )
