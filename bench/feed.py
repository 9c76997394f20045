"""How fast one core feeds an engine that answers at once, from shard to Parquet.

python -m bench.feed
"""

import json
import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bench.reasoner import reasoner_folder, traces_in
from bench.workload import real_data, write_workload
from pipeline.generation.job import Job
from pipeline.generation.plan import plan_run
from pipeline.generation.run import generate
from tests.stand_ins.instant_engine import InstantEngine


def rows_per_second(job: Job, answers: list[str]) -> float:
    """Counts planning (reading shards, making keys) and streaming, and not vLLM's start-up."""
    started = time.monotonic()
    plan = plan_run(job)
    planning = time.monotonic() - started
    generate(plan, lambda plan, _: InstantEngine(plan, plan.folder.path / "log", answers))
    [attempt] = plan.folder.record().attempts
    if attempt.generation_seconds is None or plan.folder.generations()["error"].count():
        raise RuntimeError(f"{plan.folder.path} did not finish cleanly")
    return attempt.requests / (planning + attempt.generation_seconds)


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    generations, text_files = real_data() / "generations", real_data() / "benchmark"
    model = str(reasoner_folder(generations))
    answers = [answer for _, answer in traces_in(generations)[::7]]
    rates = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GUARDEVAL_CACHE"] = scratch
        for kind, rows, image_share in (("text", 10_000, 0), ("image", 400, 1)):
            source = Path(scratch, kind)
            names = write_workload(source, text_files, rows, image_share)
            job = Job(model, tuple(names), source, guard="guardreasoner-vl", speculate=False)
            plan_run(replace(job, run=source / "prepared"))
            rates[f"{kind}_rows_per_second"] = statistics.median(
                rows_per_second(replace(job, run=source / f"run-{repeat}"), answers)
                for repeat in range(3)
            )
    print(json.dumps(rates, indent=2))


if __name__ == "__main__":
    main()
