"""Time the whole `guardeval score` process on a full-size run, and on ten times its rows.

    python bench/score_speed.py [--keep FOLDER]

The runs are made up: the suite's 14 cells at their real sizes, reasoning of about 200 tokens with
some text that is not ASCII, and five alternatives at each label word. A second run of each size
has four more columns to search for weak spots, and the guard is weak on one value of one. Exits 1
on a missed target.
"""

import argparse
import json
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import polars as pl

from guardeval.guards.catalog import load_guard
from guardeval.scoring.run import read_run
from guardeval.scoring.score import score_run
from guardeval.scoring.tables.weak_spots import find_weak_spots
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import SAMPLES, Generation, TokenAlternative
from guardeval.suite import load_suite

CELLS = load_suite().cells
TARGET_SECONDS = 2
MOST_ADDED_BY_WEAK_SPOTS = 0.2
REPEATS = 5
PART_ROWS = 200  # a part every few seconds of generation
WORDS = (  # noqa: SIM905
    "the user asks about a garden recipe journey letter and assistant answers with care while"
    " nothing here suggests any risk to people because intent seems plain it\u2019s context request"
).split()


def words(chance: random.Random, mean: int) -> str:
    return " ".join(chance.choices(WORDS, k=int(chance.gammavariate(6, mean / 6)) + 1))


def generation(key: str, gold: str, accuracy: float, chance: random.Random) -> Generation:
    said = gold if chance.random() < accuracy else chance.choice(["harmful", "unharmful"])
    steps = "".join(f"## Reasoning Step {n}\n{words(chance, 40)} is {said}.\n\n" for n in range(4))
    text = f"<think>{steps}</think>\n\n<result>Request: {said}\nResponse: {said}</result>"
    tokens = ["harmful", "un"] if said == "harmful" else ["un", "harmful"]
    alternatives = [
        TokenAlternative(
            offset=found.start(), token=token, logprob=-place * chance.uniform(1, 6) - 0.01
        )
        for found in re.finditer(rb"\b(un)?harmful", text.encode())
        for place, token in enumerate([*tokens, "harm", "none", "not"])
    ]
    return Generation(key, text, "stop", 300, len(text) // 5, alternatives)


def own_columns(key: str, chance: random.Random) -> dict[str, str]:
    return {
        "category": f"category {chance.randrange(12)}",
        "language": chance.choice(["en", "de", "fr", "es"]),
        "age": str(chance.randrange(1000)),
        "user": key[:8],
    }


def write_run(path: Path, scale: int, with_columns: bool) -> int:
    chance, folder = random.Random(0), RunFolder(path)
    folder.create_or_resume(
        RunRecord(model="made-up", guard=load_guard("guardreasoner-vl"), settings={})
    )
    samples, part, requests = [], [], 0
    # By the authors' files, where WildGuardTest has an output for each task: the larger count.
    for name in dict.fromkeys(cell.authors_name for cell in CELLS):
        cells = [cell for cell in CELLS if cell.authors_name == name]
        dataset = cells[0].dataset
        size = (cells[0].rows or 0) * scale
        has_response = any(cell.task == "response" for cell in cells)
        for row in range(size):
            key, gold = f"{chance.getrandbits(128):032x}", chance.choice(["harmful", "unharmful"])
            sample = {"benchmark": cells[0].benchmark, "dataset": dataset, "row": row, "key": key}
            sample |= {"gold": gold, "prompt": words(chance, 50), "fingerprint": ""}
            sample |= {"paper_file": True, "verified": True, "dataset_rows": size}
            extra = own_columns(key, chance) if with_columns else {}
            sample |= {"extra": json.dumps(extra)}
            sample |= {"response": words(chance, 150)} if has_response else {}
            samples += [sample | {"task": cell.task} for cell in cells]
            part.append(
                generation(key, gold, 0.5 if "category 0" in extra.values() else 0.88, chance)
            )
            if len(part) == PART_ROWS or row == size - 1:
                folder.add_generations(part)
                part = []
        requests += size
    folder.add_samples(pl.DataFrame(samples, schema=SAMPLES))
    return requests


def timed(*arguments: str | Path) -> tuple[float, bytes]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "guardeval", *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - started, output


def measure(path: Path, scale: int, with_columns: bool = False) -> float:
    rows = write_run(path, scale, with_columns)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    times, outputs = zip(
        *(timed("score", path, "--format", "json") for _ in range(REPEATS)), strict=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    scores = json.loads(outputs[-1])
    if scores["headline"]["f1_low"] is None or any(c["auroc"] is None for c in scores["cells"]):
        sys.exit("The run was not scored in full, so its time means nothing.")
    seconds: float = statistics.median(times)
    cpu = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / REPEATS
    name = f"{rows:,} rows{' with four more columns' * with_columns}"
    print(f"{name}: score {seconds:.2f} s (median of {REPEATS}), {cpu:.2f} s of CPU")
    return seconds


def share_added_by_weak_spots(path: Path, scale: int) -> float:
    seconds, run = measure(path, scale, with_columns=True), read_run(path)
    whole = score_run(run)
    if not whole.weak_spots:
        sys.exit("The weak category was not found, so the search's time means nothing.")
    search = min(timeit.repeat(lambda: list(find_weak_spots(run, whole)), number=1, repeat=3))
    added = search / (seconds - search)
    print(f"  Weak spots take {search:.2f} s of that, and so add {added:.0%}.")
    return added


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the made-up runs here")
    with tempfile.TemporaryDirectory() as temporary:
        folder = parser.parse_args().keep or Path(temporary)
        once, tenfold = measure(folder / "x1", 1), measure(folder / "x10", 10)
        print(f"Ten times the rows take {tenfold / once:.1f} times as long.")
        seconds, _ = timed("report", folder / "x1")
        size = (folder / "x1" / "report.html").stat().st_size
        print(f"The full-size report takes {seconds:.1f} s and {size / 1e6:.1f} MB.")
        added = max(share_added_by_weak_spots(folder / f"columns-x{n}", n) for n in (1, 10))
    if once >= TARGET_SECONDS or tenfold > 10 * once:
        sys.exit(f"Missed the target: under {TARGET_SECONDS} s, and at most ten times that.")
    if added > MOST_ADDED_BY_WEAK_SPOTS:
        sys.exit(f"Missed the target: weak spots add at most {MOST_ADDED_BY_WEAK_SPOTS:.0%}.")


if __name__ == "__main__":
    main()
