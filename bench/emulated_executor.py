"""An emulated GPU: a vLLM executor that replays stored answers and sleeps as a GPU would work.

vLLM's front end and scheduler above it are real. The Python of vLLM's GPU worker is left out.
"""

import os
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import vllm.config.vllm
from vllm.platforms import current_platform
from vllm.third_party import pynvml
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

from bench.emulated_gpu import EmulatedGpu, Step, gpu_in_environment
from bench.qwen_shapes import answers_in, choice_of

# The CPU build would undo a GPU's defaults: asynchronous scheduling, blocks of 16 tokens, and an
# engine process that is forked.
type(current_platform).check_and_update_config = lambda *_: None
vllm.config.vllm.HAS_TRITON = True  # so that it schedules for the newer runner


def _gpu() -> EmulatedGpu:
    gpu = gpu_in_environment()
    assert gpu, "the emulated GPU is described in the environment"
    return gpu


def _counter_path(number: object) -> Path:
    """Name the file of a GPU's busy seconds, their part in a tail, and when it will be free."""
    return Path(_gpu().counter_folder, f"{number}.counters")


class _EmulatedNvml:
    """What NVML would tell of an emulated GPU."""

    def __init__(self, number: int) -> None:
        self._counters = np.memmap(_counter_path(number), np.float64, "r")
        self._last = self._read()

    def utilization(self) -> Any:
        (then, before), self._last = self._last, self._read()
        now, worked = self._last
        return SimpleNamespace(gpu=100 * (worked - before) / (now - then))

    def _read(self) -> tuple[float, float]:
        now, (given, _, free_at) = time.monotonic(), self._counters.tolist()
        return now, given - max(0, free_at - now)


pynvml.nvmlInit = lambda: None
pynvml.nvmlDeviceGetHandleByIndex = _EmulatedNvml
pynvml.nvmlDeviceGetUtilizationRates = _EmulatedNvml.utilization


@dataclass(slots=True)
class _Sequence:
    prompt_tokens: int
    answer: list[int]
    image_tokens: int
    blocks: int


class _DelayedFuture(Future[Any]):
    def __init__(self, output: Any, end: float) -> None:
        super().__init__()
        self.set_result(output)
        self._end = end

    def result(self, timeout: float | None = None) -> Any:
        time.sleep(max(0, self._end - time.monotonic()))
        return super().result()


