"""How vLLM is set up for a plan on this hardware. docs/performance.md gives the measurements."""

import math
from typing import Any

import polars as pl

from pipeline.errors import GuardevalError
from pipeline.generation.local.hardware import Hardware, installed_version
from pipeline.generation.local.lora import lora_arguments
from pipeline.generation.plan import Plan
from pipeline.guards.guard import Resize
from pipeline.terminal import say

SUFFIX_SPECULATION = {
    "method": "suffix",
    "num_speculative_tokens": 12,
    "suffix_decoding_min_token_prob": 0.5,
}
SPARSE_LOGPROBS = "pipeline.generation.local.sparse_logprobs.SparseLogprobs"
_UNKNOWN_IMAGE_TOKENS = 16384


def engine_environment(hardware: Hardware, engine_args: dict[str, Any]) -> dict[str, str]:
    """Defaults: whatever the user has set stands."""
    environment = {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",  # or vLLM finds its address by opening a socket outward
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # polars and tokenizers have threads by now
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # its warm-up needs nvcc, and greedy never uses it
    }
    if not hardware.gpus:
        environment |= {
            "VLLM_CPU_KVCACHE_SPACE": "2",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # no worker process beside the engine's own
            # Or the first log-probability waits for a C++ compiler, even in eager mode.
            "TORCH_COMPILE_DISABLE": "1" if engine_args.get("enforce_eager", True) else "0",
            # Each step's large tensors reuse memory, and are not mapped afresh.
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**30),
            "OMP_WAIT_POLICY": "PASSIVE",  # a spinning thread takes the core that decodes images
        }
    return environment


def engine_arguments(plan: Plan, hardware: Hardware, template_tokens: int) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "model": str(plan.checkpoint.folder),
        "tokenizer": str(plan.checkpoint.tokenizer_folder),
        "generation_config": "vllm",  # the checkpoint's sampling defaults do not apply
        "disable_log_stats": True,
        **_parallelism(plan, hardware),
    }
    if plan.context_limit:
        arguments["max_model_len"] = min(_context_needed(plan, template_tokens), plan.context_limit)
    model_type = plan.checkpoint.config.get("model_type", "")
    if plan.job.max_pixels and model_type in ("qwen2_vl", "qwen2_5_vl"):
        # Or vLLM sets memory aside for the largest image that the checkpoint allows.
        arguments["mm_processor_kwargs"] = {"max_pixels": plan.job.max_pixels}
    if plan.checkpoint.accepts_images:
        arguments["limit_mm_per_prompt"] = {"image": int(plan.has_images), "video": 0}
        arguments["mm_processor_cache_gb"] = 0  # nearly every image is seen once
    if plan.checkpoint.adapter:
        arguments |= lora_arguments(plan.checkpoint.adapter, model_type, plan.has_images)
    if hardware.gpus:
        # The batch is left to vLLM's offline defaults, which it sizes to the card.
        arguments["gpu_memory_utilization"] = 0.92
    else:
        arguments |= {"enforce_eager": True, "skip_mm_profiling": True, "max_num_seqs": 512}
        # The default block of 128 tokens is longer than the shared system message.
        arguments |= {"block_size": 32, "max_num_batched_tokens": 8192}
        if not hardware.has_bfloat16:
            arguments["dtype"] = "float32"  # emulating bfloat16 is several times slower
    if _speculates(plan, hardware):
        arguments["speculative_config"] = dict(SUFFIX_SPECULATION)
        if hardware.gpus:
            # Drafts' log-probabilities take sequences x drafts x vocabulary x 8 bytes, which
            # vLLM's memory profile leaves out: 1.6 GB for Qwen at these settings.
            arguments["speculative_config"]["num_speculative_tokens"] = 4
            arguments |= {"max_num_seqs": 256, "gpu_memory_utilization": 0.85}
        elif installed_version("vllm-cpu") == "0.32.0":
            arguments["worker_extension_cls"] = SPARSE_LOGPROBS
    return arguments | plan.engine_args


def _parallelism(plan: Plan, hardware: Hardware) -> dict[str, int]:
    asked, gpus = plan.engine_args, len(hardware.gpus)
    tensor = plan.job.tensor_parallel or asked.get("tensor_parallel_size", 1)
    per_copy = tensor * asked.get("pipeline_parallel_size", 1)
    copies = plan.job.data_parallel or asked.get("data_parallel_size") or max(1, gpus // per_copy)
    if gpus and copies * per_copy > gpus:
        raise GuardevalError(
            f"{copies} copies of the model on {per_copy} GPUs each need {copies * per_copy} GPUs,"
            f" and {gpus} are visible: lower --data-parallel or --tensor-parallel."
        )
    if gpus:
        say(f"Using {copies * per_copy} of {gpus} GPUs: data-parallel {copies}, tensor {tensor}.")
    return {"data_parallel_size": copies, "tensor_parallel_size": tensor}


def _speculates(plan: Plan, hardware: Hardware) -> bool:
    """Off on a GPU unless asked: there a full batch may have no compute to spare for drafts."""
    wanted = not hardware.gpus if plan.job.speculate is None else plan.job.speculate
    release = tuple(map(int, (installed_version("vllm") or "0.32").split(".")[:2]))
    if wanted and release < (0, 34) and not installed_version("arctic-inference"):
        say("Going on without speculation: it needs arctic-inference, which `make install` adds.")
        return False
    return wanted


def _context_needed(plan: Plan, template_tokens: int) -> float:
    """An upper bound, as no token is shorter than a byte. A short context leaves more memory."""
    if plan.pending["context_length"].is_not_null().any():
        return math.inf  # an earlier bound fell short
    image = pl.when(pl.col("image_sha256").is_null()).then(0)
    longest = plan.pending.select(
        (pl.col("text_bytes") + image.otherwise(_image_tokens(plan.guard.prompt.resize))).max()
    ).item()
    return int(math.ceil((template_tokens + longest + plan.max_tokens + 64) / 1024) * 1024)


def _image_tokens(resize: Resize | None) -> pl.Expr:
    if resize is None:
        return pl.lit(_UNKNOWN_IMAGE_TOKENS)
    # Rounding a short side up can double the area.
    pixels = (2 * pl.col("image_pixels")).clip(resize.min_pixels, resize.max_pixels)
    return pixels // resize.multiple**2 + 200
