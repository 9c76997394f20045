"""A worker process: it runs one plan after another on one engine. Standard input is its socket.

Its arguments are modules to import while it waits for the first plan.
"""

import asyncio
import gc
import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from guardeval.errors import GuardevalError


def main() -> None:
    channel = socket.socket(fileno=os.dup(0))
    threading.Thread(target=_exit_when_parent_dies, args=[channel], daemon=True).start()
    gc.disable()  # until the engine is up: collecting takes a fifth of the start
    os.register_at_fork(after_in_child=gc.enable)  # vLLM forks its engine process meanwhile
    with suppress(Exception):  # raised again later, where there is a log to take it
        for module in sys.argv[1:]:
            import_module(module)
    asyncio.run(_run_plans_from_parent(channel))
    os._exit(0)  # unloading torch takes seconds


async def _run_plans_from_parent(channel: socket.socket) -> None:
    from guardeval.generation.failures import engine_failure_error_from_log
    from guardeval.generation.stream import run_pending_requests_on_engine
    from guardeval.generation.workers import HEADER_BYTES
    from guardeval.models.interface import NewEngineNeeded

    def send(message: object) -> None:
        content = pickle.dumps(message)
        channel.sendall(len(content).to_bytes(HEADER_BYTES) + content)

    messages, engine = channel.makefile("rb"), None
    while message := await asyncio.to_thread(pickle.load, messages):
        plan, log, read_ahead = message
        with log.open("ab") as file:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
        try:
            if engine:
                await plan.model.load_into_running_engine(engine)
        except NewEngineNeeded as need:
            send(need)
            break
        except Exception:
            traceback.print_exc()
            why = f"Starting the engine again, as it could not switch to {plan.model.name}."
            send(NewEngineNeeded(why, plan.model))
            break
        try:
            if not engine:
                engine = await plan.model.start_engine(plan.decoding, plan.workload)
                gc.freeze()  # or every full collection walks all that torch and vLLM imported
                gc.enable()
            threading.Thread(
                target=prefetch_into_page_cache, args=[read_ahead], daemon=True
            ).start()
            await run_pending_requests_on_engine(plan, engine, send)
            send(None)
        except NewEngineNeeded as need:
            send(need)
            break
        except Exception as error:
            traceback.print_exc()
            what = "The engine stopped" if engine else "The engine did not start"
            has_clear_message = isinstance(error, GuardevalError) or getattr(error, "errno", None)
            arguments = plan.job.engine_options.engine_args
            send(
                error
                if has_clear_message
                else engine_failure_error_from_log(what, error, log, arguments)
            )
            break
    if engine:
        await engine.close()


def prefetch_into_page_cache(files: list[Path]) -> None:
    """Read a sweep's next checkpoint while this one runs. Its own loading tells of any fault."""
    for path in files:
        with suppress(OSError), path.open("rb", buffering=0) as file:
            while file.read(8 << 20):
                pass


def _exit_when_parent_dies(channel: socket.socket) -> None:
    """Leave no process on a GPU when the parent is killed."""
    hang_up = select.poll()
    hang_up.register(channel, select.POLLRDHUP)
    hang_up.poll()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
