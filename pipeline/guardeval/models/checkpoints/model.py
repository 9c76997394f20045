"""The base class of models that are loaded from a checkpoint, and what their engines are given."""

from contextlib import suppress
from dataclasses import dataclass, replace

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.checkpoint import Checkpoint, find_checkpoint
from guardeval.models.checkpoints.sentencepiece import tokenizer_settings
from guardeval.models.engine_identity import engine_identity
from guardeval.models.interface import Decoding, Model, ModelIdentity, Workload
from guardeval.models.setup import EngineOptions


@dataclass(frozen=True)
class EngineSpec:
    """All that an engine knows of its model."""

    checkpoint: Checkpoint
    guard: Guard
    setup: EngineOptions
    decoding: Decoding
    workload: Workload


class CheckpointModel(Model):
    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        self.given, self.checkpoint, self.guard, self.setup = given, checkpoint, guard, setup
        self.name, self.revision = checkpoint.name, checkpoint.revision

    def fetch(self) -> None:
        fetched = find_checkpoint(self.given, self.revision)
        self.checkpoint = replace(fetched, tokenizer=self.checkpoint.tokenizer)
        self._sizes_and_times = self.checkpoint.file_sizes_and_mtimes()

    def identity(self) -> ModelIdentity:
        engine = engine_identity(self.setup)
        weights = {"weights": self.checkpoint.identity(with_weights=True)}
        tokenizer = tokenizer_settings(self.checkpoint.tokenizer_folder)
        return ModelIdentity(weights | tokenizer | engine.settings, engine.notes)

    def refuse_changed_files(self) -> None:
        """Refuse a checkpoint that a trainer overwrote or removed before its turn in a sweep."""
        with suppress(OSError):
            if self.checkpoint.file_sizes_and_mtimes() == self._sizes_and_times:
                return
        raise GuardevalError(
            f"The files of {self.name} have changed since this command began: run it again."
        )

    def spec(self, decoding: Decoding, workload: Workload) -> EngineSpec:
        self.refuse_changed_files()
        return EngineSpec(self.checkpoint, self.guard, self.setup, decoding, workload)
