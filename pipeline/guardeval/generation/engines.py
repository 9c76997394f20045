"""Generating what a plan lacks, with an engine that is kept for the next plan that can use it."""

import asyncio
import contextvars
import gc
import signal
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Self

from guardeval.generation.attempt import run_attempt
from guardeval.generation.plan import GenerationPlan
from guardeval.generation.recheck import check_model_unchanged
from guardeval.generation.stream import Event, Report, run_pending_requests_on_engine
from guardeval.generation.workers import WorkerPool
from guardeval.models.interface import CannotRunOnThisMachineError, Model
from guardeval.terminal import say

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class EngineManager:
    """Starts, shares and closes engines. It handles no signal but the `stop_signals`."""

    def __init__(
        self, stop_signals: Sequence[signal.Signals] = (), copies: int | None = None
    ) -> None:
        self._stop_signals, self._max_copies = stop_signals, copies
        self._workers: WorkerPool | None = None
        self._read_ahead: dict[Model, list[Path]] = {}  # the files of the model after each

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_workers()

    def start_workers_early(self, model: Model) -> None:
        """Start the model's workers, so that they import their engine while the data downloads."""
        with suppress(CannotRunOnThisMachineError):
            self._replace_worker_pool(model)

    def order_plans_and_size_shared_engines(
        self, plans: Sequence[GenerationPlan]
    ) -> list[GenerationPlan]:
        """Order the plans so that those which can share an engine follow each other."""
        keys = [plan.model.engine_sharing_key() for plan in plans]
        groups = {plan.model: keys.index(key) for plan, key in zip(plans, keys, strict=True)}
        for model, group in groups.items():
            model.register_models_sharing_engine([each for each in groups if groups[each] == group])
        ordered = sorted(plans, key=lambda plan: groups[plan.model])
        models = [plan.model for plan in ordered if plan.pending.height]
        self._read_ahead = {
            model: after.weight_files_to_prefetch() for model, after in pairwise(models)
        }
        return ordered

    def check_model_unchanged(self, plan: GenerationPlan) -> None:
        _run_to_completion(check_model_unchanged(plan))

    def generate_and_store(self, plan: GenerationPlan) -> None:
        if plan.pending.is_empty():
            say(f"All {plan.done:,} requests are generated already: no engine is loaded.")
            return
        run = plan.job.run_display_name or plan.model.name
        say(f"{run}: {plan.pending.height:,} requests to generate, {plan.done:,} done before.")
        try:
            _run_to_completion(
                run_attempt(plan, self._stream_plan_through_engine, self._stop_signals)
            )
        except BaseException:
            self._close_workers()
            raise

    def generate_without_storing(self, plan: GenerationPlan, log_name: str) -> list[Event]:
        """Run the pending requests, and store nothing."""
        events: list[Event] = []
        _run_to_completion(self._stream_plan_through_engine(plan, log_name, events.append))
        return events

    async def _stream_plan_through_engine(
        self, plan: GenerationPlan, attempt: str, report: Report
    ) -> None:
        if not (self._workers and self._workers.can_reuse_for_plan(plan)):
            self._replace_worker_pool(plan.model)
        if self._workers:
            await self._workers.run_pending_requests(
                plan, attempt, report, self._read_ahead.pop(plan.model, [])
            )
            return
        engine = await plan.model.start_engine(plan.decoding, plan.workload)
        gc.freeze()  # or every full collection walks all that has been imported
        try:
            await run_pending_requests_on_engine(plan, engine, report)
        finally:
            gc.unfreeze()  # this is the caller's process
            await engine.close()

    def _replace_worker_pool(self, model: Model) -> None:
        self._close_workers()  # frees the GPUs
        if environments := model.worker_process_environments():
            self._workers = WorkerPool(model, environments[: self._max_copies])

    def _close_workers(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None


def _run_to_completion(work: Coroutine[None, None, None]) -> None:
    """Run in a loop of our own. Where one is running already, as in a notebook, use a thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_in_a_thread(work)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(work)


def _run_in_a_thread(work: Coroutine[None, None, None]) -> None:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work, context=contextvars.copy_context())

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            running.result()
        except KeyboardInterrupt:
            if not running.done():
                loop.call_soon_threadsafe(task.cancel)  # leaving the block waits for it to save
            raise
