"""Reading a run's answers, and catching a real command in the middle of its run."""

import subprocess
import sys
from contextlib import contextmanager

import psutil

from guardeval.store.run_folder import RunFolder
from tests.generation.conftest import wait_until


def outputs(run):
    folder = RunFolder(run)
    return (
        folder.read_samples()
        .join(folder.read_generations(), on="key", how="left")
        .sort("row", "task")
    )


@contextmanager
def midway(arguments, run):
    """The command, once it has saved more rows, and the processes that it started."""
    saved = RunFolder(run).read_generations().height
    command = [sys.executable, "-m", "guardeval", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: process.poll() or RunFolder(run).read_generations().height > saved)
            assert process.poll() is None, process.stderr.read()
            children = psutil.Process(process.pid).children(recursive=True)
            yield process, children
        finally:
            process.kill()

    def alive(child):
        return child.is_running() and child.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(alive, children)), seconds=20)
