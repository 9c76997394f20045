"""How one copy of vLLM is set up for a workload on this hardware. docs/performance.md says why."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.model import EngineConfig
from guardeval.models.interface import WorkloadSizes
from guardeval.models.local.hardware import (
    GPUS_VARIABLE,
    WORKERS_VARIABLE,
    Hardware,
    has_flashinfer_kernels,
    has_nvcc,
    installed_package_version,
    tensor_parallel_size,
    vllm_release,
)
from guardeval.models.local.lora import lora_arguments
from guardeval.models.local.sizes import max_pixels_for_qwen_processor, required_context_length
from guardeval.models.prompter import check_template_fits_context
from guardeval.models.setup import EngineOptions

_FEW_REQUESTS = 256
SUFFIX_SPECULATION = {
    "method": "suffix",
    "num_speculative_tokens": 16,
    "suffix_decoding_min_token_prob": 0.6,
    "suffix_decoding_max_spec_factor": 4.0,
    "suffix_decoding_max_tree_depth": 16,  # deeper trees cost more to keep than they save
}


@dataclass(frozen=True)
class VllmEngineConfig(EngineConfig):
    hardware: Hardware
    adapters: tuple[Path, ...]  # the model's own, and then the others that will use its engine
    other_guards: tuple[Guard, ...] = ()  # the same guard with each other policy that will use it


def default_environment_variables(setup: EngineOptions, hardware: Hardware) -> dict[str, str]:
    """Give the workers' default variables."""
    environment = {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",  # or vLLM finds its address by opening a socket outward
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # its warm-up needs nvcc; only top-k and top-p use it
        # The default of 5 s guards a public server, and a busy machine exceeds it.
        "VLLM_REGEX_COMPILATION_TIMEOUT_S": "600",
        "TOKENIZERS_PARALLELISM": "false",  # prompts come one at a time
    }
    if hardware.gpus:
        # CUDA would number the fastest GPU first, unlike nvidia-smi, NVML and Slurm.
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        if not (has_flashinfer_kernels() or has_nvcc()):
            environment["VLLM_ALLREDUCE_USE_FLASHINFER"] = "0"  # for tensor parallelism
    else:
        eager = setup.engine_args.get("enforce_eager", True)
        environment |= {
            "VLLM_CPU_KVCACHE_SPACE": "2",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            # Or the first log-probability waits for a C++ compiler, even in eager mode.
            "TORCH_COMPILE_DISABLE": "1" if eager else "0",
            # Each step's large tensors reuse memory, and are not mapped afresh.
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**30),
            # Small cached blocks keep freed tensors from merging, so the heap would keep growing.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
        }
    return environment


