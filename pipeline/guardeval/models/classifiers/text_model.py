"""A classifier of text: through vLLM where it has the architecture, else through transformers."""

from collections.abc import Callable
from dataclasses import replace

from guardeval.errors import GuardevalError
from guardeval.guards.conversation import GuardInput
from guardeval.guards.guard import Guard, RequestTemplate
from guardeval.models.checkpoints.checkpoint import Checkpoint, open_or_download_checkpoint
from guardeval.models.classifiers.classes import (
    require_classifier_score_rule,
    resolve_and_check_class_names,
)
from guardeval.models.classifiers.text_engine import TextClassifierBackend, TextClassifierEngine
from guardeval.models.classifiers.text_inputs import TextInputEncoder
from guardeval.models.classifiers.zero_shot import ZeroShotNliScorer
from guardeval.models.interface import DecodingSettings, Engine, ModelIdentity, WorkloadSizes
from guardeval.models.local.engine_arguments import worker_environments
from guardeval.models.local.hardware import detect_and_check_hardware, vllm_release
from guardeval.models.local.settings import refuse_conflicting_engine_args
from guardeval.models.setup import EngineOptions
from guardeval.models.transformers_backend.model import TransformersModel

# Each is followed by ForSequenceClassification. Asking vLLM would mean importing torch.
VLLM_ENCODERS = ("Bert", "ModernBert", "Roberta", "XLMRoberta")
VLLM_DECODERS = ("GPT2", "Gemma", "Gemma2", "Llama", "Mistral", "Phi3", "Qwen2", "Qwen3")
# Their positions start after the padding token's.
_POSITIONS_AFTER_PADDING = ("roberta", "camembert", "longformer", "mpnet", "xmod")
_NOT_ENGINE_ARGUMENTS = {
    "max_model_len": "set scores.max_input_tokens in the guard's file",
    "tokenizer": "set scores.tokenizer in the guard's file",
    "pooler_config": "the guard's [scores] says how its logits are read",
}


class TextClassifier(TransformersModel):
    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        self.family = checkpoint.architecture.removesuffix("ForSequenceClassification")
        self.in_vllm = _vllm_supports_classifier(self.family, checkpoint) and (
            setup.backend == "vllm" or (setup.backend is None and bool(vllm_release()))
        )
        super().__init__(given, checkpoint, guard, setup)
        if self.in_vllm:
            self.preload = ("vllm.entrypoints.llm",)
        self.rule = rule = require_classifier_score_rule(guard, checkpoint, "text")
        self.zero_shot = ZeroShotNliScorer(rule, checkpoint) if rule.hypothesis else None
        self.classes = (
            self.zero_shot.classes
            if self.zero_shot
            else resolve_and_check_class_names(rule, checkpoint)
        )
        if self.zero_shot and guard.prompt.format != "raw":
            raise GuardevalError(
                f"{guard.name} uses scores.hypothesis, which needs plain text:"
                ' set prompt.format = "raw".'
            )
        self.positions = _max_input_positions(checkpoint)
        if self.positions and (rule.max_input_tokens or 0) > self.positions:
            raise GuardevalError(
                f"scores.max_input_tokens is {rule.max_input_tokens}, and {self.name} reads"
                f" {self.positions} at most: lower it."
            )
        if rule.tokenizer:
            lender = open_or_download_checkpoint(rule.tokenizer, weights=False)
            self.checkpoint = replace(checkpoint, tokenizer=lender.tokenizer_folder)

    def identity(self) -> ModelIdentity:
        # The backend is left out: like the hardware, it changes scores only by rounding.
        identity, asked = super().identity(), self.rule.settings_affecting_stored_scores
        asked.pop("long_inputs", None)  # it shows in the keys of the rows that it changes
        if self.zero_shot:
            asked["classes"] = list(self.classes)
        if self.rule.tokenizer:
            asked["tokenizer"] = self.checkpoint.tokenizer_hash()
        settings = {f"scores.{name}": value for name, value in asked.items()}
        return ModelIdentity(identity.settings | settings, identity.notes)

    def input_encoder(self) -> TextInputEncoder:
        hypotheses = self.zero_shot.hypotheses if self.zero_shot else [None]
        return TextInputEncoder(self.checkpoint, self.guard, self.rule, hypotheses, self.positions)

    def make_needs_windows_predicate(self) -> Callable[[RequestTemplate, GuardInput], bool] | None:
        """Give a test for the samples that the model gets otherwise than by a plain cut."""
        return (
            self.input_encoder().windows_differ_from_truncation
            if self.rule.long_inputs == "windows"
            else None
        )

    def worker_process_environments(self) -> list[dict[str, str]]:
        if not self.in_vllm:
            return super().worker_process_environments()
        self.hardware = detect_and_check_hardware()
        return worker_environments(self.setup, self.hardware)

    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        spec, inputs = self.engine_config(decoding, workload), self.input_encoder()
        backend: TextClassifierBackend
        if self.in_vllm:
            from guardeval.models.classifiers.vllm_logits import VllmClassifierBackend

            backend = VllmClassifierBackend(
                spec, inputs, self.hardware, self.family in VLLM_DECODERS
            )
        else:
            from guardeval.models.classifiers.transformers_logits import (
                TransformersClassifierBackend,
            )

            backend = TransformersClassifierBackend(spec, inputs)
        return TextClassifierEngine(backend, inputs, self.classes, self.zero_shot)

    def _check_options(self) -> None:
        for name in self.setup.engine_args.keys() & _NOT_ENGINE_ARGUMENTS:
            raise GuardevalError(
                f"--engine-arg {name} is not for a classifier: {_NOT_ENGINE_ARGUMENTS[name]}."
            )
        if not self.in_vllm:
            super()._check_options()
            return
        self.setup.refuse_options_except(
            *("revision", "backend", "engine_args", "batch_invariant"),
            *("data_parallel", "tensor_parallel"),
            kind="a classifier",
        )
        refuse_conflicting_engine_args(self.setup)


def _vllm_supports_classifier(family: str, checkpoint: Checkpoint) -> bool:
    config = checkpoint.config
    is_plain = config.get("position_embedding_type", "absolute") == "absolute"
    return family in VLLM_ENCODERS + VLLM_DECODERS and is_plain and "auto_map" not in config


def _max_input_positions(checkpoint: Checkpoint) -> int | None:
    """Give the most tokens that the model has positions for."""
    positions, config = checkpoint.max_context, checkpoint.config
    if not positions or positions < 0:
        return None
    if any(name in config.get("model_type", "") for name in _POSITIONS_AFTER_PADDING):
        return positions - int(config.get("pad_token_id", 1)) - 1
    return positions
