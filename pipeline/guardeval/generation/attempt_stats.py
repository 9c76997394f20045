"""An attempt's statistics: its throughput, its GPU utilization, and what kept its GPUs idle."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from guardeval.store.record import GenerationAttempt
from guardeval.store.schema import Generation

TAIL_REQUESTS = 32  # the tail is the end of a run, when a worker has at most this many left
_LOW_UTILIZATION = 0.85
_MIN_SECONDS_FOR_ADVICE = 20  # for each worker; a shorter run is mostly its first steps
_HIGH_PREEMPTION_RATE = 0.05

Bottleneck = Literal["memory", "images", "window", "host", "tail"]
_ADVICE: dict[Bottleneck, str] = {
    "memory": "the job had too little host memory for the images in flight. Give it more (with"
    " Slurm, a larger --mem), or lower --max-pixels",
    "images": "images were not decoded and processed fast enough. Give each GPU more CPU cores,"
    " or lower --max-pixels",
    "window": "too few requests were in flight. Raise --window, or leave it out",
    "host": "the CPU could not prepare work fast enough. Give each GPU more CPU cores (with Slurm,"
    " a larger --cpus-per-task)",
}


@dataclass(frozen=True, slots=True)
class GpuUtilizationReading:
    """How busy one worker's GPUs were during a short interval."""

    gpus: str  # as CUDA_VISIBLE_DEVICES names them
    seconds: float
    utilization: float | None  # from 0 to 1; None if the driver does not report it
    bottleneck: Bottleneck  # what kept more work from reaching them


class AttemptStats:
    """Keeps the statistics in an attempt's record up to date."""

    def __init__(self, attempt: GenerationAttempt) -> None:
        self._attempt = attempt
        self._seconds: defaultdict[Bottleneck, float] = defaultdict(float)
        self._idle_seconds: defaultdict[Bottleneck, float] = defaultdict(float)
        self._workers: set[str] = set()
        self._cached_tokens = 0

    def add_utilization(self, sample: GpuUtilizationReading) -> None:
        self._workers.add(sample.gpus)
        self._seconds[sample.bottleneck] += sample.seconds
        if sample.utilization is not None:
            self._idle_seconds[sample.bottleneck] += (1 - sample.utilization) * sample.seconds

    def add_generations(self, generations: Iterable[Generation]) -> None:
        attempt = self._attempt
        for each in generations:
            attempt.requests += 1
            attempt.prompt_tokens += 0 if each.error else each.prompt_tokens or 0
            attempt.output_tokens += each.output_tokens or 0
            if each.cached_tokens is not None:
                self._cached_tokens += each.cached_tokens
                attempt.prefix_hit_rate = self._cached_tokens / attempt.prompt_tokens
            if each.preemptions is not None:
                attempt.preemptions = (attempt.preemptions or 0) + each.preemptions

    def record_totals_and_advice(self) -> None:
        attempt = self._attempt
        if attempt.generation_seconds and attempt.output_tokens:
            attempt.output_tokens_per_second = attempt.output_tokens / attempt.generation_seconds
        if self._workers:
            attempt.tail_seconds = self._seconds["tail"] / len(self._workers)
            attempt.advice = _preemption_advice(attempt) or self._utilization_advice()
        if self._idle_seconds:
            idle, total = sum(self._idle_seconds.values()), sum(self._seconds.values())
            attempt.gpu_utilization = 1 - idle / total

    def _utilization_advice(self) -> str | None:
        idle = {cause: seconds for cause, seconds in self._idle_seconds.items() if cause != "tail"}
        seconds = sum(self._seconds[cause] for cause in idle)
        if seconds < _MIN_SECONDS_FOR_ADVICE * len(self._workers):
            return None
        idle_fraction = sum(idle.values()) / seconds
        if 1 - idle_fraction >= _LOW_UTILIZATION:
            return None
        advice = _ADVICE[max(idle, key=idle.__getitem__)]
        return f"The GPU was idle {idle_fraction:.0%} of the time, because {advice}."


def _preemption_advice(attempt: GenerationAttempt) -> str | None:
    if (attempt.preemptions or 0) <= _HIGH_PREEMPTION_RATE * attempt.requests:
        return None
    return (
        "The GPU's KV cache was too small for the batch, so vLLM had to restart a request"
        f" {attempt.preemptions:,} times. To avoid that, lower --engine-arg max_num_seqs, or raise"
        " gpu_memory_utilization."
    )
