"""Which of vLLM's settings decide an output."""

import json
from typing import Any

from guardeval.models.interface import ModelIdentity
from guardeval.models.setup import EngineOptions

# These change speed or memory, and outputs no more than a change of batch does. Any other engine
# argument enters the key: a needless new folder is better than a stale answer.
SPEED_ONLY = frozenset(
    {
        "async_scheduling",
        "block_size",
        "compilation_config",
        "cpu_offload_gb",
        "data_parallel_size",
        "disable_custom_all_reduce",
        "disable_log_stats",
        "distributed_executor_backend",
        "enable_chunked_prefill",
        "enable_prefix_caching",
        "enforce_eager",
        "gpu_memory_utilization",
        "kv_cache_memory_bytes",
        "max_model_len",
        "max_num_batched_tokens",
        "max_num_seqs",
        "mm_encoder_tp_mode",
        "mm_processor_cache_gb",
        "pipeline_parallel_size",
        "renderer_num_workers",
        "skip_mm_profiling",
        "speculative_config",
        "tensor_parallel_size",
        "trust_remote_code",
        "worker_extension_cls",
    }
)


def model_identity_from_engine_options(setup: EngineOptions) -> ModelIdentity:
    settings: dict[str, Any] = {}
    notes = []
    if setup.batch_invariant:
        settings["batch_invariant"] = True
        notes.append("Generated with vLLM's batch-invariant kernels.")
    for name, value in setup.engine_args.items():
        # Synthetic sampling accepts drafts that the model would not have written.
        if (name not in SPEED_ONLY and name != "hf_token") or "synthetic" in str(value):
            settings[f"engine.{name}"] = value
            notes.append(f"Engine setting: {name}={json.dumps(value)}.")
    return ModelIdentity(settings, notes)
