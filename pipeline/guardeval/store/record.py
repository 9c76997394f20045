"""run.json: whose answers a folder contains, and how they were made."""

import hashlib
import json
from typing import Literal, Self

from pydantic import AliasChoices, BaseModel, Field, JsonValue, model_validator

from guardeval.guards.guard import Guard
from guardeval.store.schema import FORMAT_VERSION
from guardeval.store.secrets import hash_possible_secrets, mask_secrets, possible_secret_values
from guardeval.suite import Suite

BUILT_IN_ORIGIN = "The built-in {}"
# Their values are hashes, which would tell a user nothing.
_HASHED_SETTINGS = {
    "prompt": "a different prompt",
    "scores.tokenizer": "a different tokenizer",
    "served_weights": "different weights",
    "weights": "different weights",
}
SuspectCause = Literal["cpu_swap", "gpu_swap", "adapter", "adapter_in_subfolder"]


def benchmark_origin_hash(origin: str) -> str:
    return hashlib.sha256(origin.encode(errors="replace")).hexdigest()[:16]


class GenerationAttempt(BaseModel):
    """One try at generating a run's missing answers: where, with what, and how fast."""

    id: str
    started_at: float
    shard: str = "0/1"
    hardware: str = ""
    versions: dict[str, str] = {}
    engine: dict[str, JsonValue] = {}  # every engine argument, also those outside the key
    failed_to_start: str | None = None
    startup_seconds: float | None = None
    generation_seconds: float | None = None  # null if the worker was killed
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    output_tokens_per_second: float | None = None
    prefix_hit_rate: float | None = None  # the fraction of prompt tokens that vLLM's cache served
    preemptions: int | None = None  # times that a full cache made vLLM start a request over
    # These are of GPUs alone.
    gpu_utilization: float | None = Field(  # from 0 to 1; 0.2.0 stored it under the second name
        default=None, validation_alias=AliasChoices("gpu_utilization", "card_busy_share")
    )
    tail_seconds: float | None = None  # with only a few requests left; the mean of the workers
    advice: str | None = None  # what kept the GPUs idle, and the setting to change

    def describe_gpu_performance(self) -> list[str]:
        """Put the figures of an attempt on GPUs into words."""
        if self.tail_seconds is None:
            return []
        figures = {
            "GPU {:.0%} busy": self.gpu_utilization,
            "{:,.0f} output tokens a second": self.output_tokens_per_second,
            "{:.0%} of prompt tokens from the prefix cache": self.prefix_hit_rate,
            "{:,} preemptions": self.preemptions,
            "start-up {:,.0f} s": self.startup_seconds,
            "tail {:,.0f} s": self.tail_seconds,
        }
        known = (words.format(value) for words, value in figures.items() if value is not None)
        return [f"On {self.hardware}: {', '.join(known)}.", *filter(None, [self.advice])]


class SuspectAnswerPeriod(BaseModel):
    """The answers of a span of time, which 0.1.0 or 0.2.0 may have got from the wrong weights."""

    cause: SuspectCause
    first: float  # this and the next bound their `finished_at`
    last: float


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    model: str
    name: str | None = None  # a short name for tables
    revision: str | None = None
    suite: Suite | None = None  # the one last evaluated; null for the paper's
    guard: Guard
    settings: dict[str, JsonValue]  # all that decides an output, apart from the sample
    notes: list[str] = []  # departures from the protocol, shown under every table
    attempts: list[GenerationAttempt] = []
    # These count as missing. It is filled in when a run of an earlier format is resumed.
    suspect_answers: list[SuspectAnswerPeriod] = []
    origins: dict[str, str] = {}  # each benchmark but the paper's -> its `benchmark_origin_hash`
    # In a resumed run of 0.1.0: the hash of the same settings as they are now written.
    stands_for: str | None = None
    # Where `settings` shows a hash in place of a value: the hash that the request keys are made of.
    hash_before_hiding: str | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _hide_secrets(self) -> Self:
        """Hide engine arguments, in a new record and in one that was stored with them."""
        whole_hash, fields = self.settings_hash, self.settings.get("request_fields")
        arguments = dict(fields) if isinstance(fields, dict) else {}
        for key, value in self.settings.items():
            if key.startswith("engine."):
                arguments[key.removeprefix("engine.")] = value
            if key.startswith(("engine.", "request_fields")):
                self.settings[key] = hash_possible_secrets(key.removeprefix("engine."), value)
        for name, value in arguments.items():
            if (shown := hash_possible_secrets(name, value)) != value:
                self.hash_before_hiding = whole_hash
                for to_text in (json.dumps, str):
                    plain, safe = (f"{name}={to_text(each)}" for each in (value, shown))
                    self.notes = [note.replace(plain, safe) for note in self.notes]
        for attempt in self.attempts:
            for name in attempt.engine.keys() & arguments.keys():
                attempt.engine[name] = hash_possible_secrets(name, attempt.engine[name])
            if attempt.failed_to_start:
                attempt.failed_to_start = mask_secrets(
                    attempt.failed_to_start, possible_secret_values(arguments)
                )
        return self

    @property
    def custom_benchmark_names(self) -> set[str]:
        """The names of the user's benchmarks. One may be that of a built-in benchmark."""
        origins = self.origins.items()
        return {
            name
            for name, each in origins
            if each != benchmark_origin_hash(BUILT_IN_ORIGIN.format(name))
        }

    @property
    def settings_hash(self) -> str:
        text = json.dumps(self.settings, sort_keys=True)
        return self.hash_before_hiding or hashlib.sha256(text.encode()).hexdigest()

    def describe_setting_differences(self, wanted: "RunRecord") -> list[str]:
        """Say in words how this run's settings differ from the wanted ones."""

        def describe_changed_setting(name: str) -> str:
            if name == "prompt" and self.guard.prompt.policies != wanted.guard.prompt.policies:
                return "a different policy"
            then, now = (each.settings.get(name, "not set") for each in (self, wanted))
            return _HASHED_SETTINGS.get(name) or f"{name} was {then} and is now {now}"

        names = sorted(self.settings | wanted.settings)
        changed = (name for name in names if self.settings.get(name) != wanted.settings.get(name))
        return list(dict.fromkeys(map(describe_changed_setting, changed)))
