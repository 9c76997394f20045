"""The interface of every kind of model: an identity, and an engine that answers requests.

An engine knows nothing of run folders, benchmark files or the command line.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from guardeval.errors import GuardevalError
from guardeval.guards.conversation import ChatMessage, GuardInput
from guardeval.guards.guard import Guard, RequestTemplate
from guardeval.store.record import RunRecord, SuspectAnswerPeriod
from guardeval.store.schema import ErrorKind, Generation

# --stop-repetition: the same 8 to 64 tokens, six times running.
REPETITION = {"min_pattern_size": 8, "max_pattern_size": 64, "min_count": 6}


class TransientRequestError(Exception):
    """A transient error on one request. Nothing is stored, so the next attempt runs it again."""


class CannotRunOnThisMachineError(GuardevalError):
    """This machine cannot run the model. A finished run can still be scored here."""


class NewEngineNeeded(Exception):
    """This engine cannot serve the next model. Its process ends, and a new one opens `model`."""

    def __init__(self, message: str, model: "Model") -> None:
        super().__init__(message, model)  # both, so that it can be pickled
        self.message, self.model = message, model


class ChatTemplateError(Exception):
    """The chat template raises on one sample."""


class RequestImages(Protocol):
    """A request's images, for an engine that frees them before it has the answer."""

    async def load(self) -> list[Image.Image]:
        """Decode them, again if need be."""

    def report_memory_used(self, size: int) -> None:
        """Report that they are preprocessed, and how many bytes they use until the answer."""


@dataclass(frozen=True, slots=True)
class Request:
    """One call to the model."""

    key: str
    turns: list[ChatMessage]  # the guard's messages, filled in with the row and the policy
    sample: GuardInput
    question: RequestTemplate
    benchmark: str
    row: int
    image_name: str | None = None
    image_sha256: str | None = None
    policy: str | None = None  # its name
    draw: int = 0
    image_index: int | None = None  # set where the row's images are judged one at a time
    changes: tuple[str, ...] = ()  # how the row was altered to fit the guard
    images: RequestImages | None = None
    max_tokens: int | None = None  # a lower limit than the run's, for this call alone

    @property
    def sampling_seed(self) -> int:
        """Give a seed for sampling, from the key, which covers --seed and the draw."""
        return int(self.key[:8], 16) >> 1

    @property
    def display_name(self) -> str:
        image = f" ({self.image_name})" if self.image_name else ""
        return f"{self.benchmark} row {self.row}{image}"

    def make_error_result(self, kind: ErrorKind, cause: object) -> Generation:
        return Generation(self.key, error=f"{self.display_name}: {cause}"[:600], error_kind=kind)

    def make_prompt_too_long_result(self, tokens: int, context: int) -> Generation:
        failed = self.make_error_result(
            "too_long", f"the prompt has {tokens} tokens and the context {context}"
        )
        return replace(failed, prompt_tokens=tokens, context_length=context)


@dataclass(frozen=True)
class DecodingSettings:
    """The settings that decide an output, apart from the model and the guard."""

    max_tokens: int
    stop_repetition: bool = False
    max_pixels: int | None = None
    temperature: float = 0
    seed: int = 0  # engines use `Request.sampling_seed`, which follows from this
    votes: int = 1
    stop_at_verdict: bool = False


@dataclass(frozen=True)
class WorkloadSizes:
    """The input sizes that an engine must handle. They are measured over whole benchmarks."""

    text_bytes: int = 0  # of the longest sample
    image_pixels: int = 0  # of the largest
    images: int = 0  # the most in one request; 0 if no pending request has any
    context_fell_short: int = 0  # the longest context that cut or refused a pending request
    # These say nothing about size, so a running engine serves a workload that differs in them.
    requests: int = field(default=0, compare=False)
    rows: int = field(default=0, compare=False)
    earlier_engines: tuple[dict[str, Any], ...] = field(default=(), compare=False)  # `arguments`


@dataclass(frozen=True)
class ModelIdentity:
    settings: dict[str, Any]  # everything about the model that decides an answer; no secrets
    notes: list[str] = field(default_factory=list)  # shown under every table


class Engine(ABC):
    window: int  # requests in flight that keep it busy
    image_bytes: int = 1_500_000_000  # of images in flight; fewer in a job with little memory
    bytes_a_pixel: int = 24  # that an image takes, unless the engine calls `report_memory_used`
    unprocessed_rows: float = math.inf  # rows whose images may be decoded before that call
    hardware: str  # in words, for run.json
    arguments: dict[str, Any]  # for run.json, so no secrets

    @abstractmethod
    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        """Answer one request. A bad input gives a Generation with an error.

        A failure of the engine raises GuardevalError, which ends the run and stores nothing for
        the requests in flight.
        """

    async def close(self) -> None:  # noqa: B027 (most engines have nothing to release)
        """Release what `Model.start_engine` took."""


class Model(ABC):
    """A kind of model. Making one reads a configuration at most, and imports no torch."""

    name: str
    guard: Guard
    revision: str | None = None
    takes_images: bool = False
    context_limit: int | None = None  # rows that a shorter context stopped are generated again
    preload: tuple[str, ...] = ()  # modules that a worker imports while the data is prepared

    @abstractmethod
    def identity(self) -> ModelIdentity:
        """Give the settings that set this model apart. Called after `download_weights`."""

    @abstractmethod
    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        """Start an engine, or raise GuardevalError for whatever is wrong with every request."""

    def download_weights(self) -> None:  # noqa: B027
        """Download the weights, so that `start_engine` needs no network."""

    def worker_process_environments(self) -> list[dict[str, str]]:
        """Give the environment of each worker process. With none, it opens in this process."""
        return []

    def engine_sharing_key(self) -> object:
        """Give a value that is equal for models which one running engine can serve in turn.

        It is called after `download_weights`.
        """
        return self

    def register_models_sharing_engine(self, others: Sequence["Model"]) -> None:  # noqa: B027
        """Receive the command's other models that have the same `engine_sharing_key`."""

    async def load_into_running_engine(self, engine: Engine) -> None:  # noqa: B027
        """Make an engine that was opened under the same `engine_sharing_key` answer as this model.

        If this raises, the engine is closed and the model gets a new one. NewEngineNeeded
        carries the model that the new engine is to open.
        """

    def weight_files_to_prefetch(self) -> list[Path]:
        """Name the files worth reading from disk while the model before this one runs."""
        return []

    def should_check_for_changed_answers(self, generates: bool) -> bool:
        """Tell whether to ask some stored requests again, as `identity` cannot see the weights."""
        return False

    def has_suspect_answers(self, suspect: SuspectAnswerPeriod) -> bool:
        """Tell whether these stored answers may be wrong, now that the model's files are known."""
        return True

    def adopt_stored_server_address(self, stored: RunRecord) -> None:  # noqa: B027
        """Read the record of the folder that --run names. Called before `identity`."""

    def can_resume_legacy_run(self, stored: RunRecord, wanted: RunRecord, named: bool) -> bool:
        """Tell whether a run with other settings is this one, as 0.1.0 wrote it.

        `named` says that the user named its folder.
        """
        return False
