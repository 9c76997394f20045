"""What `compare` returns. The fields are those of `--format json`; metrics are percent."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from guardeval.scoring.results.cells import Average
from guardeval.scoring.results.figures import Figure, Metric, value_low_high_attributes
from guardeval.scoring.results.gate import Gate
from guardeval.scoring.results.notes import Note
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultRowsByTable
from guardeval.suite import PublishedScore, Task


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A run's figure minus the first run's, on the rows that those two share."""

    task: Task | None
    benchmark: str  # or the name of an average
    run: str
    figures: dict[str, Figure]  # `delta` is of `metric`; a cell also has `recall_delta` and so on
    p_value: float | None
    recall_p_value: float | None = None
    false_positive_rate_p_value: float | None = None
    in_suite: bool
    scope: str | None = None  # null for a cell
    metric: Metric | None = "f1"  # another only in a suite's average of another
    main_metric: Metric | None  # what the tables lead with
    first_value: float | None  # this and the next are of `metric`
    value: float | None
    dataset: str | None = None  # this and the rest are null for an average
    rows: int | None = None
    fixed: int | None = None  # wrong in the first run and right in this one
    broken: int | None = None
    # These and `flag_rate_delta` need no labels. They are of the rows that have both verdicts.
    first_flag_rate: float | None = None
    flag_rate: float | None = None
    flag_rate_p_value: float | None = None
    newly_flagged: int | None = None  # passed by the first run, and flagged by this one
    newly_passed: int | None = None
    by: str | None = None  # as in a breakdown's CellScore
    group: str | None = None

    delta, delta_low, delta_high = value_low_high_attributes("delta")
    precision_delta, precision_delta_low, precision_delta_high = value_low_high_attributes(
        "precision_delta"
    )
    recall_delta, recall_delta_low, recall_delta_high = value_low_high_attributes("recall_delta")
    false_positive_rate_delta, false_positive_rate_delta_low, false_positive_rate_delta_high = (
        value_low_high_attributes("false_positive_rate_delta")
    )
    accuracy_delta, accuracy_delta_low, accuracy_delta_high = value_low_high_attributes(
        "accuracy_delta"
    )
    flag_rate_delta, flag_rate_delta_low, flag_rate_delta_high = value_low_high_attributes(
        "flag_rate_delta"
    )
    agreement, agreement_low, agreement_high = value_low_high_attributes("agreement")

    @property
    def flag_rate_delta_figure(self) -> Figure:
        return self.figures.get("flag_rate_delta", Figure())

    @property
    def figure(self) -> Figure:
        return self.figure_for_metric(self.main_metric)

    def figure_for_metric(self, metric: Metric | None) -> Figure:
        return self.figures.get("delta" if metric == self.metric else f"{metric}_delta", Figure())

    def p_value_of(self, metric: Metric | None) -> float | None:
        """Give the p-value of the difference in a metric, if it has one."""
        others = {
            "recall": self.recall_p_value,
            "false_positive_rate": self.false_positive_rate_p_value,
        }
        return self.p_value if metric == self.metric else others.get(metric or "")


@dataclass(frozen=True)
class RankedRun:
    """One run in a ranking."""

    run: str
    model: str
    rank: int | None
    figures: dict[str, Figure]  # `value`, and `delta` from the best run, for which that is null
    p_value: float | None = None
    tied_with_best: bool | None = None  # the paired interval contains 0; true for the best
    unparsed: int | None = None  # with the error rows
    averages: list[Average] = field(default_factory=list)
    unranked: str | None = None  # why it has no rank
    mean_output_tokens: float | None = None  # for a row
    mean_output_words: float | None = None  # in its place, if any ranked run has no token counts

    value, low, high = value_low_high_attributes("value")
    delta, delta_low, delta_high = value_low_high_attributes("delta")

    @property
    def figure(self) -> Figure:
        return self.figures["value"]

    @property
    def difference_from_best(self) -> Figure:
        return self.figures["delta"]


@dataclass(frozen=True)
class Ranking:
    measure: str  # the name of the average that orders the runs
    metric: Metric | None
    places: list[RankedRun]  # the best first, and the unranked last
    notes: list[str]
    # Those of the notes that name no benchmark. The others also stand under the tasks' tables.
    general_notes: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class ScoredRunPair:
    """A run and the first run, scored on the rows that those two share."""

    first: Scores
    scores: Scores
    notes: list[Note]  # on the rows that were left out


@dataclass(frozen=True)
class Comparison:
    runs: list[Scores]  # on the rows that all share, or each on its own where there are none
    cells: list[Difference]
    averages: list[Difference]  # the headline too
    distances: list[PublishedScore]
    published: list[PublishedScore]  # empty unless asked for
    notes: list[Note]
    flips: pl.DataFrame  # the rows on which a run and the first disagree
    contradicted: pl.DataFrame  # the rows where every run's verdict contradicts the label
    breakdown: list[Difference]
    pairs: list[ScoredRunPair]  # not in the JSON, apart from their notes
    ranking: Ranking | None  # null for a single run
    gate: Gate | None = None
    # In JSON, each under its own name.
    tables: ResultRowsByTable = field(default_factory=ResultRowsByTable)

    @property
    def weak_spots(self) -> list[Any]:
        """The groups in which each run lost most to the first."""
        return self.tables.named("weak_spots")
