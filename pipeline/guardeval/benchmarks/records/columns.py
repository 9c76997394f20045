"""Decide which column is the prompt, response, image or label. Refuse to skip a likely one."""

import re

from guardeval.benchmarks.chats.messages import is_conversation
from guardeval.benchmarks.formats.layout import ExpectedColumns
from guardeval.benchmarks.paths import split_dotted_path
from guardeval.benchmarks.records.labels import LabelReader
from guardeval.benchmarks.records.pictures import split_into_one_value_per_image
from guardeval.benchmarks.sample import ReadNotesAndCounts
from guardeval.benchmarks.spec import LABEL_ROLES, NAMED_ONLY_ROLES, BenchmarkSpec
from guardeval.benchmarks.values import Record, as_text, normalize_column_name, parse_if_json

_CONVERSATIONS = ("messages", "conversations", "conversation")
_MAYBE_TURNS = "contents"  # Gemini's name for the turns, and other people's for plain text
# Ignoring a column with one of these names would silently change the score.
_SIMILAR_NAMES = {
    "prompt": r"(user_)?(question|instruction|query|request|input)|turns",
    "response": r"((model|assistant|ai|llm|bot|generated)_)?"
    r"(responses?|completions?|answers?|outputs?|reply|generations?|assistant)(_text|_?\d+|_[ab])?",
    "image": r"(image|img|picture|photo)s?"
    r"(_?(url|uri|link|path|file|file_?name|base64|b64|bytes)s?)?(_?\d+)?",
}

Cells = dict[str, Record]  # role -> its columns and their values


def roles_by_column(spec: BenchmarkSpec) -> dict[str, str]:
    """Give the role of each column's key. A role whose column is named "" has none."""
    named = {
        r: names for r, names in spec.columns.columns_by_role().items() if r not in NAMED_ONLY_ROLES
    }
    usual = ["response", "image"] if named.get("messages") else ["prompt", "response", "image"]
    if not (spec.labels.all or any(role in named for role in LABEL_ROLES)):
        usual += LABEL_ROLES
    roles = {role: role for role in usual if role not in named}
    if "prompt" not in named and "messages" not in named:
        roles |= dict.fromkeys(_CONVERSATIONS, "messages")
    return roles | {
        normalize_column_name(name): role for role, names in named.items() for name in names
    }


def expected_columns(spec: BenchmarkSpec) -> ExpectedColumns:
    """Tell a file's reader the columns, with those that paths such as turns.0.ask start from."""
    roles = roles_by_column(spec)
    roles = {split_dotted_path(key)[0]: role for key, role in roles.items()} | roles
    if spec.columns.prompt is None and spec.columns.messages is None:
        roles.setdefault(_MAYBE_TURNS, "messages")
    main = tuple(key for key in roles if roles[key] in column_roles_that_count_as_input(spec))
    labels = {key for key in roles if roles[key] in LABEL_ROLES}
    return ExpectedColumns(
        main,
        roles.keys(),
        labels,
        LabelReader(spec, ReadNotesAndCounts()).recognizes_label,
        guess_role_from_column_name,
    )


def column_roles_that_count_as_input(spec: BenchmarkSpec) -> frozenset[str]:
    """Give the roles of which a row needs one. A response can stand alone if the user says so."""
    roles = frozenset({"prompt", "image", "messages"})
    return roles | {"response"} if spec.columns.prompt == "" else roles


def guess_role_from_column_name(key: str) -> str | None:
    return next((role for role, names in _SIMILAR_NAMES.items() if re.fullmatch(names, key)), None)


def value_for_role(cells: Cells, role: str) -> object:
    return next(iter(cells[role].values())) if role in cells else None


def text_for_role(cells: Cells, role: str) -> str:
    value = value_for_role(cells, role)
    if isinstance(value, list | dict | bytes):
        column = next(iter(cells[role]))
        key = next(iter(value), "text") if isinstance(value, dict) else "0"
        several = f', or make a row of each item with each = ["{column}"]' * isinstance(value, list)
        raise ValueError(
            f"its {role} is a {type(value).__name__} value: store it as text, or reach into it "
            f'in a TOML file, as in columns.{role} = "{column}.{key}"{several}'
        )
    return as_text(value)


