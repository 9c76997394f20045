"""The base class of models that are loaded from a checkpoint, and what their engines are given."""

from contextlib import suppress
from dataclasses import dataclass, replace

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.checkpoint import Checkpoint, open_or_download_checkpoint
from guardeval.models.checkpoints.sentencepiece import sentencepiece_request_key_marker
from guardeval.models.engine_identity import model_identity_from_engine_options
from guardeval.models.interface import DecodingSettings, Model, ModelIdentity, WorkloadSizes
from guardeval.models.setup import EngineOptions


@dataclass(frozen=True)
class EngineConfig:
    """All that an engine knows of its model."""

    checkpoint: Checkpoint
    guard: Guard
    setup: EngineOptions
    decoding: DecodingSettings
    workload: WorkloadSizes


class CheckpointModel(Model):
    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        self.given, self.checkpoint, self.guard, self.setup = given, checkpoint, guard, setup
        self.name, self.revision = checkpoint.name, checkpoint.revision

    def download_weights(self) -> None:
        fetched = open_or_download_checkpoint(self.given, self.revision)
        self.checkpoint = replace(fetched, tokenizer=self.checkpoint.tokenizer)
        self._sizes_and_times = self.checkpoint.file_sizes_and_mtimes()

    def identity(self) -> ModelIdentity:
        engine = model_identity_from_engine_options(self.setup)
        weights = {"weights": self.checkpoint.content_hash(with_weights=True)}
        tokenizer = sentencepiece_request_key_marker(self.checkpoint.tokenizer_folder)
        return ModelIdentity(weights | tokenizer | engine.settings, engine.notes)

    def refuse_changed_files(self) -> None:
        """Refuse a checkpoint that a trainer overwrote or removed before its turn in a sweep."""
        with suppress(OSError):
            if self.checkpoint.file_sizes_and_mtimes() == self._sizes_and_times:
                return
        raise GuardevalError(
            f"The files of {self.name} have changed since this command began: run it again."
        )

    def engine_config(self, decoding: DecodingSettings, workload: WorkloadSizes) -> EngineConfig:
        self.refuse_changed_files()
        return EngineConfig(self.checkpoint, self.guard, self.setup, decoding, workload)
