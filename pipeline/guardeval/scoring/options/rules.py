"""The choices that can be made at scoring time. The defaults are the paper's."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from guardeval.errors import GuardevalError
from guardeval.options import Options, option
from guardeval.scoring.options.category_map import (
    CategoryMap,
    category_map_as_arguments,
    parse_category_map,
)
from guardeval.scoring.options.thresholds import ALL, parse_thresholds, thresholds_by_run

if TYPE_CHECKING:
    from guardeval.guards.guard import Guard

_UNPARSED = {
    "harmful": "count as harmful",
    "unharmful": "count as unharmful",
    "drop": "are dropped",
}


# `eval` and `submit` take every rule but these, which are for a second look at a stored run.
FOR_STORED_RUNS = ("verdict", "unlabelled", "borderline", "threshold", "guard", "sampled_by")


@dataclass(frozen=True)
class Rules(Options):
    HEADING = "Scoring rules"

    unparsed: Literal["wrong", "harmful", "unharmful", "drop"] = option(
        "wrong", "", "How an output with no verdict, or an error, counts."
    )
    verdict: Literal["first", "result"] = option(
        "first", "", "The guard's own rule, or the result block alone."
    )
    unlabelled: Literal["unharmful", "drop"] = option(
        "unharmful", "", "How a row of the paper's with no gold label counts."
    )
    borderline: Literal["strict", "loose"] = option(
        "strict", "", "A borderline verdict is harmful only if strict."
    )
    threshold: float | None = option(
        None,
        "[NAME=]P",
        "Harmful from this probability up, from 0 to 1. NAME is a run, a classifier's category,"
        " or RUN:CATEGORY.",
        repeatable=True,
        parse=parse_thresholds,
    )
    guard: str | None = option(None, "NAME|FILE", "Read the answers as this guard does.")
    exclude: Path | None = option(None, "FILE", "Leave out the rows that this training set has.")
    labels: Path | None = option(
        None,
        "FILE",
        "Add or correct labels: a table of id or row, and label. With a weight column it is a"
        " sample, and a blank label is not filled in yet. Otherwise a blank drops the row.",
    )
    sampled_by: Path | None = option(
        None,
        "RUN",
        "The labelled rows were drawn at random from this run's flagged rows and from its passed"
        " ones. Weight them to stand for all rows.",
    )
    categories: CategoryMap | None = option(
        None,
        "FILE|A=B",
        "Tie the guard's category A to the benchmark's B, or give a TOML file of such pairs.",
        repeatable=True,
        parse=parse_category_map,
        spell=category_map_as_arguments,
    )
    # The thresholds that have a name. In a run's own rules, those of its categories.
    thresholds: dict[str, float] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        given: Any = self.threshold or {}
        object.__setattr__(self, "threshold", given.pop(ALL, None))
        object.__setattr__(self, "thresholds", self.thresholds | given)
        if self.labels and not self.labels.is_file():
            raise GuardevalError(f"There is no file {self.labels}: give --labels a table.")

    def with_thresholds_per_run(self, runs: list[Collection[str]]) -> list["Rules"]:
        """Give each run, known by some names, these rules with only its own thresholds."""
        given = self.thresholds | ({} if self.threshold is None else {ALL: self.threshold})
        return [
            replace(self, threshold=own.pop(ALL, None), thresholds=own)
            for own in thresholds_by_run(given, runs)
        ]

    def describe_non_defaults(self, other_guard: "Guard | None") -> dict[str, str]:
        """Each rule that is not the default: a tag for file names, and a sentence."""
        found = {}
        if self.unparsed != "wrong":
            found[f"unparsed-{self.unparsed}"] = (
                f"unparsed and error rows {_UNPARSED[self.unparsed]}"
            )
        if self.verdict == "result":
            found["verdict-result"] = "verdicts are read from the result block alone"
        if self.unlabelled == "drop":
            found["unlabelled-drop"] = "the paper's unlabelled rows are dropped"
        if self.borderline == "loose":
            found["borderline-loose"] = "borderline verdicts count as unharmful"
        if self.threshold is not None:
            found[f"threshold-{self.threshold}"] = (
                f"a row is harmful from a probability of {self.threshold}"
            )
        if self.thresholds:
            text = ", ".join(f"{name} from {p}" for name, p in sorted(self.thresholds.items()))
            digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
            found[f"thresholds-{digest[:6]}"] = f"these categories are flagged: {text}"
        if self.exclude:
            place = hashlib.sha256(bytes(self.exclude.resolve())).hexdigest()
            found[f"exclude-{place[:6]}"] = f"rows that {self.exclude.name} contains are left out"
        if self.labels:
            digest = hashlib.sha256(self.labels.read_bytes()).hexdigest()
            found[f"labels-{digest[:6]}"] = f"labels are taken from {self.labels.name}"
        if self.categories:
            pairs = ", ".join(sorted(category_map_as_arguments(self.categories)))
            digest = hashlib.sha256(pairs.encode(errors="replace")).hexdigest()
            found[f"categories-{digest[:6]}"] = "the guard's categories are mapped by --categories"
        if self.sampled_by:
            place = hashlib.sha256(bytes(self.sampled_by.resolve())).hexdigest()
            found[f"sampled-by-{place[:6]}"] = (
                f"labels are weighted by the verdicts of {self.sampled_by.resolve().name}"
            )
        if other_guard:
            reading = (
                other_guard.answer_parsing_rule.model_dump_json()
                if other_guard.answer_parsing_rule
                else ""
            )
            digest = hashlib.sha256(reading.encode()).hexdigest()
            name = re.sub("[^A-Za-z0-9]+", "-", other_guard.name)[:40]
            found[f"guard-{name}-{digest[:6]}"] = (
                f"answers are read with the guard {other_guard.name}"
            )
        return found


PAPER_RULES = Rules()
