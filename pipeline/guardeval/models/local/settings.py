"""The engine arguments that options stand for, and those that contradict an option."""

from dataclasses import replace
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.setup import EngineOptions

# Patterns for vLLM's names of an image encoder's layers, and of those that follow it.
_VISION_LAYERS = ["*visual*", "*vision*", "*multi_modal_projector*", "*connector*"]


def with_fp8_arguments(setup: EngineOptions, checkpoint: Checkpoint) -> EngineOptions:
    """Spell --fp8 out as engine arguments, which enter the request key. Images stay in 16 bits."""
    if not setup.fp8:
        return setup
    if "quantization_config" in checkpoint.config:
        raise GuardevalError(f"{checkpoint.name} is quantised already: leave --fp8 out.")
    fp8: dict[str, Any] = {"quantization": "fp8_per_tensor"}
    if checkpoint.accepts_images:
        fp8["quantization_config"] = {"ignore": _VISION_LAYERS}
    return replace(setup, engine_args=setup.engine_args | fp8)


def refuse_conflicting_engine_args(setup: EngineOptions) -> None:
    """Refuse an option that an engine argument contradicts, as one of them would be ignored."""
    engine_args = setup.engine_args
    for option, name, given in (
        ("--tensor-parallel", "tensor_parallel_size", setup.tensor_parallel),
        ("--data-parallel", "data_parallel_size", setup.data_parallel),
    ):
        if given and engine_args.get(name, given) != given:
            raise GuardevalError(f"{option} and --engine-arg {name} differ: keep {option} alone.")
    speculates = bool(engine_args.get("speculative_config", setup.speculate))
    if setup.speculate is not None and speculates != setup.speculate:
        option = "--speculate" if setup.speculate else "--no-speculate"
        raise GuardevalError(f"--engine-arg speculative_config overrides {option}: keep one.")
    if setup.fp8 and engine_args.keys() & {"quantization", "quantization_config"}:
        raise GuardevalError("--engine-arg quantization overrides --fp8: keep one.")
    if "served_model_name" in engine_args:
        raise GuardevalError("--engine-arg served_model_name is for --server: leave it out.")
