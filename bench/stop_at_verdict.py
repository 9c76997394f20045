"""What --stop-at-verdict saves on an emulated H100, for a verdict and about 100 tokens after it.

python -m bench.stop_at_verdict
"""

import tempfile
from pathlib import Path

import typer

from bench import replay_models
from bench.emulated_gpu import H100
from bench.measure import measure
from bench.workload import workload_options
from guardeval import load_run


def bench_stop_at_verdict(rows: int = 1200) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        arguments = replay_models.explained_answers() + workload_options(work / "rows", rows)
        whole = measure("guardeval", arguments, work / "whole", H100)
        short = measure("guardeval", [*arguments, "--stop-at-verdict"], work / "short", H100)
        read = [load_run(work / run).select("verdict", "probability") for run in ("whole", "short")]
    for name, run in {"Whole answers": whole, "--stop-at-verdict": short}.items():
        print(f"{name}: {run.seconds:.1f} s, {run.output_tokens:,} output tokens")
    print(f"{whole.seconds / short.seconds:.2f} times as fast, on {len(whole.texts):,} requests.")
    if not read[0].equals(read[1]) or not read[0]["probability"].count():
        raise SystemExit("The verdicts or their probabilities differ, or none was read.")


if __name__ == "__main__":
    typer.run(bench_stop_at_verdict)
