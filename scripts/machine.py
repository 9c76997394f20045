"""Which engine suits this machine, and whether it can run here, known before a long install."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

OLDEST_DRIVER = 580  # vLLM's torch is built for CUDA 13.0


def choose_engine(wanted: str, installed: str | None) -> str:
    """`wanted` is ENGINE, empty to follow the hardware. Says what was chosen and why."""
    if wanted not in ("", "gpu", "cpu"):
        sys.exit(f"Error: there is no engine set {wanted!r}: write ENGINE=gpu or ENGINE=cpu.")
    if sys.platform != "linux":
        sys.exit("Error: the engine needs Linux: generate there, and use `make score` here.")
    driver = _driver_version()
    if not wanted:
        _refuse_a_doubtful_choice(driver, installed)
    engine = wanted or ("gpu" if driver else "cpu")
    if engine == "cpu" and not ctypes.util.find_library("numa"):
        sys.exit("Error: the cpu set needs libnuma: install it (apt-get install libnuma1).")

    found = f"an NVIDIA GPU with driver {driver}" if driver else "no NVIDIA GPU"
    print(f"Using the {engine} set: this machine has {found}.", file=sys.stderr)
    if engine == "cpu" and driver:
        print("Warning: ENGINE=cpu leaves that GPU idle.", file=sys.stderr)
    return engine


def _refuse_a_doubtful_choice(driver: str | None, installed: str | None) -> None:
    compatible = os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY") == "1"
    if driver and int(driver.split(".")[0]) < OLDEST_DRIVER and not compatible:
        sys.exit(
            f"Error: the NVIDIA driver is {driver} and the engine needs {OLDEST_DRIVER} or newer:"
            " upgrade it, or on a data-centre GPU install CUDA 13's compatibility package and"
            " set VLLM_ENABLE_CUDA_COMPATIBILITY=1. docs/install.md has a third way."
        )
    if not driver and any(Path("/dev").glob("nvidia[0-9]*")):
        sys.exit(
            "Error: this machine has an NVIDIA device but nvidia-smi shows no GPU:"
            " fix the driver or ask for a GPU, or choose with ENGINE=gpu or ENGINE=cpu."
        )
    if not driver and installed == "gpu":
        # A login node shares .venv with the jobs that are running from it.
        sys.exit(
            "Error: .venv has the gpu set and this machine has no GPU: run on a GPU node,"
            " or add ENGINE=gpu to keep that set or ENGINE=cpu to replace it."
        )


def _driver_version() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    return next(iter(answer.stdout.split()), None)