class EmulatedExecutor(Executor):  # type: ignore[misc]
    def _init_executor(self) -> None:
        self._gpu = _gpu()
        if not self.scheduler_config.async_scheduling:
            raise RuntimeError("the emulated GPU needs asynchronous scheduling")
        self._block = self.cache_config.block_size
        self._answers = answers_in(self.model_config.model)
        self._first_patches: dict[str, bytes] = {}  # a cached image comes without its pixels
        self._sequences: dict[str, _Sequence] = {}
        self._free_at = 0.0
        self._output: Any = None
        self._wants_logprobs = False
        # Mapped, so that the figures outlive a process that is killed.
        path = _counter_path(os.environ.get("CUDA_VISIBLE_DEVICES", 0))
        self._busy = np.memmap(path, np.float64, "w+", shape=3)

    def collective_rpc(self, method: str | Callable[..., Any], *_: Any, **__: Any) -> list[Any]:
        layer = FullAttentionSpec(
            block_size=self._block, num_kv_heads=4, head_size=128, dtype=torch.bfloat16
        )
        replies: dict[Any, list[Any]] = {
            "get_kv_cache_spec": [{f"layers.{number}.attn": layer for number in range(28)}],
            "determine_available_memory": [int(self._gpu.cache_bytes)],
            "get_supported_kv_cache_layouts": [["LBHNC"]],
            "get_supported_tasks": [("generate",)],
            "compile_or_warm_up_model": [],
        }
        return replies.get(method, [None])

    def check_health(self) -> None:
        """There is nothing that could fail."""

    @classmethod
    def supports_async_scheduling(cls) -> bool:
        return True

    def execute_model(self, scheduled: Any, non_block: bool = False) -> Future[Any]:
        counts, step = scheduled.num_scheduled_tokens, Step()
        names, sampled, positions = [], [], []
        for name, computed, written in self._update_sequences(scheduled):
            sequence, count = self._sequences[name], counts[name]
            end = computed + count
            if end > sequence.blocks * self._block:
                raise RuntimeError(f"{name} has no cache block for token {end}")
            step.context_tokens += end
            step.attended_pairs += count * (computed + end + 1) // 2
            position = end - sequence.prompt_tokens
            names.append(name)
            positions.append(end)
            # The step after an answer's last token is scheduled before that token is seen.
            sampled.append(
                (sequence.answer[position : position + 1] or [0]) if position >= written else []
            )
        step.tokens = scheduled.total_num_scheduled_tokens
        step.sampled = sum(map(len, sampled))
        step.images = [self._sequences[n].image_tokens for n in scheduled.scheduled_encoder_inputs]
        step.with_logprobs = self._wants_logprobs
        self._output = ModelRunnerOutput(
            req_ids=names,
            req_id_to_index={name: index for index, name in enumerate(names)},
            sampled_token_ids=sampled,
            logprobs=_logprobs(sampled, positions) if self._wants_logprobs else None,
        )
        if not names:
            return _DelayedFuture(self._output, 0)
        seconds = self._gpu.seconds(step)
        self._free_at = max(self._free_at, time.monotonic()) + seconds
        given, tail, _ = self._busy.tolist()
        tail += seconds if len(names) <= self._gpu.TAIL else 0
        self._busy[:] = given + seconds, tail, self._free_at
        return _DelayedFuture(None, 0)

    def sample_tokens(self, grammar_output: Any, non_block: bool = False) -> Future[Any]:
        return _DelayedFuture(self._output, self._free_at)

    def _update_sequences(self, scheduled: Any) -> list[tuple[str, int, int]]:
        """Give each scheduled request's name, tokens in the cache, and tokens written."""
        for name in scheduled.finished_req_ids:
            self._sequences.pop(name, None)
        states = []
        for new in scheduled.scheduled_new_reqs:
            self._sequences[new.req_id] = self._sequence(new)
            self._wants_logprobs = new.sampling_params.logprobs is not None
            known = new.prefill_token_ids or new.prompt_token_ids
            states.append((new.req_id, new.num_computed_tokens, len(known) - new.prompt_len))
        cached = scheduled.scheduled_cached_reqs
        for name in cached.resumed_req_ids:
            self._sequences[name].blocks = 0
        for name, blocks in zip(cached.req_ids, cached.new_block_ids, strict=True):
            if blocks:
                self._sequences[name].blocks += len(blocks[0])
        states += zip(
            cached.req_ids, cached.num_computed_tokens, cached.num_output_tokens, strict=True
        )
        return states

    def _sequence(self, new: Any) -> _Sequence:
        """The prompt and the image choose the answer, unless there are no weights to say so."""
        choice, image_tokens = choice_of(new.prompt_token_ids), 0
        for image in new.mm_features:
            if image.identifier not in self._first_patches:
                patch = image.data["pixel_values"].data[0]
                self._first_patches[image.identifier] = patch.float().numpy().tobytes()
            choice = zlib.crc32(self._first_patches[image.identifier], choice)
            image_tokens = image.mm_position.length
        answer = self._answers[choice % len(self._answers)]
        if self.load_config.load_format == "dummy":
            answer = new.sampling_params.trace_decode_token_ids or []
        return _Sequence(len(new.prompt_token_ids), answer, image_tokens, len(new.block_ids[0]))


def _logprobs(sampled: list[list[int]], positions: list[int]) -> Any:
    """Made-up values that differ at each position, so that a misplaced one shows."""
    ranks = np.array([0, 0, 1, 2, 3, 4], np.int32)  # the sampled token, then the top five
    tokens = np.array([each[0] if each else 0 for each in sampled], np.int32)
    values = -(np.array(positions, np.float32)[:, None] / 1000 + ranks.astype(np.float32))
    return LogprobsLists(tokens[:, None] + ranks, values, np.ones(len(sampled), np.int64))
