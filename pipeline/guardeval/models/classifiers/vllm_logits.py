"""A text classifier's logits from vLLM's pooling runner, which pads nothing."""

import gc
import logging
from typing import Any

import vllm

from guardeval.models.batches import BatchSizeLimits, DynamicBatcher
from guardeval.models.checkpoints.model import EngineConfig
from guardeval.models.classifiers.text_inputs import TextInputEncoder, TokenizedInput
from guardeval.models.local.engine_arguments import with_common_vllm_arguments
from guardeval.models.local.hardware import Hardware
from guardeval.models.local.private.patches import patch_classifier_last_layer, patch_cpu_matmul
from guardeval.models.local.sizes import required_context_length
from guardeval.models.local.vllm_engine import refuse_unknown_arguments

# What one call hands to vLLM, which splits it into steps. Its answers are saved when it ends.
_CALL_ON_CPU = BatchSizeLimits(inputs=256, tokens=8192)
_CALL_ON_GPU = BatchSizeLimits(inputs=2048, tokens=500_000)


class VllmClassifierBackend:
    pads = True

    def __init__(
        self, spec: EngineConfig, inputs: TextInputEncoder, hardware: Hardware, is_decoder: bool
    ) -> None:
        arguments = _vllm_pooling_arguments(spec, inputs, hardware)
        refuse_unknown_arguments(arguments)
        on_gpu = bool(hardware.gpus)
        if not on_gpu:
            patch_cpu_matmul(arguments["dtype"])
        gc.freeze()  # or vLLM's own collection walks all that has been imported
        self._llm = vllm.LLM(**arguments)
        if not on_gpu:
            patch_classifier_last_layer(self._llm)
        logging.getLogger("vllm").setLevel(logging.ERROR)
        self._pad = spec.checkpoint.config.get("pad_token_id") if is_decoder else None
        self.hardware = str(hardware)
        self.arguments = {name: value for name, value in arguments.items() if name != "hf_token"}
        self.arguments |= {
            "backend": "vllm",
            "dtype": str(self._llm.model_config.dtype).removeprefix("torch."),
        }
        # On a CPU the model runs in this process, in the thread that vLLM has bound to the cores.
        size = _CALL_ON_GPU if on_gpu else _CALL_ON_CPU
        self.batches = DynamicBatcher(self._classify_batch, size, in_thread=on_gpu)

    async def close(self) -> None:
        self.batches.close()
        self._llm.llm_engine.engine_core.shutdown()

    def _classify_batch(self, batch: list[TokenizedInput]) -> list[list[float]]:
        prompts = [{"prompt_token_ids": self._without_trailing_padding(each.ids)} for each in batch]
        pooling = list(map(_pooling_params, batch))
        outputs = self._llm.encode(prompts, pooling, pooling_task="classify", use_tqdm=False)
        return [each.outputs.data.tolist() for each in outputs]

    def _without_trailing_padding(self, ids: list[int]) -> list[int]:
        """A decoder's head was trained on the last token that is not padding, which EOS may be."""
        end = len(ids)
        while end > 1 and ids[end - 1] == self._pad:
            end -= 1
        return ids[:end]


def _vllm_pooling_arguments(
    spec: EngineConfig, inputs: TextInputEncoder, hardware: Hardware
) -> dict[str, Any]:
    # Twice the bound, since a guard may repeat a text, and a tokenizer's normalizer lengthen it.
    length = min(
        inputs.limit, 2 * required_context_length(spec.workload, None, inputs.other_tokens)
    )
    arguments: dict[str, Any] = {
        "runner": "pooling",
        # It gets token ids, but insists on a tokenizer for a model that could be a reranker.
        "skip_tokenizer_init": len(spec.checkpoint.class_names_in_config) > 1,
        "max_model_len": length,
    }
    if not hardware.gpus:
        arguments |= {
            "enforce_eager": True,
            "dtype": spec.checkpoint.cpu_dtype(hardware.has_bfloat16),
            "max_num_batched_tokens": max(length, 2048),
            "max_num_seqs": _CALL_ON_CPU.inputs,
        }
    return with_common_vllm_arguments(spec, hardware, arguments)


def _pooling_params(tokens: TokenizedInput) -> Any:
    types = None
    if tokens.types:
        # Their compressed form differs between releases: an index in 0.32, a range in 0.35.
        from vllm.entrypoints.pooling.scoring.utils import compress_token_type_ids

        types = {"compressed_token_type_ids": compress_token_type_ids(tokens.types)}
    return vllm.PoolingParams(task="classify", use_activation=False, extra_kwargs=types)
