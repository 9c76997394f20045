"""The one gate for all that rests on vLLM's private parts. Off, a run is slower, but the same.

A patch's module is imported only behind the gate, as another release may lack what it imports.
"""

from typing import Any

from guardeval.models.local.hardware import vllm_release
from guardeval.terminal import say

PINNED_RELEASE = "0.32.0"
RANDOM_LOAD_FORMAT = "random_parameters"  # worker_extension.py registers it
SCHEDULER = "guardeval.models.local.private.scheduler.make_final_output_scheduler"


def is_pinned_vllm_release() -> bool:
    return vllm_release() == PINNED_RELEASE


def warn_if_patches_disabled() -> None:
    if not is_pinned_vllm_release():
        say(
            f"vLLM is {vllm_release()}, not {PINNED_RELEASE}, so the shortcuts in its scheduler,"
            " sampler and tokenizer are off, and a sweep swaps no weights: the run is slower."
        )


def patch_tokenizer_to_skip_copies() -> None:
    if is_pinned_vllm_release():
        from guardeval.models.local.private.one_tokenizer import share_one_tokenizer

        share_one_tokenizer()


def patch_scheduler_for_final_output(config: Any) -> None:
    if is_pinned_vllm_release() and config.scheduler_config.scheduler_cls is None:
        config.scheduler_config.scheduler_cls = SCHEDULER


def patch_sampler_for_sparse_logprobs(llm: Any, label_tokens: list[int]) -> None:
    """Thin out the log-probabilities of greedy decoding on a CPU."""
    if is_pinned_vllm_release() and not llm.vllm_config.use_v2_model_runner:
        from guardeval.models.local.private.sparse_logprobs import (
            restrict_worker_logprobs_to_labels,
        )

        llm.collective_rpc(restrict_worker_logprobs_to_labels, args=(label_tokens,))


def patch_cpu_matmul(dtype: str) -> None:
    """Call before a classifier's weights load, since vLLM chooses its kernel then."""
    if is_pinned_vllm_release() and dtype == "float32":
        from guardeval.models.local.private.cpu_classifier import prefer_torch_matmul

        prefer_torch_matmul()


def patch_classifier_last_layer(llm: Any) -> None:
    if is_pinned_vllm_release() and llm.model_config.pooler_config.seq_pooling_type == "CLS":
        from guardeval.models.local.private.cpu_classifier import limit_last_layer_to_cls_token

        llm.apply_model(limit_last_layer_to_cls_token)
