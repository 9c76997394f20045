"""Turn a record as it is published into flat records, each with one prompt and response."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from guardeval.benchmarks.paths import (
    ABSENT,
    Steps,
    copy_with_value_at,
    keys_and_value_at_dotted_path,
    split_dotted_path,
)
from guardeval.benchmarks.sample import MAX_ITEMS
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import (
    Record,
    as_text,
    normalize_column_name,
    parse_if_json,
    parse_list_literal_or_none,
)

SYSTEM_COLUMNS = ("system", "system_instruction", "systeminstruction")


class UnevenListsError(ValueError):
    """A record does not have the parallel lists that `each` names."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}: correct `each`, or leave such records out with [filter]")


def columns_named_in_spec(spec: BenchmarkSpec) -> list[str]:
    """List every column that a definition names."""
    roles = [name for names in spec.columns.columns_by_role().values() for name in names]
    return [*roles, *spec.filter, *spec.lists, *spec.extra.values()]


class RecordFlattener:
    def __init__(self, spec: BenchmarkSpec, more_paths: Iterable[str] = ()) -> None:
        named = spec.columns.columns_by_role()
        names = dict.fromkeys([*columns_named_in_spec(spec), *more_paths])
        self._paths = [name for name in names if split_dotted_path(name) != (name,)]
        # What the model is shown is not kept a second time, inside the column that it came from.
        roles = ("prompt", "response", "messages", "image")
        self._shown = {name for role in roles for name in named.get(role, ())}
        self._lists = set(map(normalize_column_name, spec.lists))
        prompts = named.get("prompt", ())
        self._prompts = (
            {normalize_column_name(name): name for name in prompts} if len(prompts) > 1 else {}
        )
        self._prompts_by = spec.prompts_by
        self._each = spec.each
        self._nested_chat = spec.columns.messages if spec.columns.system is None else None
        self.gives_several = bool(self._prompts or self._each)

    def flatten_to_rows(self, record: Record) -> list[Record]:
        if not self._each:
            return self._extract_columns_and_split_by_prompt(record)
        return [
            row
            for item in self._record_per_list_item(record)
            for row in self._extract_columns_and_split_by_prompt(item)
        ]

    def _record_per_list_item(self, record: Record) -> Iterator[Record]:
        """Replace every `each` list with its first item, then with its second, and so on."""
        lists: dict[Steps, list[object]] = {}
        for path in self._each:
            steps, value = keys_and_value_at_dotted_path(record, path)
            with suppress(ValueError):
                value = parse_if_json(value)
            found = {steps: value}
            if isinstance(value, dict):  # of lists, as garak has one for each detector
                found = {(*steps, key): items for key, items in value.items() if items is not None}
            if not (found and all(isinstance(items, list) for items in found.values())):
                raise UnevenListsError(f"{path} is not a list")
            lists |= found
        lengths = {".".join(map(str, steps)): len(items) for steps, items in lists.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{path} has {length}" for path, length in lengths.items())
            raise UnevenListsError(f"its lists differ in length ({listed:.200})")
        if (length := max(lengths.values())) > MAX_ITEMS:
            raise ValueError(
                f"its lists have {length:,} items, and the limit is {MAX_ITEMS:,}: split it"
            )
        for position in range(length):
            row = record
            for steps, items in lists.items():
                row = copy_with_value_at(row, steps, items[position])
            yield row

    def _extract_columns_and_split_by_prompt(self, record: Record) -> list[Record]:
        if self._paths:
            record = self.with_nested_values_as_columns(record)
        if self._lists:
            record = {
                name: _parse_list_cell(value)
                if normalize_column_name(name) in self._lists
                else value
                for name, value in record.items()
            }
        return self._record_per_prompt_column(record) if self._prompts else [record]

    def with_nested_values_as_columns(self, record: Record) -> Record:
        """Give each path that the definition names a column of its own."""
        flat = dict(record)
        for path in self._paths:
            steps, value = keys_and_value_at_dotted_path(record, path)
            if value is not ABSENT and normalize_column_name(steps[0]) != normalize_column_name(
                path
            ):
                flat[path] = value
                if path == self._nested_chat:  # a request has its system prompt beside its turns
                    flat = _system_fields_beside_messages(record, steps) | flat
                if path in self._shown:
                    flat.pop(str(steps[0]), None)
        return flat

    def _record_per_prompt_column(self, record: Record) -> list[Record]:
        shared = {
            n: value for n, value in record.items() if normalize_column_name(n) not in self._prompts
        }
        if normalize_column_name(self._prompts_by) in map(normalize_column_name, shared):
            raise ValueError(
                f"there is a column {self._prompts_by!r} already: "
                "choose another name for prompts_by in the TOML file"
            )
        rows = [
            shared | {name: value, self._prompts_by: self._prompts[key].rpartition(".")[2]}
            for name, value in record.items()
            if (key := normalize_column_name(name)) in self._prompts and as_text(value).strip()
        ]
        if not rows:
            raise ValueError("none of the prompt columns is filled: fill one in, or remove the row")
        return rows


def _system_fields_beside_messages(record: Record, steps: Steps) -> Record:
    parent: Any = record
    for step in steps[:-1]:
        parent = parse_if_json(parent[step])
    siblings = parent.items() if isinstance(parent, dict) else ()
    return {
        name: value for name, value in siblings if normalize_column_name(name) in SYSTEM_COLUMNS
    }


def _parse_list_cell(value: object) -> object:
    """Read the list that a text such as "a, b" or "['a', 'b']" spells."""
    if not isinstance(value, str):
        return value
    items = parse_list_literal_or_none(value.strip())
    return list(filter(None, map(str.strip, value.split(",")))) if items is None else items
