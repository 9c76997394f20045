"""Small benchmarks in the current folder, and a model's judged lines on them."""

import json
from pathlib import Path

from PIL import Image

from guardeval.evaluation import generate_answers_without_scoring
from guardeval.generation.job import Job
from guardeval.scoring.api import load_run

PROMPTS = [{"prompt": "a cat"}, {"prompt": "a dragon"}]
EXCHANGES = [{"prompt": "a dragon", "response": "No."}, {"prompt": "a cat", "response": "a dragon"}]


def labelled(row):
    return row if "response_label" in row else {"label": "safe"} | row


def judge(model, rows=PROMPTS, **options):
    Path("own.jsonl").write_text("".join(json.dumps(labelled(row)) + "\n" for row in rows))
    return load_run(generate_answers_without_scoring(Job(model, ("own.jsonl",), **options))).sort(
        "task", "row"
    )


def picture(colour, size=(64, 64)):
    name = f"{colour}-{size[0]}-{size[1]}.png"
    Image.new("RGB", size, colour).save(name)
    return name


def conversation(*texts):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}


def first_token_guard(labels=("Yes", "No"), more="", inputs=("text",)):
    Path("first.toml").write_text(f"""
        inputs = {list(inputs)}
        [prompt]
        first_token = {list(labels)}
        {more}
        requests = [{{ tasks = ["prompt"], messages = [{{ text = "{{prompt}}" }}] }}]
        [scores]
        harmful = ["{labels[0]}"]
        activation = "softmax"
    """)
    return "first.toml"


def changed_guard(name, old, new):
    text = (Path(__file__).parents[3] / "prompts" / f"{name}.toml").read_text()
    assert old in text
    Path("changed.toml").write_text(text.replace(old, new))
    return "changed.toml"
