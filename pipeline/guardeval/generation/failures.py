"""An engine's failure becomes one sentence, with the cause that its log gives."""

import re
from pathlib import Path
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.store.secrets import mask_secrets, possible_secret_values

_KNOWN_FAILURES = {
    "less than desired GPU memory utilization": (
        "Another process uses GPU memory: end it, or pass --engine-arg gpu_memory_utilization=0.7"
    ),
    "out of memory|No available memory for the cache|Cannot auto-fit|than the available KV cache": (
        "The model and its context do not fit in memory: pass --tensor-parallel 2, or lower"
        " --engine-arg max_model_len=N or max_num_seqs=N, or set --max-pixels"
    ),
    "are not supported for now|does not recognize this architecture|was supported in vLLM until": (
        "The installed vLLM does not support this model's architecture: use a newer vLLM, or"
        " serve the model elsewhere and pass --server"
    ),
    "driver on your system is too old|CUDA driver version is insufficient": (
        "The NVIDIA driver is too old for this engine, which needs CUDA 13: install driver 580,"
        " or on a data-centre GPU set VLLM_ENABLE_CUDA_COMPATIBILITY=1"
    ),
    r"\bnvcc\b": (
        "vLLM tried to compile a GPU kernel with nvcc, and could not: install the CUDA 13 toolkit"
        " and set CUDA_HOME, or install precompiled kernels with `vllm download-kernels`"
    ),
    "Selected backend .* is not valid": (
        "The attention backend does not support this model on this GPU: choose another, as in"
        " --engine-arg attention_backend=TRITON_ATTN"
    ),
    "Failed to transform regex|Regex compilation timed out|Grammar error": (
        "vLLM cannot compile the guard's answer_regex: fix or simplify it"
    ),
    "pass the argument `trust_remote_code=True|trust_remote_code=True` in LLM": (
        "This model runs its own code: if you trust it, pass --engine-arg trust_remote_code=true"
    ),
    # vLLM reads the header of a file of zeros as empty JSON.
    r"SafetensorError|referenced in index but missing|were not initialized from checkpoint"
    r"|for VllmConfig Value error, Expecting value: line 1 column 1": (
        "The model's weights are damaged or incomplete: save or copy them again"
    ),
    r"libnuma\.so": "The CPU engine needs libnuma: install the libnuma1 package",
}


def engine_failure_error_from_log(
    what: str, error: BaseException, log: Path, engine_args: dict[str, Any]
) -> GuardevalError:
    """Find the cause in the log, since vLLM reports only that its child process failed."""
    logged = re.findall(r"\w+(?:Error|Exception): .*", log.read_text(errors="replace"))
    raised = " ".join(f"{type(error).__name__}: {error}".split())
    for pattern, sentence in _KNOWN_FAILURES.items():
        if any(re.search(pattern, line) for line in [*logged, raised]):
            return GuardevalError(f"{sentence} (log: {log}).")
    in_child = re.search("Engine ?[Cc]ore|EngineDead", raised)
    cause = mask_secrets(
        logged[0] if logged and in_child else raised, possible_secret_values(engine_args)
    )
    return GuardevalError(f"{what} ({cause[:400]}): see {log}, then run the same command again.")
