"""LoRA adapters: the engine arguments that they need, and those that vLLM would apply wrongly."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.checkpoint import Checkpoint, read_config
from guardeval.models.checkpoints.tensors import (
    input_embeddings_name,
    output_layer_name,
    read_tensor,
    tensor_shapes_and_dtypes,
    unquantized_tensor_layout_or_empty,
)

MERGE_ADAPTER = "merge the adapter into its base model, and evaluate that."
_WEIGHTS = "adapter_model.safetensors"
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM accepts
_TAKES_VISION_ADAPTERS = ("qwen2_vl", "qwen2_5_vl", "gemma3")
_VISION_TENSOR = re.compile("visual|vision|projector|connector")
# PEFT saves the base model's embeddings beside an adapter that targets them.
_EMBEDDINGS_COPY = re.compile(r".*\.(embed_tokens|lm_head)\.base_layer\.weight")


def lora_arguments(adapters: Sequence[Path], model_type: str, with_images: bool) -> dict[str, Any]:
    """Size the engine for the first adapter, and for each of the others that vLLM can load."""
    needs = [check_adapter_and_get_requirements(adapters[0], model_type, with_images)]
    for other in adapters[1:]:
        with suppress(GuardevalError):  # raised again when its turn comes
            needs.append(check_adapter_and_get_requirements(other, model_type, with_images))
    ranks, adapt_vision = zip(*needs, strict=True)
    arguments: dict[str, Any] = {"enable_lora": True, "max_lora_rank": max(ranks)}
    if any(adapt_vision):
        # Unless told, vLLM skips an adapter's vision weights, and says so only in its log.
        arguments["enable_tower_connector_lora"] = True
    return arguments


def check_adapter_and_get_requirements(
    adapter: Path, model_type: str, with_images: bool
) -> tuple[int, bool]:
    """Give the `max_lora_rank` that an adapter needs, and whether it adapts the vision encoder."""
    if not (adapter / _WEIGHTS).exists():
        raise GuardevalError(f"{adapter} has no {_WEIGHTS}: save the adapter as safetensors.")
    adapts_vision = any(
        map(_VISION_TENSOR.search, required_lora_tensor_names(adapter, with_images))
    )
    config = read_config(adapter / "adapter_config.json")
    if config.get("lora_alpha") == 0:  # as some releases of verl write it
        raise GuardevalError(
            f"{adapter} has lora_alpha 0, so it would change nothing: set the value that it was"
            " trained with in its adapter_config.json."
        )
    rank = max([config.get("r") or 0, *(config.get("rank_pattern") or {}).values()])
    if adapts_vision and model_type not in _TAKES_VISION_ADAPTERS:
        cause = "also adapts the vision encoder, which vLLM may mishandle for this architecture"
    elif _adapts_llama4_q_or_k(adapter, model_type):
        cause = "adapts q_proj or k_proj, to which vLLM applies an adapter wrongly for Llama 4"
    elif not 0 < rank <= _RANKS[-1]:
        cause = f"is not a LoRA adapter of rank 1 to {_RANKS[-1]}, which is all that vLLM loads"
    else:
        return next(size for size in _RANKS if size >= rank), adapts_vision
    raise GuardevalError(f"{adapter} {cause}: {MERGE_ADAPTER}")


def _adapts_llama4_q_or_k(adapter: Path, model_type: str) -> bool:
    """vLLM reorders Llama 4's query and key weights as it loads them, but not an adapter's."""
    names = required_lora_tensor_names(adapter, with_images=False)
    return model_type.startswith("llama4") and any(re.search(r"\.[qk]_proj\.", n) for n in names)


def required_lora_tensor_names(adapter: Path, with_images: bool) -> list[str]:
    """Name the tensors that must be applied. Without images, the vision encoder never runs."""
    return [
        name
        for name in tensor_shapes_and_dtypes([adapter / _WEIGHTS])
        if not _EMBEDDINGS_COPY.fullmatch(name)
        if with_images or not _VISION_TENSOR.search(name)
    ]


def refuse_changed_embeddings(adapter: Path, base: Checkpoint) -> None:
    """Refuse an adapter whose own embeddings differ from its base's, as vLLM uses the base's."""
    for name in filter(_EMBEDDINGS_COPY.fullmatch, tensor_shapes_and_dtypes([adapter / _WEIGHTS])):
        layout = tensor_shapes_and_dtypes(base.safetensors_files())
        in_base = ("lm_head" in name and output_layer_name(layout)) or input_embeddings_name(layout)
        copy = read_tensor([adapter / _WEIGHTS], name)
        if not (
            in_base and copy.equal(read_tensor(base.safetensors_files(), in_base).to(copy.dtype))
        ):
            raise GuardevalError(
                f"{adapter} has embeddings of its own ({name}), which vLLM would ignore:"
                f" {MERGE_ADAPTER}"
            )


def adapts_only_base_linear_layers(adapter: Path, base: Checkpoint) -> bool:
    """Tell, with no engine, that each tensor is for a linear layer of the base's language model.

    vLLM renames an adapter's tensors as it renames the base's, so it applies all of these.
    """
    if _adapts_llama4_q_or_k(adapter, base.config.get("model_type", "")):
        return False
    layout = unquantized_tensor_layout_or_empty(base)
    # transformers 5 names these layers otherwise than their files do, and vLLM knows both names.
    is_renamed = base.config.get("model_type") in ("qwen2_vl", "qwen2_5_vl")

    def is_in_base(name: str) -> bool:
        found = re.fullmatch(r"base_model\.model\.(.+_proj)\.lora_[AB]\.weight", name)
        if not found or _VISION_TENSOR.search(name):
            return False
        weight = f"{found[1]}.weight"
        return weight in layout or (is_renamed and weight.replace(".language_model", "") in layout)

    has_effect = read_config(adapter / "adapter_config.json").get("lora_alpha") != 0
    return has_effect and all(map(is_in_base, tensor_shapes_and_dtypes([adapter / _WEIGHTS])))
