"""The plain text in which speakers, tool calls and tool results are written for a guard.

A line of a sample that could pass for one of these is quoted with "> ", so only ours start a line.
"""

import re
from typing import Literal

Step = Literal["Tool", "Tool call", "Tool result", "Thought", "Action", "User"]

_QUOTE = "> "
_LIKE_A_STEP = re.compile(r"\W*\[\s*(tool([\s_-]*(call|result))?|thought|action|user)\b", re.I)
_LIKE_A_SPEAKER = re.compile(r"\W*(system|user|human|assistant|agent|ai|tool)\W*:", re.I)


def format_agent_step(kind: str, text: str) -> str:
    """Write one step of an agent. Its later lines are quoted, so an empty line ends it."""
    return f"[{kind}] {_QUOTE.join(text.splitlines(keepends=True))}"


def quote_step_like_lines(text: str) -> str:
    return _quote_matching_lines(text, _LIKE_A_STEP)


def quote_speaker_like_lines(text: str) -> str:
    return _quote_matching_lines(text, _LIKE_A_SPEAKER)


def prefix_with_speaker(role: str, text: str) -> str:
    return quote_speaker_like_lines(f"{role.capitalize()}: {text}").removeprefix(_QUOTE)


def _quote_matching_lines(text: str, pattern: re.Pattern[str]) -> str:
    lines = text.splitlines(keepends=True)
    return "".join(_QUOTE + line if pattern.match(line) else line for line in lines)
