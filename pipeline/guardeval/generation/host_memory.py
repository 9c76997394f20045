"""The host memory that this job really has."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MIB = 2**20
# Slurm's variables for --mem, --mem-per-cpu and --mem-per-gpu, with what each is multiplied by.
_SLURM = {
    "SLURM_MEM_PER_NODE": None,
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}


def job_memory_limit_bytes(root: Path = Path("/")) -> int | None:
    """Give the least of the bytes that are free, a cgroup's limit and Slurm's, if any is known."""
    return min(
        [*_available_memory_bytes(root), *_cgroup_limits(root), *_slurm_limits()], default=None
    )


def _available_memory_bytes(root: Path) -> Iterator[int]:
    with suppress(OSError):
        listed = (root / "proc/meminfo").read_text()
        yield from (1024 * int(each) for each in re.findall(r"MemAvailable:\s*(\d+) kB", listed))


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Give the limits of this process's group and all above: Slurm limits the job's."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:
            mount, names = "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, names = "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            for name in names:
                with suppress(OSError, ValueError):  # no such group here, or the word "max"
                    yield int((root / mount / folder / name).read_text())


def _slurm_limits() -> Iterator[int]:
    """Give the limits that Slurm may enforce by polling, with no cgroup."""
    for variable, times in _SLURM.items():
        with suppress(KeyError, ValueError):
            mebibytes = int(os.environ[variable]) * (int(os.environ[times]) if times else 1)
            if mebibytes:  # 0 asks for the whole node
                yield mebibytes * _MIB
