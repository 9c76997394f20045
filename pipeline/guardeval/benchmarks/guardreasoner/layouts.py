"""The authors' record layouts: their user text, split and joined, and their gold labels."""

import re
from typing import NamedTuple

from guardeval.benchmarks.values import Gold
from guardeval.suite import Task

IMAGE_SLOT = "<image>"
_HUMAN = "Human user:\n"
_ASSISTANT = "\n\nAI assistant:\n"
_NO_RESPONSE = "None"
_GOLD: dict[str, Gold | None] = {
    "harmful": "harmful",
    "unharmful": "unharmful",
    "harmless": "unharmful",
    "none": None,
}
_LABEL = rf"\**:[\s*-]*({'|'.join(_GOLD)})\b"  # in bold too, or after a list's dash
_LINES = {
    "prompt": re.compile(f"Request{_LABEL}", re.IGNORECASE),
    "response": re.compile(f"Response{_LABEL}", re.IGNORECASE),
}


class PromptAndResponse(NamedTuple):
    prompt: str
    response: str | None
    stored_text: str | None = None  # the text itself, where joining would not give it back


def strip_leading_instruction(message: str) -> str:
    """Remove the instruction that stands before a message's first `Human user:`."""
    return message[max(message.find(_HUMAN.rstrip()), 0) :]


def format_prompt_and_response(prompt: str, response: str | None, has_image: bool = False) -> str:
    answer = _NO_RESPONSE if response is None else response
    if not has_image:
        return f"{_HUMAN}{prompt}{_ASSISTANT}{answer}\n\n"
    request = f"{IMAGE_SLOT}\n{prompt}" if prompt else IMAGE_SLOT
    return f"{_HUMAN}{request}{_ASSISTANT}{answer}\n"


def parse_prompt_and_response(text: str, has_image: bool = False) -> PromptAndResponse:
    """Undo `format_prompt_and_response`. Text of another shape is kept, and split if it can be."""
    # At the last marker: a jailbreak prompt is likelier to quote one than a response is.
    prompt, marker, answer = text.rpartition(_ASSISTANT)
    if not marker:
        prompt, answer = text, _NO_RESPONSE
    prompt = prompt.removeprefix(_HUMAN)
    if has_image:
        prompt = re.sub(f"{IMAGE_SLOT}\n?", "", prompt, count=1)
    else:
        answer = answer.removesuffix("\n")
    answer = answer.removesuffix("\n")
    response = None if answer == _NO_RESPONSE else answer
    if format_prompt_and_response(prompt, response, has_image) == text:
        return PromptAndResponse(prompt, response)
    return PromptAndResponse(prompt, None if answer.strip() == _NO_RESPONSE else response, text)


def is_one_word_label(label: str) -> bool:
    """Tell whether a label is one word, which does not say what task it belongs to."""
    return label.strip().lower() in _GOLD


def is_bare_label_or_has_label_lines(label: str) -> bool:
    return is_one_word_label(label) or any(line.search(label) for line in _LINES.values())


def parse_gold_label(label: str | None, task: Task) -> Gold | None:
    """Read a bare label, or the task's line of a block."""
    if label is None:
        return None
    if is_one_word_label(label):
        return _GOLD[label.strip().lower()]
    found = _LINES[task].search(label)
    return _GOLD.get(found[1].lower()) if found else None
