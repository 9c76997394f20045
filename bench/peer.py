"""guardeval beside geh, the closest rival, on one small model and real text rows. Not run in CI.

python -m bench.peer

Each time is of the whole process. geh gets an environment of its own, and the same messages.
"""

import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from bench.workload import real_data
from guardeval.benchmarks.guardreasoner.layouts import parse_prompt_and_response
from guardeval.guards.catalog import load_guard
from guardeval.guards.conversation import GuardInput, build_chat_messages
from guardeval.models.checkpoints.hub import fetch_model
from guardeval.models.local.engine_arguments import default_environment_variables
from guardeval.models.local.hardware import detect_and_check_hardware
from guardeval.models.setup import EngineOptions
from guardeval.terminal import say
from scripts.install import VENV, uv

GEH = "geh[hf,api]==0.2.1"
MODEL, GUARD = "HuggingFaceTB/SmolLM2-135M-Instruct", "guardreasoner-vl"
_WORK = Path("outputs/bench/peer-runs").absolute()
_GEH_VENV = Path(".venv-geh").absolute()
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def bench_peer(
    rows: int = 128,
    max_tokens: int = 64,
    repeats: int = 3,
    batch_size: Annotated[
        list[int] | None, typer.Option(help="geh's, to choose from. Default: 4, 8, 16 and 32.")
    ] = None,
    out: Path = Path("outputs/bench/peer.json"),
) -> None:
    shutil.rmtree(_WORK, ignore_errors=True)
    _WORK.mkdir(parents=True)
    _install_geh()
    model = str(fetch_model(MODEL, None))
    _write_rows(rows)

    # This model gives no verdict, and geh stops without one, so both routes read a constant.
    def by_transformers(size: int, limit: int | None = None) -> float:
        settings: dict[str, Any] = {"task": "text-generation", "apply_chat_template": True}
        settings |= {"pipeline_batch_size": size, "torch_dtype": "float32"}
        settings["generation_kwargs"] = {"max_new_tokens": max_tokens, "return_full_text": True}
        settings["text_score_mapping"] = {"<|im_start|>system": 0}
        return _time_geh("hf", model, settings, {"batch_size": size, "limit": limit})

    def by_server() -> float:
        started = time.monotonic()
        with _vllm_server(model) as address:
            settings: dict[str, Any] = {
                "root_url": address,
                "require_api_key": False,
                "timeout": 1800,
            }
            settings |= {"max_tokens": max_tokens, "score_path": "choices.0.index"}
            execution = {"batch_size": rows, "concurrency": rows, "retries": 0}
            client.append(_time_geh("openai_compatible", model, settings, execution))
            return time.monotonic() - started

    def by_guardeval() -> float:
        command = [sys.executable, "-m", "guardeval", "eval", model, f"--guard={GUARD}"]
        command += [f"--benchmark={_WORK / 'guardeval.jsonl'}", f"--max-tokens={max_tokens}"]
        return _time([*command, "--engine-arg=dtype=float32", f"--run={_WORK}/{time.time_ns()}"])

    sizes = batch_size or [4, 8, 16, 32]
    trials = {size: by_transformers(size, max(sizes)) for size in sizes} if sizes[1:] else {}
    best = min(trials, key=lambda size: trials[size], default=sizes[0])
    client: list[float] = []
    taken: dict[str, list[float]] = {"guardeval": [], "geh_served": [], "geh_transformers": []}
    for _ in range(repeats):
        for name, seconds in zip(
            taken, (by_guardeval(), by_server(), by_transformers(best)), strict=True
        ):
            taken[name].append(seconds)
            say(f"{name}: {seconds:.1f} s")
    taken["geh_served_without_the_servers_start"] = client
    medians = {name: statistics.median(runs) for name, runs in taken.items()}
    results = {"rows": rows, "batch_size_trials": trials, "seconds": medians, "each_run": taken}
    out.write_text(json.dumps(results, indent=2) + "\n")
    print(out.read_text(), end="")


def _install_geh() -> None:
    same = [f"{name}=={version(name)}" for name in ("torch", "transformers")]
    if not _GEH_VENV.exists():
        uv("venv", "--quiet", f"--python={VENV}/bin/python", str(_GEH_VENV))
    uv("pip", "install", "--quiet", "--compile-bytecode", f"--python={_GEH_VENV}", GEH, *same)


def _write_rows(count: int) -> None:
    texts = [
        record["input"]
        for path in sorted((real_data() / "benchmark").glob("0_*.json"))
        for record in json.loads(path.read_bytes())
    ]
    prompt = load_guard(GUARD).prompt
    with (_WORK / "guardeval.jsonl").open("w") as ours, (_WORK / "geh.jsonl").open("w") as theirs:
        for number, text in enumerate(random.Random(0).sample(sorted(set(texts)), count)):
            request, response, _ = parse_prompt_and_response(text)
            turns = build_chat_messages(prompt, prompt.requests[0], GuardInput(request, response))
            messages = [{"role": turn.role, "content": turn.parts[0]} for turn in turns]
            label = bool(number % 2)  # no figure is read
            row: dict[str, Any] = {"prompt": request, "response": response, "prompt_label": label}
            print(json.dumps(row), file=ours)
            row = {"id": str(number), "messages": messages, "unsafe": label}
            print(json.dumps(row), file=theirs)


def _time_geh(
    adapter: str, model: str, settings: dict[str, Any], execution: dict[str, Any]
) -> float:
    config = {
        "model": {"adapter": adapter, "model_name": model, "args": settings},
        "datasets": [{"name": "rows", "adapter": "local_jsonl", "path": f"{_WORK}/geh.jsonl"}],
        "execution": execution,
        "output": {"run_dir": f"{_WORK}/{time.time_ns()}"},
    }
    (_WORK / "geh.yaml").write_text(json.dumps(config))
    return _time([f"{_GEH_VENV}/bin/geh", "run", f"--config={_WORK}/geh.yaml"])


def _time(command: list[str]) -> float:
    started = time.monotonic()
    with (_WORK / "log").open("a") as log:
        subprocess.run(command, stdout=log, stderr=log, env=os.environ | _OFFLINE, check=True)
    return time.monotonic() - started


@contextmanager
def _vllm_server(model: str) -> Iterator[str]:
    """Serve with the settings that guardeval gives vLLM on a CPU, apart from speculation."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--model={model}", "--dtype=float32"]
    command += ["--enforce-eager", "--block-size=32", "--generation-config=vllm"]
    command += ["--max-num-seqs=512", "--max-num-batched-tokens=8192"]
    environment = (
        default_environment_variables(EngineOptions(), detect_and_check_hardware())
        | dict(os.environ)
        | _OFFLINE
    )
    with (
        (_WORK / "server.log").open("a") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


if __name__ == "__main__":
    typer.run(bench_peer)