def worker_environments(setup: EngineOptions, hardware: Hardware) -> list[dict[str, str]]:
    """Give each copy of the model its own GPUs, or its part of the cores."""
    # The user's values win.
    shared = default_environment_variables(setup, hardware) | dict(os.environ)
    asked, gpus = setup.engine_args, len(hardware.gpus)
    per_copy = tensor_parallel_size(setup) * asked.get("pipeline_parallel_size", 1)
    copies = setup.data_parallel or asked.get("data_parallel_size") or max(1, gpus // per_copy)
    shared[WORKERS_VARIABLE] = str(copies)
    if not gpus:
        if setup.batch_invariant:
            raise GuardevalError(
                "--batch-invariant is for GPUs: on a CPU, use --engine-arg dtype=float32."
            )
        threads = {"OMP_NUM_THREADS": str(max(1, hardware.cores // copies))}
        return [shared | threads] * copies if copies > 1 else [shared]
    if copies * per_copy > gpus:
        raise GuardevalError(
            f"{copies} copies of the model on {per_copy} GPUs each need {copies * per_copy} GPUs,"
            f" and {gpus} are visible: lower --data-parallel or --tensor-parallel."
        )
    given = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
    devices = [device.strip() for device in given.split(",")]
    invariant = {"VLLM_BATCH_INVARIANT": "1"} if setup.batch_invariant else {}
    parts = [",".join(devices[at : at + per_copy]) for at in range(0, copies * per_copy, per_copy)]
    return [
        shared | invariant | {"CUDA_VISIBLE_DEVICES": part, GPUS_VARIABLE: part} for part in parts
    ]


def with_common_vllm_arguments(
    spec: EngineConfig, hardware: Hardware, own: dict[str, Any]
) -> dict[str, Any]:
    """Add what every use of vLLM has, and then the user's arguments. Each worker is one copy."""
    shared = {
        "model": str(spec.checkpoint.folder),
        "tokenizer": str(spec.checkpoint.tokenizer_folder),
        "disable_log_stats": True,
        "tensor_parallel_size": tensor_parallel_size(spec.setup),
    }
    shared |= _attention_backend_override_arguments(spec.setup, hardware)
    return shared | own | spec.setup.engine_args | {"data_parallel_size": 1}


def build_vllm_arguments(spec: VllmEngineConfig, template_tokens: int) -> dict[str, Any]:
    checkpoint, setup, hardware = spec.checkpoint, spec.setup, spec.hardware
    prompt, decoding, workload = spec.guard.prompt, spec.decoding, spec.workload
    if prompt.images == "each":
        workload = replace(workload, images=min(workload.images, 1))
    # Drafts come from other outputs, so a sampled answer would depend on them and not on its seed.
    if setup.speculate is None and (decoding.temperature or prompt.first_token):
        setup = replace(setup, speculate=False)
    arguments: dict[str, Any] = {"generation_config": "vllm"}  # not the checkpoint's sampling
    other_tokens = template_tokens + decoding.max_tokens
    needed = required_context_length(workload, prompt.resize, other_tokens, decoding.max_pixels)
    arguments |= _context_length_arguments(spec, needed, template_tokens)
    if checkpoint.accepts_images:
        arguments["limit_mm_per_prompt"] = {"image": workload.images, "video": 0}
        arguments["mm_processor_cache_gb"] = 0  # nearly every image is seen once
    if pixels := max_pixels_for_qwen_processor(
        workload, prompt.resize, checkpoint, decoding.max_pixels
    ):
        # Or vLLM sets memory aside for the largest image that the checkpoint allows.
        arguments["mm_processor_kwargs"] = {"max_pixels": pixels}
    if spec.adapters:
        model_type = checkpoint.config.get("model_type", "")
        arguments |= lora_arguments(spec.adapters, model_type, workload.images > 0)
    speculates = _wants_speculation(setup, hardware) and not wants_speculation_but_lacks_package(
        setup, hardware
    )
    if speculates:
        arguments["speculative_config"] = dict(SUFFIX_SPECULATION)
    if not hardware.gpus:
        arguments |= {"enforce_eager": True, "skip_mm_profiling": True}
        # Drafts come from earlier outputs, which a smaller batch has more of.
        arguments["max_num_seqs"] = 256 if speculates else 512
        # The default block of 128 tokens is longer than the shared system message.
        arguments |= {"block_size": 32, "max_num_batched_tokens": 8192}
        if not hardware.has_bfloat16:
            arguments["dtype"] = "float32"  # emulating bfloat16 is several times slower
    elif speculates:
        # Drafts' log-probabilities take sequences x drafts x vocabulary x 8 bytes, which
        # vLLM's memory profile leaves out: 1.6 GB for Qwen at these settings.
        arguments["speculative_config"]["num_speculative_tokens"] = 4
        arguments |= {"max_num_seqs": 256, "gpu_memory_utilization": 0.85}
    else:
        arguments |= _gpu_batch_size_arguments(hardware, workload)
    return with_common_vllm_arguments(spec, hardware, arguments)


def _attention_backend_override_arguments(
    setup: EngineOptions, hardware: Hardware
) -> dict[str, Any]:
    """Keep a B200 off vLLM's default there, FlashInfer, unless its kernels are installed."""
    asked = setup.engine_args
    # In float32 vLLM uses neither FlashInfer nor FlashAttention.
    is_settled = "attention_config" in asked or asked.get("dtype") in ("float", "float32")
    if int(hardware.compute_capability) != 10 or is_settled or has_flashinfer_kernels():
        return {}
    return {"attention_backend": "FLASH_ATTN"}


def _context_length_arguments(
    spec: VllmEngineConfig, needed: int, template_tokens: int
) -> dict[str, Any]:
    """Size the context. A guard's own length overrides the one in the model's config."""
    declared = spec.checkpoint.max_context
    limit = spec.guard.prompt.context_tokens or declared
    chosen = spec.setup.engine_args.get("max_model_len", limit)
    if chosen:
        fix = "shorten the prompt, or raise prompt.context_tokens in the guard's file"
        fix = fix if chosen == limit else "raise --engine-arg max_model_len"
        check_template_fits_context(spec.guard, template_tokens, chosen, fix)
    if not limit:
        return {}
    arguments: dict[str, Any] = {"max_model_len": min(needed, limit)}
    if declared and limit > declared:  # vLLM sizes its table of rotary positions by this
        longer = {"max_position_embeddings": limit}
        is_nested = "text_config" in spec.checkpoint.config
        arguments["hf_overrides"] = {"text_config": longer} if is_nested else longer
    return arguments


def wants_speculation_but_lacks_package(setup: EngineOptions, hardware: Hardware) -> bool:
    """Tell whether speculation is wanted, and its package is missing."""
    release = tuple(map(int, (vllm_release() or "0.32").split(".")[:2]))
    missing = release < (0, 34) and not installed_package_version("arctic-inference")
    return missing and _wants_speculation(setup, hardware)


def _wants_speculation(setup: EngineOptions, hardware: Hardware) -> bool:
    """Default to a CPU alone: at a GPU's full batch, drafting on the host starves the GPU."""
    return not hardware.gpus if setup.speculate is None else setup.speculate


def _gpu_batch_size_arguments(hardware: Hardware, workload: WorkloadSizes) -> dict[str, Any]:
    """Size the batch by the GPU's memory. vLLM would give any A100 just 256 sequences."""
    memory = hardware.gpu_memory_gib
    sequences = 1024 if memory >= 70 else 512 if memory >= 35 else 256
    # vLLM's makers found that longer steps slow an A100.
    tokens = 16384 if memory >= 70 and not any("A100" in gpu for gpu in hardware.gpus) else 8192
    if workload.context_fell_short and workload.requests <= _FEW_REQUESTS and memory < 35:
        sequences, tokens = 32, 2048  # only long rows are left, so their context gets the memory
    return {
        "gpu_memory_utilization": 0.92,
        "max_num_seqs": sequences,
        "max_num_batched_tokens": tokens,
    }
