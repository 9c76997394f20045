"""`make bench`: guardeval beside two baselines, on the same model, rows and machine, in turn."""

import json
import shlex
import shutil
import statistics
from pathlib import Path
from typing import Annotated, Any

import typer

from bench.measure import BASELINES, Measurement, measure
from bench.reasoner import reasoner_folder
from bench.workload import IMAGE_SHARE, real_data, write_workload
from pipeline.benchmarks.prepare import prepare
from pipeline.errors import GuardevalError
from pipeline.terminal import say

_OURS = {"guardeval": ["--speculate"], "guardeval_no_speculation": ["--no-speculate"]}
_FIGURES = ("seconds", "seconds_with_startup", "peak_memory_mb", "output_tokens")
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def bench(
    context: typer.Context,
    model: Annotated[str | None, typer.Option(help="Default: the tiny reasoner, in fp32.")] = None,
    source: Annotated[Path | None, typer.Option(help="Local copies of the suite.")] = None,
    rows: Annotated[
        int | None, typer.Option(help="Build a workload of this size, in place of the suite.")
    ] = None,
    image_share: float = IMAGE_SHARE,
    repeats: int = 3,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=OPTIONS", help="Also time guardeval with these options."),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="Time only these methods.")] = None,
    out: Path = Path("outputs/bench/results.json"),
) -> None:
    """Any other option of `guardeval generate`, such as --limit, goes to every method."""
    work = out.with_name(f"{out.stem}-runs")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    shared = []
    if model is None:
        model, rows = str(reasoner_folder(real_data() / "generations")), rows or 1536
        shared += ["--guard=guardreasoner-vl", "--engine-arg=dtype=float32", "--max-tokens=1024"]
    if rows:
        source = work / "workload"
        names = write_workload(source, real_data() / "benchmark", rows, image_share)
        shared += [f"--benchmark={name}" for name in names]
        prepare(names, source)  # outside every method's time
    shared += [f"--source={source}"] if source else []

    methods: dict[str, list[str]] = {name: [] for name in BASELINES} | _OURS
    variants = {
        name: shlex.split(options) for name, _, options in (v.partition("=") for v in variant or [])
    }
    methods = {name: methods[name] for name in methods if not only or name in only} | variants
    taken: dict[str, list[Measurement]] = {name: [] for name in methods}
    for repeat in range(repeats):
        for name, options in methods.items():
            run = work / f"{name}-{repeat}"
            taken[name].append(measure(name, [model, *shared, *context.args, *options], run))
            say(f"{name}, run {repeat + 1} of {repeats}: {taken[name][-1].seconds:.1f} s")
    results = json.dumps({"model": Path(model).name} | summarise(taken), indent=2)
    out.write_text(results + "\n")
    print(results)


def summarise(taken: dict[str, list[Measurement]]) -> dict[str, Any]:
    """Medians, and each method against the baselines. The top-level ratios are guardeval's."""
    reference = next(iter(taken.values()))[0]
    methods: dict[str, dict[str, Any]] = {}
    for name, runs in taken.items():
        ours = methods[name] = {
            figure: statistics.median(getattr(run, figure) for run in runs) for figure in _FIGURES
        }
        ours["each_run_seconds"] = [run.seconds for run in runs]
        ours["identical_share"] = min(
            statistics.mean(run.texts.get(key) == text for key, text in reference.texts.items())
            for run in runs
        )
        for baseline in methods.keys() & BASELINES:
            ours[f"speedup_vs_{baseline}"] = methods[baseline]["seconds"] / ours["seconds"]
        if authors := methods.get("per_benchmark"):
            ours["peak_memory_ratio"] = ours["peak_memory_mb"] / authors["peak_memory_mb"]
    headline = {
        figure: value
        for figure, value in methods.get("guardeval", {}).items()
        if figure.startswith(("speedup", "identical", "peak_memory_ratio"))
    }
    facts = {"hardware": reference.hardware, "requests": len(reference.texts)}
    return facts | headline | {"methods": methods}


if __name__ == "__main__":
    try:
        app()
    except GuardevalError as error:
        raise SystemExit(f"Error: {error}") from error
