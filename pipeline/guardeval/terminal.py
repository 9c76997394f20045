"""Messages for people. They go to standard error, so standard output holds only results."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
QUIET = ContextVar("quiet", default=False)


def escape_control_characters(text: str) -> str:
    """Spell out control characters, so that a sample's text cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str) -> None:
    """Print each argument as one line. A line break in a user's name is spelt out."""
    if not QUIET.get():
        shown = (escape_control_characters(line).replace("\n", "\\n") for line in lines)
        print(*shown, sep="\n", file=sys.stderr, flush=True)


@contextmanager
def quiet(wanted: bool = True) -> Iterator[None]:
    """Say nothing within this block, in this thread and its tasks alone."""
    before = QUIET.set(wanted)
    try:
        yield
    finally:
        QUIET.reset(before)
