"""Each `make` target: the sets that it installs and the command that it becomes."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from scripts.install import VENV, install, install_speculation, installed_engine, uv
from scripts.machine import choose_engine

_STEPS = {
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
    "format": [["ruff", "format"], ["ruff", "check", "--fix"]],
}
# Each worker may start an engine of a few GB, and a file's tests share their fixtures.
_PYTEST = ["pytest", "-n=auto", "--maxprocesses=4", "--dist=loadfile"]
_PYTEST += ["--no-loadscope-reorder"]  # tests/conftest.py orders the files
_TESTS_WITHOUT_TORCH = ("scoring", "estimation", "sampling", "tuning", "exchange", "store", "cli")


def make(target: str) -> None:
    if target == "lock":
        _lock()
        return
    # The command comes first, so that a forgotten variable is known before the install.
    command = _command(target) + _words("ARGS")
    install(*_sets(target))
    if "--speculate" in command or target == "bench":
        install_speculation()
    if target == "install":
        print(f"Installed: {VENV}/bin/guardeval", file=sys.stderr)
        return
    # vLLM's compilers look for the venv's ninja on PATH.
    os.environ["PATH"] = f"{VENV.absolute() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ.setdefault("TQDM_DELAY", "2")  # no download bar for files that are cached
    if target in _STEPS:
        sys.exit(next(filter(None, map(subprocess.call, _STEPS[target])), 0))
    # In place of this process, so that signals reach the command itself.
    program = VENV.absolute() / "bin" / command[0]
    os.execv(program, [str(program), *command[1:]])


def _command(target: str) -> list[str]:
    match target:
        case "eval" | "submit":
            models = _values("MODEL") + _words("MODELS")
            if not models:
                sys.exit(f"Error: name a model: make {target} MODEL=yueliu1999/GuardReasoner-VL-3B")
            benchmarks = [f"--benchmark={name}" for name in _benchmarks()]
            options = _options("SUITE", "LIMIT", "SOURCE", "RUN", "GUARD")
            return ["guardeval", target, *models, *benchmarks, *options]
        case "demo":
            return ["python", "-m", "scripts.demo", *_options("RUN", "LIMIT")]
        case "score":
            if not _values("RUN"):
                sys.exit("Error: name a run folder: make score RUN=outputs/NAME")
            return ["guardeval", "score", *_values("RUN"), *_options("GUARD")]
        case "bench":
            return ["python", "-m", "bench.speed", *_options("MODEL", "SOURCE")]
        case "test":
            return [*_PYTEST, "-m", "not slow"]
        case "test-quick":
            folders = " ".join(f"tests/{name}" for name in _TESTS_WITHOUT_TORCH)
            # As the default, so that a path in ARGS replaces them.
            return [*_PYTEST, "-m", "not slow and not engine", "-o", f"testpaths={folders}"]
    return []


def _sets(target: str) -> list[str]:
    if target == "score":
        return ["base"]
    if target in ("lint", "format", "test-quick"):
        return ["dev"]
    # A login node has no GPU, but the jobs that it submits do.
    wanted = os.environ.get("ENGINE") or ("gpu" if target == "submit" else "")
    engine = choose_engine(wanted, installed_engine())
    if wanted == "cpu":
        os.environ["GUARDEVAL_ENGINE"] = "cpu"  # or generate refuses to leave a GPU idle
    return [engine, "dev"] if target in ("test", "bench") else [engine]


def _values(variable: str) -> list[str]:
    value = os.environ.get(variable)
    return [os.path.expanduser(value)] if value else []  # noqa: PTH111 (Path would drop "./")


def _options(*variables: str) -> list[str]:
    return [f"--{name.lower()}={value}" for name in variables for value in _values(name)]


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError:
        sys.exit(f"Error: {variable} has a quote that is never closed: close it, or write \\'.")


def _benchmarks() -> list[str]:
    """Commas and spaces both separate, except within the name of a file that exists."""
    listed = os.environ.get("BENCHMARKS", "")
    names = []
    for piece in [listed] if _is_file(listed) else map(str.strip, listed.split(",")):
        names += [piece] if _is_file(piece) else piece.split()
    return names


def _is_file(name: str) -> bool:
    # Path.is_file raises on a list that is too long to be a file's name.
    return os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113


def _lock() -> None:
    """Pins that still fit are kept. Later sets follow earlier ones, so that all agree."""
    for name, options in {
        "base": [],
        "dev": ["--group=dev", "--constraints=requirements/base.txt"],
        "cpu": ["--extra=cpu", "--constraints=requirements/dev.txt"],
        "gpu": ["--extra=gpu", "--constraints=requirements/dev.txt"],
    }.items():
        style = ["--quiet", "--no-annotate", "--custom-compile-command=make lock"]
        anywhere = ["--universal", "--python-version=3.11"]
        lock = Path("requirements", f"{name}.txt")
        uv("pip", "compile", "pyproject.toml", *options, *style, *anywhere, f"--output-file={lock}")
