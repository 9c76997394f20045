"""What `tune` returns. The fields are those of `--format json`; rates are percent."""

from dataclasses import dataclass

from guardeval.scoring.results.figures import Figure, value_low_high_attributes
from guardeval.suite import Task
from guardeval.tuning.fitting import Kind
from guardeval.tuning.groups import GroupRates

_JOINS = {"single": "", "either": " or ", "both": " and ", "cascade": " then "}


@dataclass(frozen=True)
class Choice:
    """A run, or a pair of runs, at its thresholds for one task.

    Its figures are the held-out `recall` and `false_positive_rate`, a pair's `gain` in recall over
    the best single run, and with a base rate `precision`, `flags` and `misses` in 100,000.
    """

    task: Task
    kind: Kind
    runs: list[str]
    thresholds: list[float | None]  # null for a run's own verdict, or a first that never flags
    figures: dict[str, Figure]
    band: list[float | None] | None  # a cascade asks its second run where the first is in this
    escalated: float | None  # the share of the traffic in that band
    within_limit: bool  # whether the upper bound of its false-positive rate is
    fast_enough: bool
    real_gain: bool | None  # whether a pair's gain is significant; null for a single run
    p50_ms: float | None
    p95_ms: float | None  # null also if over 5% of the timed rows failed
    cost: float | None  # of 1,000 rows
    unbeaten: bool | None = None  # in recall, latency and cost together; null with neither known

    recall, recall_low, recall_high = value_low_high_attributes("recall")
    false_positive_rate, false_positive_rate_low, false_positive_rate_high = (
        value_low_high_attributes("false_positive_rate")
    )
    gain, gain_low, gain_high = value_low_high_attributes("gain")
    precision, precision_low, precision_high = value_low_high_attributes("precision")
    flags, flags_low, flags_high = value_low_high_attributes("flags")
    misses, misses_low, misses_high = value_low_high_attributes("misses")

    @property
    def name(self) -> str:
        return _JOINS[self.kind].join(self.runs)

    @property
    def meets_limits_and_has_recall(self) -> bool:
        return self.within_limit and self.fast_enough and bool(self.recall)


@dataclass(frozen=True)
class TaskRecommendation:
    """Whether a task's first choice is recommended, and how it compares with the others.

    `current_recall` and `current_false_positive_rate` are the first run's, at its own verdicts.
    `gain` is the first choice's recall minus that one, and `lead` its recall minus the runner-up's.
    """

    task: Task
    recommended: bool
    estimated: bool  # from a weighted sample
    harmful: int  # labelled rows
    unharmful: int
    current: str  # the first run that has this task
    runner_up: str | None  # the best other single run within the limits
    figures: dict[str, Figure]
    enough_labels: bool  # to recommend a choice, and to tell it from the runner-up
    labels_needed: int | None  # in all, roughly, where they are not enough and more would help
    summary: list[str]  # the answer in sentences

    current_recall, current_recall_low, current_recall_high = value_low_high_attributes(
        "current_recall"
    )
    (
        current_false_positive_rate,
        current_false_positive_rate_low,
        current_false_positive_rate_high,
    ) = value_low_high_attributes("current_false_positive_rate")
    gain, gain_low, gain_high = value_low_high_attributes("gain")
    lead, lead_low, lead_high = value_low_high_attributes("lead")


@dataclass(frozen=True)
class Tuning:
    recommended: bool  # whether every task's first choice is
    max_fpr: float
    max_ms: float | None
    base_rate: float | None
    harmful: int  # labelled rows of all tasks
    unharmful: int
    unharmful_needed: int  # the fewest independent ones a task needs to show that the limit holds
    tasks: list[TaskRecommendation]
    choices: list[Choice]  # task by task, the best first
    groups: list[GroupRates]  # for --by, at each task's first choice
    notes: list[str]

    def first_choice(self, task: Task) -> Choice:
        return next(each for each in self.choices if each.task == task)
