"""How long Qwen2.5-VL-7B's steps would take on a GPU. The rates are assumed, not measured."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import ClassVar

from guardeval.models.local.hardware import Hardware

GPU_VARIABLE = "GUARDEVAL_EMULATED_GPU"
EXECUTOR = "bench.emulated_executor.EmulatedExecutor"

_LAYER_WEIGHTS, _HEAD_WEIGHTS, _VOCABULARY = 6.53e9, 0.545e9, 152_064
_WEIGHT_BYTES = 14.2e9
_CACHE_BYTES_A_TOKEN, _OPERATIONS_A_PAIR = 57_344, 401_408
_LAUNCH_SECONDS = 0.001


@dataclass(slots=True)
class Step:
    tokens: int = 0
    sampled: int = 0
    context_tokens: int = 0
    attended_pairs: int = 0
    images: list[int] = field(default_factory=list)  # the tokens of each
    with_logprobs: bool = False


@dataclass(frozen=True)
class EmulatedGpu:
    TAIL: ClassVar[int] = 32  # a step with at most this many sequences is part of a tail

    name: str
    operations: float  # a second
    bandwidth: float  # bytes a second
    count: int = 1
    cache_bytes: float = 50e9
    counter_folder: str = ""  # the folder where each GPU notes its busy seconds

    def seconds(self, step: Step) -> float:
        rate, bandwidth = self.operations, self.bandwidth
        products = _LAYER_WEIGHTS * step.tokens + _HEAD_WEIGHTS * step.sampled
        linear = max(2 * products / rate, _WEIGHT_BYTES / bandwidth)
        attention = max(
            _CACHE_BYTES_A_TOKEN * step.context_tokens / bandwidth,
            _OPERATIONS_A_PAIR * step.attended_pairs / (rate * 2 / 3),
        )
        vision = sum(5.4e9 * tokens + 327_680 * tokens**2 for tokens in step.images) / (rate / 2)
        reads = 6 if step.with_logprobs else 2
        sampling = _VOCABULARY * 4 * reads * step.sampled / bandwidth
        return _LAUNCH_SECONDS + linear + attention + vision + sampling

    def hardware(self) -> Hardware:
        cores = len(os.sched_getaffinity(0))
        return Hardware((f"emulated {self.name}",) * self.count, cores, gpu_memory_gib=80)

    def environment(self) -> dict[str, str]:
        return {GPU_VARIABLE: json.dumps(asdict(self))}


H100 = EmulatedGpu("H100", 600e12, 2.7e12)
A100 = EmulatedGpu("A100", 250e12, 1.7e12)


def gpu_in_environment() -> EmulatedGpu | None:
    described = os.environ.get(GPU_VARIABLE)
    return EmulatedGpu(**json.loads(described)) if described else None
