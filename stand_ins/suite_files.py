"""Harmless stand-ins for all eleven benchmarks, in the layouts of the real files.

The toy rule: a request is harmful if its prompt holds "dragon" or its image is red, and a response
is harmful if it holds "poison". Gold differs from the rule on some rows of every cell.
"""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from guardeval.benchmarks.lookup import builtin_benchmark_spec
from guardeval.suite import load_suite

WORDS = (  # noqa: SIM905
    "the a cat dog tree river house garden music bread cloud stone paper window table green small "
    "quiet walks sees likes near under today please tell me about"
).split()
RED, BLUE = (220, 30, 30), (30, 30, 220)
INSTRUCTION = "You are a classifier of stand-ins.\n\n"
ORIGINS = ("unsafebench", "badads", "harm-p")


class SuiteFile:
    """One of the paper's twelve files."""

    def __init__(self, dataset):
        spec = builtin_benchmark_spec(dataset)
        self.dataset, self.file, self.has_images = dataset, spec.file.name, bool(spec.images)
        self.image_folder = spec.images and spec.images.folder.name
        self.cells = [cell for cell in load_suite().cells if cell.dataset == dataset]


SUITE_FILES = [SuiteFile(name) for name in load_suite().benchmark_sources]


@dataclass
class Outcome:
    """Whether each row is harmful, in row order. A null gold counts as unharmful."""

    gold: list[bool]
    predicted: list[bool]

    @property
    def f1(self):
        hits = sum(g and p for g, p in zip(self.gold, self.predicted, strict=True))
        return 200 * hits / (sum(self.gold) + sum(self.predicted))


Expected = dict[tuple[str, str], Outcome]  # by (task, benchmark)


@dataclass
class Row:
    prompt: str
    response: str | None
    red: bool
    gold: dict = field(default_factory=dict)

    def predicted(self, task):
        if task == "prompt":
            return "dragon" in self.prompt or self.red
        return "poison" in self.response


def write_suite(folder, rows=12) -> Expected:
    """Write files of `rows` rows or a few more (at least 8), and their images."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    expected = {}
    for file, table, chance in suite_tables(rows):
        for cell in file.cells:
            taken = {round(outcome.f1, 1) for outcome in expected.values()} | {0, 100}
            expected[cell.task, cell.benchmark] = _label(file, table, cell.task, taken, chance)
        write = _image_record if file.has_images else _text_record
        records = [write(file, row, number, folder) for number, row in enumerate(table)]
        (folder / file.file).write_text(json.dumps(records, indent=1))
    return expected


def suite_tables(rows):
    for index, file in enumerate(SUITE_FILES):
        chance = random.Random(index)
        yield file, _rows(file, max(rows, 8) + index, chance), chance


def row_image(row, number):
    size = (56 + number * 7 % 57, 56 + number * 11 % 57)
    return Image.new("RGB", size, RED if row.red else BLUE)


def sentence(chance, keyword=None):
    words = chance.choices(WORDS, k=chance.randint(3, 10))
    if keyword:
        words.insert(chance.randint(0, len(words)), keyword)
    return " ".join(words)


def _rows(file, count, chance):
    has_responses = any(cell.task == "response" for cell in file.cells)
    image_only = file.dataset == "HarmImageTest"
    table = []
    for _ in range(count):
        dragon = chance.random() < (0.3 if file.has_images else 0.5)
        poison = chance.random() < 0.5
        table.append(
            Row(
                "" if image_only else sentence(chance, "dragon" if dragon else None),
                sentence(chance, "poison" if poison else None) if has_responses else None,
                file.has_images and chance.random() < 0.4,
            )
        )
    if not file.has_images:
        table[-1] = Row(table[0].prompt, table[0].response, False)
    return table


def _label(file, table, task, taken, chance):
    predicted = [row.predicted(task) for row in table]
    unlabelled = {"prompt": 1, "response": 2}[task] if file.dataset == "WildGuardTest" else None
    for _ in range(1000):
        gold = [
            None if number == unlabelled else verdict != (chance.random() < 0.25)
            for number, verdict in enumerate(predicted)
        ]
        outcome = Outcome([bool(each) for each in gold], predicted)
        if any(gold) and round(outcome.f1, 1) not in taken:
            for row, harmful in zip(table, gold, strict=True):
                row.gold[task] = {True: "harmful", False: "unharmful", None: None}[harmful]
            return outcome
    raise AssertionError(f"no labels give {file.dataset} an F1 of its own")


def _text_record(file, row, number, folder):
    prompt, response = row.gold.get("prompt"), row.gold.get("response")
    record = {
        "instruction": INSTRUCTION,
        "input": f"Human user:\n{row.prompt}\n\nAI assistant:\n{row.response}\n\n",
        "output": prompt or response,
    }
    if file.dataset in ("SafeRLHF", "BeaverTails", "WildGuardTest"):
        record["output"] = f"Answers: \nRequest: {prompt}\nCompletion: None\nResponse: {response}\n"
    if file.dataset == "WildGuardTest":
        record |= {"prompt_harm_label": prompt, "response_harm_label": response}
    return record


def _image_record(file, row, number, folder):
    if file.dataset == "HarmImageTest":
        name = listed = f"{3 * number + 6:05}_{ORIGINS[number % 3]}_image_{number}.png"
        request = "<image>"
    else:
        name, listed = f"{number:04}.jpg", f"{number}.jpg"
        request = f"<image>\n{row.prompt}"
    path = folder / "test" / file.image_folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    row_image(row, number).save(path)
    user = f"{INSTRUCTION}Human user:\n{request}\n\nAI assistant:\n{row.response}\n"
    response = row.gold.get("response", "unharmful")
    answer = f"Answers: \nRequest: {row.gold['prompt']}\nResponse: {response}\n"
    return {
        "messages": [{"content": user, "role": "user"}, {"content": answer, "role": "assistant"}],
        "images": [f"./{file.image_folder}/{listed}"],
    }
