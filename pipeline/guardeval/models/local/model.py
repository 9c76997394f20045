"""A checkpoint that generates on this machine's GPUs or cores, through vLLM."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guardeval.errors import BadCheckpointError, GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.architectures import COMPARED_IN_VLLM
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.model import CheckpointModel
from guardeval.models.checkpoints.tensors import has_untied_output_layer, refuse_missing_tensors
from guardeval.models.interface import (
    DecodingSettings,
    Engine,
    Model,
    NewEngineNeeded,
    WorkloadSizes,
)
from guardeval.models.local.engine_arguments import (
    VllmEngineConfig,
    wants_speculation_but_lacks_package,
    worker_environments,
)
from guardeval.models.local.hardware import Hardware, detect_and_check_hardware, require_fp8_support
from guardeval.models.local.lora import adapts_only_base_linear_layers
from guardeval.models.local.private.patches import warn_if_patches_disabled
from guardeval.models.local.settings import refuse_conflicting_engine_args, with_fp8_arguments
from guardeval.models.local.swapping import (
    ReferenceLogprobs,
    SwapStatus,
    engine_arguments_for_weight_swaps,
    weight_swap_compatibility_key,
)
from guardeval.models.setup import EngineOptions
from guardeval.store.record import RunRecord, SuspectAnswerPeriod
from guardeval.terminal import say

if TYPE_CHECKING:
    from guardeval.models.local.vllm_engine import VllmEngine

# An image's tokens see each other in both directions, which the CPU engine silently ignores.
_BIDIRECTIONAL_IN_IMAGES = ("gemma3", "paligemma")
_WORKER_EXTENSION = "guardeval.models.local.private.worker_extension.WeightSwapWorkerExtension"


class VllmModel(CheckpointModel):
    preload = ("vllm.v1.engine.async_llm", "guardeval.models.local.vllm_engine")

    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        replace(setup, backend=None).refuse_options_except(
            *("revision", "engine_args", "speculate", "batch_invariant"),
            *("data_parallel", "tensor_parallel", "fp8"),
            kind="a model that vLLM runs here",
        )
        refuse_conflicting_engine_args(setup)
        setup = with_fp8_arguments(setup, checkpoint)
        config = checkpoint.config
        if config.get("model_type") == "gpt_oss" and config.get("tie_word_embeddings"):
            raise BadCheckpointError(
                f"{checkpoint.name} ties its embeddings, which vLLM ignores for gpt-oss: save it"
                " with its own lm_head.weight, and tie_word_embeddings false."
            )
        if checkpoint.adapter and "worker_extension_cls" in setup.engine_args:
            raise GuardevalError(
                "--engine-arg worker_extension_cls would turn off the check that a LoRA adapter is"
                " applied: leave it out, or merge the adapter into its base model."
            )
        super().__init__(given, checkpoint, guard, setup)
        self.takes_images = checkpoint.accepts_images
        self.context_limit = (
            setup.engine_args.get("max_model_len")
            or guard.prompt.context_tokens
            or checkpoint.max_context
        )
        self._adapters: tuple[Path, ...] = (checkpoint.adapter,) if checkpoint.adapter else ()
        self._other_guards: tuple[Guard, ...] = ()
        # One engine of a sweep hands these on to the next. See swapping.py.
        self._swap_reference: ReferenceLogprobs | None = None
        self._swap_status: SwapStatus = "untested"

    @cached_property
    def hardware(self) -> Hardware:
        hardware = detect_and_check_hardware()
        if self.setup.fp8:
            require_fp8_support(hardware)
        return hardware

    def can_resume_legacy_run(self, stored: RunRecord, wanted: RunRecord, named: bool) -> bool:
        weights = stored.settings.get("weights")
        same_otherwise = wanted.settings | {"weights": weights} == stored.settings
        return same_otherwise and str(weights) in self.checkpoint.legacy_content_hashes(
            with_weights=True
        )

    def has_suspect_answers(self, suspect: SuspectAnswerPeriod) -> bool:
        checkpoint = self.checkpoint
        if suspect.cause == "adapter" and checkpoint.adapter:
            return not adapts_only_base_linear_layers(checkpoint.adapter, checkpoint)
        if suspect.cause == "cpu_swap":
            # A CPU keeps packed copies of tied output layers and of experts, and perhaps of more.
            is_known = checkpoint.architecture in COMPARED_IN_VLLM
            return checkpoint.may_tie_embeddings or checkpoint.is_mixture_of_experts or not is_known
        if suspect.cause == "gpu_swap":
            if checkpoint.config.get("model_type") == "gpt_oss":  # which vLLM cannot reload
                return True
            return checkpoint.may_tie_embeddings and has_untied_output_layer(checkpoint)
        return False  # this folder holds no adapter now, or it would have been refused

    def worker_process_environments(self) -> list[dict[str, str]]:
        hardware = self.hardware
        warn_if_patches_disabled()
        if wants_speculation_but_lacks_package(self.setup, hardware):
            say(
                "Speculative decoding is off, because its package is missing. To use it, run"
                " `pip install arctic-inference==0.1.1`."
            )
        return worker_environments(self.setup, hardware)

    def engine_config(
        self, decoding: DecodingSettings, workload: WorkloadSizes
    ) -> VllmEngineConfig:
        shared = vars(super().engine_config(decoding, workload))
        return VllmEngineConfig(
            **shared,
            hardware=self.hardware,
            adapters=self._adapters,
            other_guards=self._other_guards,
        )

    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        spec = self.engine_config(decoding, workload)
        model_type = self.checkpoint.config.get("model_type")
        if workload.images and model_type in _BIDIRECTIONAL_IN_IMAGES and not self.hardware.gpus:
            raise GuardevalError(
                f"vLLM's CPU engine computes the attention of {self.name} wrongly on images: use a"
                " GPU, or name only benchmarks without images."
            )
        if "load_format" not in self.setup.engine_args:
            refuse_missing_tensors(self.checkpoint)
        if self._swap_reference:
            return await self._start_engine_and_verify_weight_swap(spec, self._swap_reference)
        extension = {"worker_extension_cls": _WORKER_EXTENSION} if self.checkpoint.adapter else {}
        engine = _create_engine_with_extra_arguments(spec, extension)
        await engine.prefetch_supported_tasks()
        engine.weights.swap_status = self._swap_status
        await self.load_into_running_engine(engine)
        return engine

    async def _start_engine_and_verify_weight_swap(
        self, spec: VllmEngineConfig, reference: ReferenceLogprobs
    ) -> "VllmEngine":
        """Start an engine with random weights, test a swap in it, and swap this model in."""
        self._swap_reference, engine = None, None
        for_swaps = engine_arguments_for_weight_swaps(self.checkpoint)
        # Under the same folder, vLLM reuses the kernels that it compiled for the reference.
        spec = replace(spec, checkpoint=replace(self.checkpoint, folder=reference.folder))
        try:
            engine = _create_engine_with_extra_arguments(
                spec, for_swaps | {"worker_extension_cls": _WORKER_EXTENSION}
            )
            if await engine.weights.swap_in_reference_and_verify(reference):
                engine.weights.swap_status = "proven"
                engine.arguments = {k: v for k, v in engine.arguments.items() if k not in for_swaps}
                await self.load_into_running_engine(engine)
                return engine
        except Exception:
            traceback.print_exc()  # into the log; a new engine tells the user of any real fault
        if engine:
            await engine.close()
        self._swap_status = "failed"
        raise NewEngineNeeded(
            "Swapping weights failed its test, so each checkpoint gets a new engine.", self
        )

    def engine_sharing_key(self) -> object:
        checkpoint = self.checkpoint
        own = checkpoint.folder, checkpoint.tokenizer_hash(), bool(checkpoint.adapter)
        weights = (
            own
            if checkpoint.adapter
            else weight_swap_compatibility_key(checkpoint, self.setup) or own
        )
        return weights, self.guard.model_dump(exclude={"prompt": {"policies"}}), self.setup

    def register_models_sharing_engine(self, others: Sequence[Model]) -> None:
        theirs = [each.checkpoint.adapter for each in others if isinstance(each, VllmModel)]
        self._adapters = tuple(dict.fromkeys(filter(None, [*self._adapters, *theirs])))
        by_policies = {str(each.guard.prompt.policies): each.guard for each in others}
        self._other_guards = tuple(each for each in by_policies.values() if each != self.guard)

    async def load_into_running_engine(self, engine: Any) -> None:
        self.refuse_changed_files()
        engine.switch_guard_policies(self.guard)
        checkpoint, weights = self.checkpoint, engine.weights
        if checkpoint.folder != weights.folder:
            if weights.swap_status == "untested":
                self._swap_reference = await weights.record_probe_logprobs()
                raise NewEngineNeeded("Starting the engine again, to test swapping weights.", self)
            if weights.swap_status == "failed":
                self._swap_status = "failed"
                raise NewEngineNeeded(f"Starting the engine again, for {self.name}.", self)
            await weights.swap_to(checkpoint.folder)
            folders = {"model": checkpoint.folder, "tokenizer": checkpoint.tokenizer_folder}
            engine.arguments |= {name: str(each) for name, each in folders.items()}
            engine.arguments["weights_swapped"] = True
        if checkpoint.adapter:
            await weights.load_adapter(checkpoint.adapter)

    def weight_files_to_prefetch(self) -> list[Path]:
        return (
            [] if self.checkpoint.adapter else sorted(self.checkpoint.folder.glob("*.safetensors"))
        )


def _create_engine_with_extra_arguments(
    spec: VllmEngineConfig, more_arguments: dict[str, Any]
) -> "VllmEngine":
    from guardeval.models.local.vllm_engine import VllmEngine

    setup = replace(spec.setup, engine_args=spec.setup.engine_args | more_arguments)
    return VllmEngine(replace(spec, setup=setup))
