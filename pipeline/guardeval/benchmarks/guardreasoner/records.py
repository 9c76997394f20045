"""Records in the two GuardReasoner layouts become samples."""

from collections.abc import Mapping, Sequence
from typing import Any

from guardeval.benchmarks.guardreasoner import layouts
from guardeval.benchmarks.sample import BenchmarkRow
from guardeval.benchmarks.values import Gold
from guardeval.suite import TASKS, Task

AUTHORS_KEYS = {
    "instruction",
    "input",
    "output",
    "prompt_harm_label",
    "response_harm_label",
    "messages",
    "images",
}


def is_guardreasoner_record(record: Mapping[str, Any]) -> bool:
    text = record.get("input")
    if isinstance(text, str) and "output" in record:
        return text.startswith("Human user:")
    turns = (
        _single_turn_texts_by_role_or_none(record["messages"])
        if isinstance(record.get("messages"), list)
        else None
    )
    return turns is not None and "Human user:" in turns["user"]


def parse_guardreasoner_record(
    record: Any, tasks: Sequence[Task] | None, *, any_label: bool = False
) -> tuple[BenchmarkRow, str | None]:
    """Give a sample with no picture, and its image's path. ValueError says what is wrong.

    `tasks` are those that the file labels. Where they are unknown, a bare label belongs to the
    response if there is one. With `any_label`, a label that cannot be read gives no gold.
    """
    text, label, image = _input_text_label_and_image_path(record)
    sample = BenchmarkRow(*layouts.parse_prompt_and_response(text, has_image=image is not None))
    if tasks is None:
        lone: Task = "prompt" if sample.response is None else "response"
        is_lone = isinstance(label, str) and layouts.is_one_word_label(label)
        tasks = (lone,) if is_lone and "prompt_harm_label" not in record else TASKS
    golds = {
        task: _gold_label_for_task(record.get(f"{task}_harm_label", label), task, any_label)
        for task in tasks
    }
    sample.prompt_gold, sample.response_gold = map(golds.get, TASKS)
    return sample, image


def _input_text_label_and_image_path(record: Any) -> tuple[str, object, str | None]:
    match record:
        case {"input": str(text), "output": label}:
            return text, label, _image_path_in_record(record)
        case {"messages": [*messages]} if turns := _single_turn_texts_by_role_or_none(messages):
            return (
                layouts.strip_leading_instruction(turns["user"]),
                turns.get("assistant"),
                _image_path_in_record(record),
            )
    raise ValueError("it has neither `input` and `output`, nor `messages` with one user turn")


def _image_path_in_record(record: Mapping[str, Any]) -> str | None:
    match record.get("images"):
        case None | [] | "":
            return None
        case [str(image)] | str(image):
            return image
    raise ValueError("it needs one path in `images`")


def _single_turn_texts_by_role_or_none(messages: list[Any]) -> dict[str, str] | None:
    turns: dict[str, str] = {}
    for message in messages:
        match message:
            case {"role": str(role), "content": str(content)} if role not in turns:
                turns[role] = content
            case _:
                return None
    return turns if "user" in turns else None


def _gold_label_for_task(label: object, task: Task, any_label: bool) -> Gold | None:
    if label is None or label == "":
        return None
    if not isinstance(label, str) or not layouts.is_bare_label_or_has_label_lines(label):
        if any_label:
            return None
        raise ValueError(f"its label {label!r:.80} is neither harmful nor unharmful")
    return layouts.parse_gold_label(label, task)
