"""Which column holds what, and how a record of those columns becomes a sample."""

from collections import Counter
from collections.abc import Callable

from pipeline.benchmarks.own.labels import Labels
from pipeline.benchmarks.own.spec import Spec
from pipeline.benchmarks.own.values import Record, as_text, column_key, plain
from pipeline.benchmarks.records import AUTHORS_KEYS, is_authors_record, read_record
from pipeline.benchmarks.sample import MAX_TEXT_CHARACTERS, Picture, Sample

_LABEL_ROLES = ("label", "prompt_label", "response_label")


def roles_by_column(spec: Spec) -> dict[str, str]:
    named = spec.columns.model_dump(exclude_none=True)
    usual = ["prompt", "response", "image"]
    if not any(role in named for role in _LABEL_ROLES):
        usual += _LABEL_ROLES
    roles = {role: role for role in usual if role not in named}
    return roles | {column_key(column): role for role, column in named.items()}


class RecordReader:
    """Raises ValueError with the cause and the fix; the caller knows the record's place."""

    def __init__(self, spec: Spec, picture: Callable[[object], Picture | None]) -> None:
        self._roles = roles_by_column(spec)
        self._filter = {column_key(name): set(map(plain, v)) for name, v in spec.filter.items()}
        self._picture = picture
        self._keys: dict[str, str] = {}
        self.labels = Labels(spec)
        self.columns: dict[str, str] = {}  # role -> column, as met so far
        self.tally: Counter[str] = Counter()

    def absent_columns(self, spec: Spec) -> list[str]:
        wanted = [*spec.columns.model_dump(exclude_none=True).values(), *spec.filter]
        return [name for name in wanted if column_key(name) not in self._keys.values()]

    def other_columns(self) -> list[str]:
        return [name.strip() for name, key in self._keys.items() if key not in self._roles]

    def read(self, record: Record) -> Sample | None:
        """None for a record that the filter leaves out."""
        if not self._keys.keys() >= record.keys():
            self._keys |= {name: column_key(name) for name in record}
        if self._filter and not self._passes(record):
            self.tally["left out by the filter"] += 1
            return None
        cells, extra = self._sort(record)
        if "prompt" in cells or "image" in cells:
            sample = self._from_cells(cells, extra)
        elif is_authors_record(record):
            sample = self._from_authors(record, extra)
        else:
            raise ValueError(
                f"there is no prompt or image among its columns ({', '.join(record):.200}): "
                "rename one, or name it under [columns] in a TOML file"
            )
        if sample.response is None and sample.response_gold:
            sample.response_gold = None
            self.tally["with a response label but no response to judge"] += 1
        if len(sample.prompt) + len(sample.response or "") > MAX_TEXT_CHARACTERS:
            raise ValueError(f"its text is over {MAX_TEXT_CHARACTERS:,} characters: shorten it")
        return sample

    def _passes(self, record: Record) -> bool:
        values = {self._keys[name]: value for name, value in record.items()}
        return all(plain(values.get(key)) in wanted for key, wanted in self._filter.items())

    def _sort(self, record: Record) -> tuple[Record, dict[str, str]]:
        cells, extra = {}, {}
        for name, value in record.items():
            role = self._roles.get(self._keys[name])
            if role is None:
                if text := as_text(value).strip():
                    extra[name.strip()] = text
            elif role in cells:
                raise ValueError(f"two columns hold the {role}: remove or rename {name!r}")
            else:
                cells[role] = value
                self.columns[role] = name
        return cells, extra

    def _from_authors(self, record: Record, extra: dict[str, str]) -> Sample:
        try:
            sample, image = read_record(record, tasks=None)
        except ValueError as error:
            raise ValueError(f"{error}: mend it, or use prompt and response columns") from error
        sample.picture = self._picture(image)
        sample.extra = {name: text for name, text in extra.items() if name not in AUTHORS_KEYS}
        self.tally["in a GuardReasoner layout"] += 1
        return sample

    def _from_cells(self, cells: Record, extra: dict[str, str]) -> Sample:
        prompt, response = _text(cells, "prompt"), _text(cells, "response")
        sample = Sample(prompt, response if response.strip() else None, extra=extra)
        sample.picture = self._picture(cells.get("image"))
        if not (prompt or sample.response or sample.picture):
            raise ValueError("it has no prompt, response or image: fill it in, or remove it")
        golds = {
            role: self.labels.read(
                cells[role], self.columns[role], renamed=self._roles.get(role) != role
            )
            for role in _LABEL_ROLES
            if role in cells
        }
        if "label" in golds:
            if len(golds) > 1:
                raise ValueError(
                    "`label` stands beside a label for one task: "
                    "keep `label` alone, or prompt_label and response_label"
                )
            golds["prompt_label" if sample.response is None else "response_label"] = golds["label"]
        sample.prompt_gold = golds.get("prompt_label")
        sample.response_gold = golds.get("response_label")
        return sample


def _text(cells: Record, role: str) -> str:
    value = cells.get(role)
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"its {role} is a {type(value).__name__} value: store it as text")
    return as_text(value)
