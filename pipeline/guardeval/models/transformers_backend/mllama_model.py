"""Llama 3.2 Vision's architecture, which is Llama Guard 3 Vision's, and which vLLM has dropped."""

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.interface import DecodingSettings, Engine, WorkloadSizes
from guardeval.models.setup import EngineOptions
from guardeval.models.transformers_backend.model import TransformersModel


class MllamaModel(TransformersModel):
    takes_images = True

    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        super().__init__(given, checkpoint, guard, setup)
        self.context_limit = checkpoint.max_context
        if guard.prompt.answer_regex or guard.prompt.first_token:
            key = "answer_regex" if guard.prompt.answer_regex else "first_token"
            raise GuardevalError(
                f"The guard {guard.name} sets prompt.{key}, which needs vLLM, and {self.name} runs"
                " through transformers: name a --guard without it."
            )

    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        if decoding.temperature or decoding.stop_repetition:
            options = "--temperature and --votes" if decoding.temperature else "--stop-repetition"
            raise GuardevalError(
                f"{self.name} runs through transformers, with plain greedy decoding:"
                f" leave {options} out."
            )
        from guardeval.models.transformers_backend.mllama_engine import MllamaEngine

        return MllamaEngine(self.engine_config(decoding, workload))
