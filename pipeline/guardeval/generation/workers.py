"""A worker process for each copy of the model, each with its own GPUs and part of the requests.

The engine, its environment and its output stay in the workers. This process alone writes answers,
so a worker that dies costs only its own requests.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from guardeval.errors import GuardevalError
from guardeval.generation.failures import engine_failure_error_from_log
from guardeval.generation.plan import GenerationPlan
from guardeval.generation.requests import ordered_requests_for_one_worker
from guardeval.generation.stream import EngineStarted, Report
from guardeval.models.interface import Model, NewEngineNeeded
from guardeval.terminal import say

HEADER_BYTES = 8
_EXIT_SECONDS = 10


class WorkerPool:
    def __init__(self, model: Model, environments: list[dict[str, str]]) -> None:
        self._model, self._environments = model, environments
        self._workers = [_WorkerProcess(each, model.preload) for each in environments]
        self._key: object = None  # like the sizes, fixed once an engine is open
        self._sizes: object = None

    def can_reuse_for_plan(self, plan: GenerationPlan) -> bool:
        same_sizes = self._sizes in (None, (plan.decoding, plan.workload))
        return (
            same_sizes
            and (self._key or self._model.engine_sharing_key()) == plan.model.engine_sharing_key()
        )

    async def run_pending_requests(
        self, plan: GenerationPlan, attempt: str, report: Report, read_ahead: Sequence[Path] = ()
    ) -> None:
        """Run the pending requests. A worker's failure is raised once the others are done."""
        workers = self._workers[: plan.pending.height]
        logs = plan.folder.path / "logs"
        logs.mkdir(exist_ok=True)
        several = f" as {len(workers)} workers" if len(workers) > 1 else ""
        if self._sizes is None:
            say(f"Starting the engine{several} (logs: {logs}).")
        self._key, self._sizes = plan.model.engine_sharing_key(), (plan.decoding, plan.workload)
        failures: list[Exception] = []

        async def run(index: int, worker: _WorkerProcess) -> None:
            pending = (
                ordered_requests_for_one_worker(plan.pending, (index, len(workers)))
                if several
                else plan.pending
            )
            part = replace(plan, asked=plan.asked.clear(), pending=pending)
            log = logs / f"{attempt}-{index}.log"
            files = () if index else read_ahead
            try:
                while True:
                    try:
                        return await worker.send_plan_and_relay_events(
                            part, log, files, len(workers), report
                        )
                    except NewEngineNeeded as need:
                        say(need.message)
                        await asyncio.to_thread(_shut_down_workers, [worker])
                        worker = _WorkerProcess(self._environments[index], plan.model.preload)
                        self._workers[index], part = worker, replace(part, model=need.model)
            except (GuardevalError, OSError) as error:
                failures.append(error)
                if several:
                    say(f"Worker {index} failed, and any others go on: {error}")

        await asyncio.gather(*map(run, range(len(workers)), workers))
        if failures:
            raise failures[0]

    def close(self) -> None:
        _shut_down_workers(self._workers)


def _shut_down_workers(workers: list["_WorkerProcess"]) -> None:
    for worker in workers:
        worker.request_shutdown()
    deadline = time.monotonic() + _EXIT_SECONDS
    for worker in workers:
        while not worker.has_exited() and time.monotonic() < deadline:
            time.sleep(0.02)
        worker.kill()


class _WorkerProcess:
    def __init__(self, environment: dict[str, str], preload: tuple[str, ...]) -> None:
        self._channel, theirs = socket.socketpair()
        self._is_idle = False  # with an engine open
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only us, and one signal from us
            # reaches all that vLLM starts. -P keeps a user's modules from being imported.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "guardeval.generation.worker", *preload],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )

    async def send_plan_and_relay_events(
        self,
        plan: GenerationPlan,
        log: Path,
        read_ahead: Sequence[Path],
        copies: int,
        report: Report,
    ) -> None:
        log.touch()
        self._is_idle = False
        reader, writer = await asyncio.open_connection(sock=self._channel.dup())
        ending = asyncio.create_task(self._end_children_after_exit())
        try:
            writer.write(pickle.dumps((plan, log.absolute(), read_ahead)))
            while not self._is_idle:
                size = int.from_bytes(await reader.readexactly(HEADER_BYTES))
                message = pickle.loads(await reader.readexactly(size))
                if isinstance(message, GuardevalError | OSError | NewEngineNeeded):
                    raise message
                if isinstance(message, EngineStarted):
                    message.arguments["data_parallel_size"] = copies
                if message is None:
                    self._is_idle = True
                else:
                    report(message)
        except (asyncio.IncompleteReadError, ConnectionError):
            await ending
            cause = RuntimeError(_exit_cause(self._process.returncode))
            raise engine_failure_error_from_log("The engine stopped", cause, log, {}) from None
        finally:
            ending.cancel()
            writer.transport.abort()

    def request_shutdown(self) -> None:
        """Ask in a way that lets vLLM's processes remove their shared memory."""
        if self._is_idle:
            with suppress(OSError):
                self._channel.send(pickle.dumps(None))
        else:
            self._signal_process_group(signal.SIGTERM)

    def has_exited(self) -> bool:
        # Unreaped, the worker keeps its id, so a later signal cannot reach a stranger's group.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._process.returncode is not None or bool(
            os.waitid(os.P_PID, self._process.pid, flags)
        )

    def kill(self) -> None:
        self._signal_process_group(signal.SIGKILL)
        self._process.wait()
        self._channel.close()

    async def _end_children_after_exit(self) -> None:
        """End vLLM's engine process, which outlives a killed worker and keeps its GPU."""
        while not self.has_exited():
            await asyncio.sleep(0.1)
        self._signal_process_group(signal.SIGKILL)
        self._process.wait()

    def _signal_process_group(self, number: signal.Signals) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)


def _exit_cause(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its worker was killed, as the system does when memory runs out"
    return f"its worker exited with status {status}"
