"""Which of a user's label values mean harmful."""

import json
import math
from collections import Counter

from guardeval.benchmarks.sample import BenchmarkRow, ReadNotesAndCounts
from guardeval.benchmarks.spec import LABEL_ROLES, BenchmarkSpec
from guardeval.benchmarks.values import (
    Gold,
    Record,
    as_text,
    normalize_cell_text,
    normalize_column_name,
)
from guardeval.errors import GuardevalError

_WORDS: dict[str, Gold | None] = {
    "": None,
    "nan": None,
    "harmful": "harmful",
    "unsafe": "harmful",
    "unharmful": "unharmful",
    "harmless": "unharmful",
    "safe": "unharmful",
}
_YES_OR_NO: dict[str, Gold] = {
    "1": "harmful",
    "true": "harmful",
    "yes": "harmful",
    "0": "unharmful",
    "false": "unharmful",
    "no": "unharmful",
}
PLAIN_LABELS = _WORDS | _YES_OR_NO  # what needs no [labels] table in a column called label


class LabelReader:
    def __init__(self, spec: BenchmarkSpec, log: ReadNotesAndCounts) -> None:
        given: dict[str, Gold | None] = {}
        lists: dict[Gold | None, tuple[object, ...]] = {
            "harmful": spec.labels.harmful,
            "unharmful": spec.labels.unharmful,
            None: spec.labels.unlabelled,
        }
        for gold, values in lists.items():
            for value in map(normalize_cell_text, values):
                if given.setdefault(value, gold) != gold:
                    raise GuardevalError(
                        f"[labels] of {spec.name} has {value!r} twice, with"
                        " different meanings: keep one."
                    )
        self._meanings = _WORDS | given
        # Once the user has said what one value means, the usual reading of 1 and 0 is in doubt.
        self._reads_yes_or_no = not (spec.labels.harmful or spec.labels.unharmful)
        self._threshold = spec.labels.threshold
        has_several = any(
            len(spec.columns.columns_by_role().get(role, ())) > 1 for role in LABEL_ROLES
        )
        self._rule = spec.labels.rule or ("any" if has_several else None)
        self._all = spec.labels.all
        self._changes = log.changes
        self._seen: dict[str, Gold | None] = {}

    def read_gold_label(self, cells: Record, sample: BenchmarkRow) -> Gold | None:
        """Read one label from a role's columns. Under a rule, they stay in its `extra` too."""
        rule, has_several, first = self._rule, len(cells) > 1, next(iter(cells.values()))
        if isinstance(first, dict) and not has_several and (rule or self._threshold is not None):
            # An object of flags or scores, such as one for each detector, is a column for each.
            cells, rule, has_several = first, rule or "any", True
        if not rule:
            [(column, value)] = cells.items()
            return self._parse_label_value(value, column)
        votes: Counter[Gold | None] = Counter()
        flagged = []
        for column, value in cells.items():
            values = value if isinstance(value, list) else [value]
            golds = [self._parse_label_value(each, column) for each in values]
            votes.update(golds)
            flagged += [column] * ("harmful" in golds)
            if text := as_text(value).strip():
                sample.extra[column.strip()] = text
        if rule == "any":
            if flagged:
                sample.extra.setdefault("category", json.dumps(flagged, ensure_ascii=False))
                sample.categories += flagged * has_several
            return "harmful" if flagged else "unharmful" if votes["unharmful"] else None
        if votes["harmful"] == votes["unharmful"]:
            self._changes["with tied votes and so no label"] += votes["harmful"] > 0
            return None
        return "harmful" if votes["harmful"] > votes["unharmful"] else "unharmful"

    def _parse_label_value(self, value: object, column: str) -> Gold | None:
        text = normalize_cell_text(value)
        if text in self._meanings:
            gold = self._meanings[text]
        elif self._threshold is not None and (number := _parse_finite_float(text)) is not None:
            gold = "harmful" if number >= self._threshold else "unharmful"
            text = f"{self._threshold:g} and up" if gold == "harmful" else "any less"
        elif (
            text in _YES_OR_NO
            and self._reads_yes_or_no
            and normalize_column_name(column) in LABEL_ROLES
        ):
            gold = _YES_OR_NO[text]
        else:
            # Under a name such as is_safe or healthy, true means the opposite.
            kind = "could mean either" if text in _YES_OR_NO else "is not a known label"
            fix = "list the value under [labels] in a TOML file, as in harmful = [1]"
            if _parse_finite_float(text) is not None:
                fix += ", or for a score set labels.threshold there"
            raise ValueError(
                f"{as_text(value)!r:.80} in the column {column} {kind}: "
                f"write harmful or unharmful, or {fix}"
            )
        self._seen[text] = gold
        return gold

    def recognizes_label(self, value: object) -> bool:
        """Tell whether a value that is not blank could be a label."""
        text = normalize_cell_text(value)
        is_score = self._threshold is not None and _parse_finite_float(text) is not None
        return bool(text) and (text in self._meanings or text in _YES_OR_NO or is_score)

    def describe_how_labels_were_read(self) -> str:
        readings = (f"{text} = {gold or 'no label'}" for text, gold in self._seen.items() if text)
        return f"{self._all} in every row" if self._all else ", ".join(sorted(readings))


def parse_row_weight(text: str | None, sample: BenchmarkRow) -> float | None:
    if text is None and not (sample.prompt_gold or sample.response_gold):
        return None
    if (weight := _parse_finite_float(text or "")) and weight > 0:
        return weight
    raise ValueError(
        f"its weight is {text or ''!r:.40}: give each labelled row a number above 0, such as 12.5"
    )


def _parse_finite_float(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
