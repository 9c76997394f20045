"""The main loop: keep a bounded window of requests in flight, and report each result."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from guardeval.generation.attempt_stats import TAIL_REQUESTS, Bottleneck, GpuUtilizationReading
from guardeval.generation.images import BadImageError
from guardeval.generation.plan import GenerationPlan
from guardeval.generation.requests import build_request
from guardeval.generation.row_images import RequestImageLoader, SharedImageLimitsAndDecoders
from guardeval.generation.stop_at_verdict import generate_up_to_verdict
from guardeval.generation.weighted_semaphore import WeightedSemaphore
from guardeval.models.interface import ChatTemplateError, Engine, Request, TransientRequestError
from guardeval.models.local.gpu_monitor import GpuUtilizationReader
from guardeval.models.local.hardware import GPUS_VARIABLE, WORKERS_VARIABLE
from guardeval.store.schema import Generation

_SAMPLE_SECONDS = 0.2  # NVML's own period is from a sixth of a second to one


@dataclass(frozen=True)
class EngineStarted:
    """An engine is ready for its first request."""

    hardware: str
    arguments: dict[str, Any]


Event = EngineStarted | Generation | TransientRequestError | GpuUtilizationReading
Report = Callable[[Event], None]


async def run_pending_requests_on_engine(
    plan: GenerationPlan, engine: Engine, report: Report
) -> None:
    """Run the plan's pending requests through the engine."""
    window, left = WeightedSemaphore(plan.job.window or engine.window), plan.pending.height
    in_flight = SharedImageLimitsAndDecoders(plan, engine, int(os.environ.get(WORKERS_VARIABLE, 1)))
    stop_at = plan.model.guard.verdict if plan.decoding.stop_at_verdict else None

    async def generate(request: Request) -> Generation:
        # The images are in no variable here, so the engine can free them once they are processed.
        return await engine.generate(request, await request.images.load() if request.images else [])

    async def generate_and_report_row(row: dict[str, Any]) -> None:
        nonlocal left
        request, images = build_request(row, plan.model.guard.prompt), None
        if row["image_count"]:
            images = RequestImageLoader(in_flight, row, request.image_index)
            request = replace(request, images=images)
            in_flight.update_memory_budget(window.used - 1)
        try:
            if stop_at:
                generation = await generate_up_to_verdict(generate, request, stop_at)
            else:
                generation = await generate(request)
            decoded = images.changes if images else []
            changes = tuple(dict.fromkeys([*request.changes, *decoded, *generation.changes]))
            report(replace(generation, changes=changes))
        except BadImageError as error:
            report(request.make_error_result("image", error))
        except ChatTemplateError as error:
            report(request.make_error_result("template", error))
        except TransientRequestError as fault:
            report(TransientRequestError(f"{request.display_name} is left missing: {fault}"))
        if images:
            images.report_memory_used(0)
        window.release(1)
        in_flight.update_memory_budget(window.used)
        left -= 1

    def bottleneck() -> Bottleneck:
        if left <= TAIL_REQUESTS:
            return "tail"
        if in_flight.memory_budget.waiter_count and in_flight.is_short_of_memory:
            return "memory"
        if in_flight.unprocessed.waiter_count:
            return "images"
        return "window" if window.waiter_count and window.capacity < engine.window else "host"

    gpus = os.environ.get(GPUS_VARIABLE)
    monitoring = (
        asyncio.create_task(_monitor_gpu_utilization(gpus, bottleneck, report)) if gpus else None
    )
    report(EngineStarted(engine.hardware, engine.arguments))
    try:
        with in_flight.decoders:
            async with asyncio.TaskGroup() as tasks:
                for place, row in enumerate(plan.iter_pending_requests()):
                    if plan.stagger_seconds and 0 < place < window.capacity:
                        await asyncio.sleep(plan.stagger_seconds)
                    await window.acquire(1)
                    tasks.create_task(generate_and_report_row(row))
    except ExceptionGroup as failures:
        # When the engine dies, every request in flight reports the same thing.
        failure = failures.exceptions[0]
    else:
        return
    finally:
        if monitoring:
            monitoring.cancel()
    raise failure


async def _monitor_gpu_utilization(
    gpus: str, bottleneck: Callable[[], Bottleneck], report: Report
) -> None:
    monitor, last = GpuUtilizationReader(gpus.split(",")), time.monotonic()
    while True:
        await asyncio.sleep(_SAMPLE_SECONDS)
        before, last = last, time.monotonic()
        report(
            GpuUtilizationReading(gpus, last - before, monitor.current_utilization(), bottleneck())
        )