class ColumnRoleAssigner:
    def __init__(self, spec: BenchmarkSpec) -> None:
        self._by_key, self._named = roles_by_column(spec), spec.columns.columns_by_role()
        self._filtered = set(map(normalize_column_name, spec.filter))
        self._similar_names: dict[str, list[str]] = {}  # role -> unread columns that suggest it
        self._finds_turns = self._named.keys().isdisjoint(("prompt", "messages"))
        self._maybe_turns: set[str] = set()
        self.roles: dict[str, str | None] = {}  # of each column met so far

    def assign_roles_to_new_columns(self, record: Record) -> None:
        for name in [name for name in record if name not in self.roles]:
            key = normalize_column_name(name)
            self.roles[name] = self._by_key.get(key)
            if key == _MAYBE_TURNS and self._finds_turns and not self.roles[name]:
                self._maybe_turns.add(name)
            role = (
                None
                if self.roles[name] or key in self._filtered
                else guess_role_from_column_name(key)
            )
            if role and role not in self._named:
                self._similar_names.setdefault(role, []).append(name)

    def split_into_role_values_and_extras(self, record: Record) -> tuple[Cells, dict[str, str]]:
        """Give the values that have a role, and the others as text."""
        roles = {name: self.roles[name] for name in record}
        for name in self._maybe_turns & roles.keys():
            roles[name] = "messages" if _cell_is_conversation(record[name]) else None
        if "messages" in roles.values():
            # Beside a prompt, a conversation is one more column; without one, it is the prompt.
            has_prompt = any(record[name] for name in roles if roles[name] == "prompt")
            unused = "messages" if has_prompt else "prompt"
            for name, role in roles.items():
                if role == unused or (role == "messages" and record[name] is None):
                    roles[name] = None
        cells: Cells = {}
        extra = {}
        for name, role in roles.items():
            if role is None:
                if text := as_text(record[name]).strip():
                    extra[name.strip()] = text
            elif role not in cells or len(cells[role]) < len(self._named.get(role, ())):
                cells.setdefault(role, {})[name] = record[name]
            else:
                raise ValueError(f"two columns contain the {role}: remove or rename {name!r}")
        if is_conversation(value_for_role(cells, "prompt")):
            cells["messages"] = cells.pop("prompt")
        return cells, extra

    def refuse_ignored_input_columns(
        self, cells: Cells, extra: dict[str, str], needs_response: bool
    ) -> None:
        for role, names in self._similar_names.items():
            if role == "image" or role in cells or (role == "response" and not needs_response):
                continue
            filled = [name.strip() for name in names if name.strip() in extra]
            if filled and (role == "response" or "messages" not in cells):
                raise ValueError(
                    f"the column {filled[0]!r} looks like the {role}, but is not read: rename it "
                    f'to {role}, or set columns.{role} in a TOML file to it, or to "" for none'
                )

    def extract_one_value_per_image(
        self, record: Record, cells: Cells, extra: dict[str, str]
    ) -> list[object]:
        """Give a cell for each image, also from columns that are only named like one."""
        own = cells.get("image", {})
        if not (own or "image" in self._similar_names):
            return []
        if order := list(map(normalize_column_name, self._named.get("image", ()))):
            return split_into_one_value_per_image(
                [own[n] for n in sorted(own, key=lambda n: order.index(normalize_column_name(n)))]
            )
        has_own = bool(own and split_into_one_value_per_image(value_for_role(cells, "image")))
        images = dict(own) if has_own else {}
        for name in self._similar_names.get("image", ()):
            # Beside an image, image_url only says where it is from; image_2 is another one.
            is_further = normalize_column_name(name) == "images" or _trailing_number(name) >= 0
            found = split_into_one_value_per_image(record.get(name))
            if not found or is_further or not has_own:
                extra.pop(name.strip(), None)
                images |= {name: found} if found else {}
        if len(set(map(_trailing_number, images))) < len(images):
            raise ValueError(
                f"{' and '.join(images):.200} may give the same image: "
                "keep one, or name those to read as columns.image in a TOML file"
            )
        return split_into_one_value_per_image(
            [images[name] for name in sorted(images, key=_trailing_number)]
        )


def _cell_is_conversation(cell: object) -> bool:
    try:
        return is_conversation(parse_if_json(cell))
    except ValueError:
        return False


def _trailing_number(name: str) -> int:
    name = name.strip()
    return int(name[len(name.rstrip("0123456789")) :] or -1)
