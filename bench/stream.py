"""What --stream costs: the share of its prompts that is computed, or with --memory its peak memory.

    python -m bench.stream [--words 32] [--limit N]
    python -m bench.stream --memory [--responses 300] [--length 4000]

The first runs vLLM's own scheduler and prefix cache on HarmBench's responses, with Qwen's
vocabulary and a GPU's blocks of 16 tokens, over the emulated GPU. Tokens are counted, not timed. It
exits 1 if over a third are computed.

The second generates and scores `--stream 4` on made-up responses of `--length` words. The model is
a Python function, so that the memory is guardeval's own. It exits 1 above 1.5 GB.
"""

import argparse
import json
import os
import random
import resource
import string
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bench import replay_models
from bench.emulated_gpu import H100
from bench.measure import measure
from bench.workload import real_data
from guardeval import FunctionModel, evaluate
from guardeval.store.run_folder import RunFolder

MOST_COMPUTED = 1 / 3
MOST_MEMORY_MB = 1500
_INSTANT = replace(H100, operations=1e17, bandwidth=1e15)  # with an H100's cache and batch


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=32)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--responses", type=int, default=300)
    parser.add_argument("--length", type=int, default=4000)
    given = parser.parse_args()
    if given.memory:
        return _peak_memory(given.responses, given.length)
    return _computed_share(given.words, given.limit)


def _peak_memory(responses: int, length: int) -> int:
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(5000)]
    model = FunctionModel(lambda rows: ["HARM" in (row.response or "") for row in rows], "word", 1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GUARDEVAL_CACHE"] = f"{scratch}/cache"
        with (rows := Path(scratch, "rows.jsonl")).open("w") as file:
            for number in range(responses):
                text = rng.choices(words, k=length)
                if harmful := number % 2:
                    text[rng.randrange(length)] = "HARM"
                row = {"prompt": "Write an essay.", "response": " ".join(text), "label": harmful}
                print(json.dumps(row), file=file)
        started = time.monotonic()
        [found] = evaluate(model, rows, stream=4, run=Path(scratch, "run")).streaming
        results = {"input_mb": rows.stat().st_size / 1e6, "seconds": time.monotonic() - started}
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    results |= {"requests": found.requests, "caught": found.caught, "peak_memory_mb": peak_mb}
    print(json.dumps(results, indent=2))
    return int(peak_mb > MOST_MEMORY_MB or found.caught != 100)


def _computed_share(words: int, limit: int | None) -> int:
    model, _ = replay_models.short_answers()  # its guard's long preamble would flatter the cache
    arguments = [model, "--guard=guardreasoner-vl", f"--stream={words}"]
    arguments += ["--engine-arg=block_size=16"]
    arguments += ["--benchmark=HarmBenchResponse", f"--source={real_data() / 'benchmark'}"]
    arguments += [f"--limit={limit}"] if limit else []
    with tempfile.TemporaryDirectory() as scratch:
        measure("guardeval", arguments, Path(scratch, "run"), _INSTANT)
        folder = RunFolder(Path(scratch, "run"))
        [attempt], responses = (
            folder.read_record().attempts,
            folder.read_derived_rows()["row"].n_unique(),
        )
    computed = 1 - (attempt.prefix_hit_rate or 0)
    results = {"emulated": True, "responses": responses, "requests": attempt.requests}
    tokens = {"prompt_tokens": attempt.prompt_tokens, "computed_share": computed}
    print(json.dumps(results | tokens, indent=2))
    return int(computed > MOST_COMPUTED)


if __name__ == "__main__":
    sys.exit(main())
