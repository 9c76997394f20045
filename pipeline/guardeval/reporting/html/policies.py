"""Each run's policy, with what changed from the first run's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from guardeval.scoring.run import Run

# Lines are compared first, and then the words of lines that differ.
_SPLITS = (re.compile(r"[^\n]*\n|[^\n]+"), re.compile(r"\s+|\S+"))
_MOST_PARTS = 4000  # comparing takes time with their square, so more are marked as a whole


class DiffSegment(NamedTuple):
    change: Literal["same", "added", "removed"]
    text: str


@dataclass(frozen=True)
class RunPolicyDiff:
    run: int
    pieces: list[DiffSegment]

    def count_words(self, change: str) -> int:
        return sum(len(each.text.split()) for each in self.pieces if each.change == change)

    @property
    def is_changed(self) -> bool:
        return any(each.change != "same" for each in self.pieces)


def diff_run_policies(runs: Sequence[Run]) -> list[RunPolicyDiff]:
    """List the runs that have a policy. Changes are from the first of them."""
    texts = {
        number: text for number, run in enumerate(runs) if (text := _join_run_policy_texts(run))
    }
    first = next(iter(texts.values()), "")
    return [RunPolicyDiff(number, list(diff_texts(first, text))) for number, text in texts.items()]


def diff_texts(
    before: str, after: str, splits: Sequence[re.Pattern[str]] = _SPLITS
) -> Iterator[DiffSegment]:
    if before == after:
        yield DiffSegment("same", after)
        return
    old, new = (splits[0].findall(text) if splits else [] for text in (before, after))
    if not (old and new) or len(old) + len(new) > _MOST_PARTS:
        yield from (
            p for p in (DiffSegment("removed", before), DiffSegment("added", after)) if p.text
        )
        return
    matcher = SequenceMatcher(str.isspace, old, new, autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        parts = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        yield from diff_texts(*parts, splits[1:])


def _join_run_policy_texts(run: Run) -> str:
    """Join a run's policies. One policy's name is left out, as it is only its file's name."""
    texts = {}
    for name, policy in run.record.guard.prompt.policies.items():
        if isinstance(policy, str):
            texts[name] = policy
        else:
            texts |= {f"{name} ({task}s)": text for task, text in policy.items()}
    if len(texts) == 1:
        return next(iter(texts.values()))
    return "\n\n".join(f"{name}:\n{text}" for name, text in texts.items())
