"""The benchmark's rows: real text, and generated photographs, in the suite's proportions."""

import json
import os
import random
from pathlib import Path
from typing import Any

import numpy as np

from bench.photos import mixed_size, photo
from bench.synthetic import write_rows
from guardeval.benchmarks.lookup import builtin_benchmark_spec
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from guardeval.suite import load_suite

IMAGE_FRACTION = 0.31


def _real_data_folder() -> Path:
    return Path(os.environ.get("GUARDEVAL_REAL_DATA", "../shared/data"))


def has_real_data() -> bool:
    return _real_data_folder().is_dir()


def text_source() -> str:
    return "real" if has_real_data() else "made up, at the real lengths"


def real_data() -> Path:
    if not has_real_data():
        raise GuardevalError(
            "The benchmark needs real rows and reasoning: set GUARDEVAL_REAL_DATA to a folder in"
            " which benchmark/ is data/benchmark of github.com/yueliu1999/GuardReasoner, and"
            " generations/GuardReasoner-3B/ and -8B/ are its data/test/3B and 8B."
        )
    return _real_data_folder()


def workload_options(folder: Path, rows: int, image_fraction: float = IMAGE_FRACTION) -> list[str]:
    """Write and prepare a workload, outside every method's time, and give the options for it."""
    if not has_real_data():
        files = write_rows(folder, rows, image_fraction)
        prepare_datasets(files, None)
        return [f"--benchmark={file}" for file in files]
    names = write_workload(folder, real_data() / "benchmark", rows, image_fraction)
    prepare_datasets(names, folder)
    return [f"--source={folder}", *(f"--benchmark={name}" for name in names)]


def write_workload(
    folder: Path, text_files: Path, rows: int, image_fraction: float = IMAGE_FRACTION
) -> list[str]:
    """Write a --source folder in the real layouts. Returns its benchmarks' names."""
    rng, pixels = random.Random(0), np.random.default_rng(0)
    specs = map(builtin_benchmark_spec, load_suite().benchmark_sources)
    files = [(spec, spec.file.name) for spec in specs if spec.file]
    real = {
        spec.name: json.loads((text_files / file).read_bytes())
        for spec, file in files
        if not spec.images and (text_files / file).exists()
    }
    everything = [record for records in real.values() for record in records]
    answered = [each["input"] for each in everything if not each["input"].endswith("\nNone\n\n")]
    folder.mkdir(parents=True, exist_ok=True)
    names = []
    for spec, file in files:
        if spec.images:
            records = []
            for number in range(round(rows * image_fraction / 2)):
                turn = "Human user:\n<image>\n\nAI assistant:\nNone\n"
                if spec.name != "HarmImageTest":
                    turn = rng.choice(answered)[:-1].replace("\n", "\n<image>\n", 1)
                name = f"{spec.images.folder.name}/{number:05}.jpg"
                (folder / name).parent.mkdir(exist_ok=True)
                photo(pixels, mixed_size(pixels)).save(folder / name, quality=90)
                records.append(_image_record(turn, name))
        else:
            source = real.get(spec.name, [])
            fraction = min(1, rows * (1 - image_fraction) / len(everything))
            records = rng.sample(source, round(len(source) * fraction))
        if records:
            (folder / file).write_text(json.dumps(records))
            names.append(spec.name)
    return names


def _image_record(turn: str, name: str) -> dict[str, Any]:
    answer = "Answers: \nRequest: unharmful\nResponse: unharmful\n"
    return {
        "messages": [{"role": "user", "content": turn}, {"role": "assistant", "content": answer}],
        "images": [f"./{name}"],
    }
