"""`make bench`: guardeval beside two baselines, on the same model, rows and machine, in turn."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from bench.emulated import bench_emulated
from bench.measure import BASELINES, Method, measure_in_turn, print_summary, summarise
from bench.real_gpu import bench_gpu
from bench.reasoner import reasoner_folder
from bench.workload import IMAGE_FRACTION, has_real_data, real_data, workload_options
from guardeval.errors import GuardevalError
from guardeval.models.local.hardware import detect_and_check_hardware
from guardeval.terminal import say

_ROWS_ON_GPU, _ROWS_ON_CPU = 4800, 1536
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def bench(
    context: typer.Context,
    model: Annotated[str | None, typer.Option(help="Default: one that needs no download.")] = None,
    source: Annotated[Path | None, typer.Option(help="Local copies of the suite.")] = None,
    rows: Annotated[
        int | None, typer.Option(help="Build a workload of this size, in place of the suite.")
    ] = None,
    image_fraction: float = IMAGE_FRACTION,
    repeats: Annotated[int, typer.Option(help="Runs of each method, for a median.")] = 1,
    tensor_parallel: Annotated[int, typer.Option(help="GPUs that every method gets.")] = 1,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=OPTIONS", help="Also time guardeval with these options."),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="Time only these methods.")] = None,
    emulated: Annotated[
        bool | None,
        typer.Option(help="Also time emulated GPUs. Default: on a CPU, with no options."),
    ] = None,
    out: Path = Path("outputs/bench/results.json"),
) -> None:
    """Any other option of `guardeval generate`, such as --limit, goes to every method."""
    options = list(context.args)
    on_gpu = bool(detect_and_check_hardware().gpus)
    if on_gpu:
        # Or guardeval would use all the node's GPUs, and a baseline only its first.
        devices = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(tensor_parallel))))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices.split(",")[:tensor_parallel])
    if tensor_parallel > 1:
        options.append(f"--tensor-parallel={tensor_parallel}")
    methods = {name: Method() for name in (*BASELINES, "guardeval")}
    if not on_gpu:
        methods["guardeval_no_speculation"] = Method(("--no-speculate",))
    elif model:  # the default model replays its answers, which vLLM refuses with speculation
        methods["guardeval_speculation"] = Method(("--speculate",))
    methods = {name: methods[name] for name in methods if not only or name in only}
    for name, _, words in (each.partition("=") for each in variant or []):
        methods[name] = Method(tuple(shlex.split(words)))

    # These come first, as they need no training and so give results within minutes.
    if emulated or (emulated is None and not (on_gpu or model or only or variant or options)):
        bench_emulated(rows, repeats, out.with_name("emulated.json"))
    if on_gpu and not model:
        bench_gpu(methods, options, rows or _ROWS_ON_GPU, image_fraction, repeats, out)
        return
    if not (model or has_real_data()):
        say("To time the CPU engine too, set GUARDEVAL_REAL_DATA (see docs/performance.md).")
        return

    work = out.with_name(f"{out.stem}-runs")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    shared = []
    if not model:
        model, rows = str(reasoner_folder(real_data() / "generations")), rows or _ROWS_ON_CPU
        shared += ["--guard=guardreasoner-vl", "--engine-arg=dtype=float32", "--max-tokens=1024"]
    if rows:
        shared += workload_options(work / "workload", rows, image_fraction)
    elif source:
        shared.append(f"--source={source}")
    summary = summarise(measure_in_turn(methods, [model, *shared, *options], repeats, work))
    out.write_text(json.dumps({"model": Path(model).name} | summary, indent=2) + "\n")
    print_summary(Path(model).name, summary)


if __name__ == "__main__":
    try:
        app()
    except GuardevalError as error:
        raise SystemExit(f"Error: {error}") from error
