"""The decision file: what `tune -o` chose and promised, for `check` to judge later runs by."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, JsonValue, ValidationError, model_validator

from guardeval.errors import GuardevalError
from guardeval.guards.catalog import load_guard
from guardeval.scoring.run import Run
from guardeval.store.files import atomic_write
from guardeval.store.record import RunRecord
from guardeval.suite import Task
from guardeval.tuning.drift import MonitoredTrafficRate, monitored_rates_of_runs
from guardeval.tuning.fitting import NEVER, FlagRule, Kind
from guardeval.tuning.options import TuneOptions
from guardeval.tuning.results import Choice
from guardeval.tuning.task_runs import AlignedTaskRuns, filter_run_to_task

FORMAT_VERSION = 1
_RULES = ("unparsed", "verdict", "unlabelled", "borderline", "guard")


class DeployedModel(BaseModel):
    """Everything that decides a run's scores."""

    model: str
    revision: str | None
    guard: str
    policies: dict[str, JsonValue]
    reading: dict[str, JsonValue]  # the guard's [verdict] or [scores] table
    settings: dict[str, JsonValue]  # as in run.json: the weights, the prompt's hash and the rest

    @classmethod
    def from_run_record(cls, record: RunRecord, other_guard: str | None) -> Self:
        """`other_guard` is that of --guard, which reads the answers in place of the run's own."""
        reading = (load_guard(other_guard) if other_guard else record.guard).answer_parsing_rule
        return cls(
            model=record.model,
            revision=record.revision,
            guard=record.guard.name,
            policies=record.guard.prompt.model_dump(mode="json").get("policies", {}),
            reading=reading.model_dump(mode="json", exclude_defaults=True) if reading else {},
            settings=record.settings,
        )

    def describe_differences_from_run(
        self, record: RunRecord, other_guard: str | None
    ) -> list[str]:
        """Say how a run's model differs from this one."""
        other = self.from_run_record(record, other_guard)
        # A checkpoint that has only moved to another folder has the same `weights`.
        names = {"revision"} if "weights" in self.settings else {"model", "revision"}
        then, now = (
            record.model_copy(update={"settings": each.settings | each.model_dump(include=names)})
            for each in (self, other)
        )
        found = then.describe_setting_differences(now)
        found += ["a different policy"] * (self.policies != other.policies)
        return found + ["different rules for reading its answers"] * (self.reading != other.reading)


class PromisedFigure(BaseModel):
    """A figure in percent, and its 95% interval."""

    value: float
    low: float
    high: float


class TaskDecision(BaseModel):
    task: Task
    kind: Kind
    runs: list[str]  # this and the next two are as in a `Choice`
    thresholds: list[float | None]
    band: list[float | None] | None
    recall: PromisedFigure
    false_positive_rate: PromisedFigure
    p95_ms: float | None
    fingerprints: dict[str, str]  # of the benchmarks that it was made on, by name
    traffic: list[MonitoredTrafficRate]  # the flag rate, the distribution of scores, and the groups

    @property
    def flag_rule(self) -> FlagRule:
        return _build_flag_rule(self.kind, self.thresholds, self.band)

    @model_validator(mode="after")
    def _validate_rule_and_baseline_flag_rate(self) -> Self:
        runs = 1 if self.kind == "single" else 2
        band = 2 if self.kind == "cascade" else 0
        if (len(self.runs), len(self.thresholds), len(self.band or ())) != (runs, runs, band):
            raise ValueError(f"the runs, thresholds and band do not fit the kind {self.kind}")
        if not all(0 <= (each or 0) <= 1 for each in [*self.thresholds, *(self.band or ())]):
            raise ValueError("a threshold is not from 0 to 1")
        if not any(each.measure == "flag_rate" for each in self.traffic):
            raise ValueError("the traffic has no flag rate")
        return self


