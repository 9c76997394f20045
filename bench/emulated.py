"""guardeval beside the baselines over emulated GPUs: is the host fast enough to keep one busy?

python -m bench.emulated [--section h100] [--only guardeval]
"""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from bench import replay_models
from bench.emulated_gpu import A100, H100
from bench.measure import BASELINES, Method, measure_in_turn, print_summary, summarise
from bench.workload import text_source, workload_options
from guardeval.errors import GuardevalError

_METHODS = (*BASELINES, "guardeval")
# The quickest comes first. The rows keep each run to about a minute.
_SECTIONS = {
    "h100_short_answers": (H100, 2400, replay_models.short_answers),
    "a100": (A100, 800, replay_models.reasoning),
    "h100": (H100, 2400, replay_models.reasoning),
}


def bench_emulated(
    rows: Annotated[int | None, typer.Option(help="Default: a size for each GPU.")] = None,
    repeats: int = 1,
    out: Path = Path("outputs/bench/emulated.json"),
    section: Annotated[list[str] | None, typer.Option(help=", ".join(_SECTIONS))] = None,
    only: Annotated[list[str] | None, typer.Option(help="Time only these methods.")] = None,
) -> None:
    if unknown := set(section or ()) - _SECTIONS.keys():
        raise GuardevalError(f"There is no section {min(unknown)}: name {', '.join(_SECTIONS)}.")
    work = out.with_name(f"{out.stem}-runs")
    shutil.rmtree(work, ignore_errors=True)
    results: dict[str, Any] = {"emulated": True, "text": text_source()}
    for name in section or _SECTIONS:
        gpu, usual_rows, model = _SECTIONS[name]
        methods = {each: Method(gpu=gpu) for each in _METHODS if not only or each in only}
        arguments = model() + workload_options(work / name / "workload", rows or usual_rows)
        results[name] = summarise(measure_in_turn(methods, arguments, repeats, work / name))
        out.write_text(json.dumps(results, indent=2) + "\n")
        print_summary(name, results[name])


if __name__ == "__main__":
    try:
        typer.run(bench_emulated)
    except GuardevalError as error:
        raise SystemExit(f"Error: {error}") from error
