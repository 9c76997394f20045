"""Ends a run's engine processes if the run is killed.

vLLM's engine core outlives a parent that got SIGKILL, and would hold the GPU. This file runs as a
small process of its own, which remembers the parent's descendants and outlives it by a moment.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def start_reaper() -> subprocess.Popen[bytes]:
    # In a session of its own, so that a Ctrl-C or a kill of the process group spares it.
    return subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _reap_after(parent: int) -> None:
    seen: set[psutil.Process] = set()
    while os.getppid() == parent:
        with suppress(psutil.Error):
            seen.update(psutil.Process(parent).children(recursive=True))
        time.sleep(0.5)
    for process in seen - {psutil.Process()}:
        with suppress(psutil.Error):  # psutil also refuses a process id that was reused
            for each in [*process.children(recursive=True), process]:
                each.kill()


if __name__ == "__main__":
    _reap_after(int(sys.argv[1]))
