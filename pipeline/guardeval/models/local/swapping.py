"""Which checkpoints may take turns in one running engine, and the proof that a swap works.

A swap that misses a tensor or a cache gives wrong answers and no error, so no swap is trusted
until it has been tested on the model and device at hand:

1. The first checkpoint of a sweep is loaded normally. After its turn, it answers a few probes.
2. A second engine starts with random weights, and that checkpoint is swapped into it.
3. If it answers the probes as before, this engine serves the rest of the sweep. If not, each
   checkpoint gets a new engine.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.tensors import (
    output_layer_name,
    unquantized_tensor_layout_or_empty,
)
from guardeval.models.engine_identity import SPEED_ONLY
from guardeval.models.local.hardware import tensor_parallel_size
from guardeval.models.local.private.patches import RANDOM_LOAD_FORMAT, is_pinned_vllm_release
from guardeval.models.setup import EngineOptions

_AFFECT_LOADING = {
    "cpu_offload_gb",
    "pipeline_parallel_size",
    "speculative_config",  # a draft model has weights of its own
    "trust_remote_code",
    "worker_extension_cls",
}
_ALLOW_SWAPS = SPEED_ONLY - _AFFECT_LOADING | {"dtype", "hf_token", "mm_processor_kwargs"}
_TOLERANCE = 1e-3  # in log-probability

SwapStatus = Literal["untested", "proven", "failed"]
Logprobs = dict[int, float]  # of the likeliest next tokens, by token id


class ProbePrompt(NamedTuple):
    token_ids: list[int]
    has_image: bool


@dataclass(frozen=True)
class ReferenceLogprobs:
    """How a checkpoint answered the probes in an engine that loaded it normally."""

    folder: Path
    probes: list[ProbePrompt]
    logprobs: list[Logprobs]


def logprobs_match(answers: list[Logprobs], expected: list[Logprobs]) -> bool:
    return all(
        ours.keys() == theirs.keys() and all(abs(ours[t] - theirs[t]) <= _TOLERANCE for t in ours)
        for ours, theirs in zip(answers, expected, strict=True)
    )


def weight_swap_compatibility_key(checkpoint: Checkpoint, setup: EngineOptions) -> object | None:
    """Give all that two checkpoints must share to be swapped, or None if this one may not be.

    The tensors are part of it because vLLM keeps the old value of any that the new files lack.
    """
    is_allowed = setup.engine_args.keys() <= _ALLOW_SWAPS and tensor_parallel_size(setup) == 1
    if (
        is_allowed
        and is_pinned_vllm_release()
        and (layout := unquantized_tensor_layout_or_empty(checkpoint))
    ):
        return layout, checkpoint.config_and_tokenizer_hash()
    return None


def engine_arguments_for_weight_swaps(checkpoint: Checkpoint) -> dict[str, Any]:
    """Give the engine arguments for an engine that is to receive its weights by swaps."""
    arguments: dict[str, Any] = {"load_format": RANDOM_LOAD_FORMAT}
    if output_layer_name(unquantized_tensor_layout_or_empty(checkpoint)):
        # A stored output layer counts even if the configuration says "tied", as in transformers.
        untied = {"tie_word_embeddings": False}
        nested = {"text_config": untied} if "text_config" in checkpoint.config else {}
        arguments["hf_overrides"] = untied | nested
    return arguments