class Decision(BaseModel):
    format_version: int = FORMAT_VERSION
    max_fpr: float = Field(gt=0, lt=100)
    max_ms: float | None
    rules: dict[str, str | None]  # the scoring rules
    models: dict[str, DeployedModel]  # by the name of its run
    tasks: list[TaskDecision] = Field(min_length=1)

    @model_validator(mode="after")
    def _validate_models_and_scoring_rules(self) -> Self:
        if {name for each in self.tasks for name in each.runs} != self.models.keys():
            raise ValueError("the tasks' runs are not those under models")
        if self.rules.keys() != set(_RULES):
            raise ValueError(f"the rules are not {', '.join(_RULES)}")
        return self

    def write(self, path: Path) -> None:
        with atomic_write(path) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_decision(path: Path) -> Decision:
    fields = _decision_json_or_none(path) if path.is_file() else None
    if fields is None:
        raise GuardevalError(
            f"{path} is not a decision file: name the file that tune -o wrote, and then the runs."
        )
    if fields["format_version"] != FORMAT_VERSION:
        raise GuardevalError(
            f"{path} has format version {fields['format_version']}, and this guardeval reads"
            f" version {FORMAT_VERSION}: upgrade guardeval."
        )
    try:
        return Decision.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise GuardevalError(
            f"{path} is damaged at {place} ({first['msg']}): write it again with tune -o."
        ) from error


def check_decision_output_path(path: Path) -> None:
    if path.exists() and not (path.is_file() and _decision_json_or_none(path)):
        raise GuardevalError(f"{path} exists and is not a decision file: give -o another name.")


def _decision_json_or_none(path: Path) -> dict[str, JsonValue] | None:
    """Read the JSON of a decision file of any version. Any other file gives None."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(path.read_bytes())
        if isinstance(fields, dict) and {"format_version", "max_fpr"} <= fields.keys():
            return fields
    return None


def make_decision(
    choices: Sequence[Choice],
    runs: Sequence[Run],
    datasets: Mapping[Task, Sequence[str]],
    options: TuneOptions,
) -> Decision:
    """Record each task's recommended choice, and how it behaves on that task's `datasets`."""
    named, rules = {run.name: run for run in runs}, runs[0].rules
    tasks = []
    for choice in choices:
        whole = [
            filter_run_to_task(named[name], choice.task, datasets[choice.task])
            for name in choice.runs
        ]
        aligned = AlignedTaskRuns.from_runs(whole, choice.task)
        if aligned.gaps:
            raise GuardevalError(
                f"{aligned.gaps[0]} A decision records the scores of all rows: finish eval first,"
                " or leave -o out."
            )
        rule = _build_flag_rule(choice.kind, choice.thresholds, choice.band)
        # The ranges' names are rounded, so the rows are split by them here as `check` will do.
        groups = aligned.split_into_groups(
            options.by, earlier=aligned.split_into_groups(options.by)
        )
        fingerprints = aligned.rows.select("dataset", "fingerprint").unique().sort("dataset")
        tasks.append(
            TaskDecision(
                task=choice.task,
                kind=choice.kind,
                runs=choice.runs,
                thresholds=choice.thresholds,
                band=choice.band,
                recall=PromisedFigure(**choice.figures["recall"]._asdict()),
                false_positive_rate=PromisedFigure(
                    **choice.figures["false_positive_rate"]._asdict()
                ),
                p95_ms=choice.p95_ms,
                fingerprints=dict(fingerprints.iter_rows()),
                traffic=monitored_rates_of_runs(whole, aligned, rule, groups),
            )
        )
    used = [name for choice in choices for name in choice.runs]
    return Decision(
        max_fpr=options.max_fpr or 0,
        max_ms=options.max_ms,
        rules={name: getattr(rules, name) for name in _RULES},
        models={
            name: DeployedModel.from_run_record(named[name].record, rules.guard) for name in used
        },
        tasks=tasks,
    )


def _build_flag_rule(
    kind: Kind, thresholds: Sequence[float | None], band: Sequence[float | None] | None
) -> FlagRule:
    numbers = [*band, thresholds[-1]] if band else thresholds
    runs = tuple(range(len(thresholds)))
    return FlagRule.from_thresholds(
        kind, runs, *(NEVER if each is None else each for each in numbers)
    )
