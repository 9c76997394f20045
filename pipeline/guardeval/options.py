"""Declaring an option once, for the commands, Python and Slurm.

An option is a field of a group, such as `Job` or `Rules`. Its type and `option(...)` give the flag
and its help, the Python keyword, the check of its value, and its words in a Slurm script.
"""

import difflib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin

from guardeval.errors import GuardevalError


@dataclass(frozen=True)
class Option:
    default: Any
    metavar: str  # empty for a flag, and for a Literal, whose values are shown
    help: str
    flag: str = ""  # by default from the name; "--output -o" gives two
    least: float = -math.inf
    most: float = math.inf
    writes: tuple[str, ...] = ()  # the endings of the file that it writes; "" for none
    repeatable: bool = False  # a tuple is so by itself
    heading: str = ""  # in --help; by default its group's
    # For a value with its own syntax. `parse` takes its own result too; `spell` undoes it.
    parse: Callable[[Any], Any] | None = None
    spell: Callable[[Any], Iterable[str]] | None = None
    # From the field:
    name: str = ""
    kind: Any = str  # of one value: bool, int, float, str, Path or a Literal

    def with_field_name_and_type(self, name: str, annotation: Any) -> "Option":
        """Complete the declaration with its field's name and type."""
        is_union = get_origin(annotation) in (UnionType, Union)
        kind = get_args(annotation)[0] if is_union else annotation
        repeatable = self.repeatable or (get_origin(kind) is tuple and not self.parse)
        kind = str if self.parse else get_args(kind)[0] if repeatable else kind
        flag = self.flag or f"--{name.replace('_', '-')}"
        return replace(self, name=name, flag=flag, kind=kind, repeatable=repeatable)

    def validate_and_convert(self, value: Any) -> Any:
        """Give the value in its field's type. None stands for the default."""
        if self.parse:
            return self.parse(self.default if value is None else value)
        if value is None:
            return self.default
        if self.repeatable:
            return tuple(map(self._validate_and_convert_single_value, ensure_list(value)))
        return self._validate_and_convert_single_value(value)

    def to_cli_arguments(self, value: Any) -> list[str]:
        """Spell the value as a command line does."""
        if value == self.validate_and_convert(None):
            return []
        if self.kind is bool:
            return [self.flag if value else f"--no-{self.flag[2:]}"]
        values = self.spell(value) if self.spell else ensure_list(value)
        return [f"{self.flag}={each}" for each in values]

    def _validate_and_convert_single_value(self, value: Any) -> Any:
        if self.kind in (str, Path):
            if isinstance(value, str | Path):
                return str(value) if self.kind is str else Path(value).expanduser()
            wanted = "a text or a path"
        elif self.kind in (int, float):
            is_number = isinstance(value, Integral if self.kind is int else Real)
            if is_number and self.least <= value <= self.most:
                return self.kind(value) if type(value) is not int else value
            wanted = (
                "a whole number" if self.kind is int else "a number"
            ) + self._describe_allowed_range()
        else:
            choices = get_args(self.kind) if get_origin(self.kind) is Literal else (True, False)
            if value in choices:
                return choices[choices.index(value)]
            wanted = f"one of {', '.join(map(str, choices))}"
        raise GuardevalError(f"{self.flag} is {value!r:.80}: give {wanted}.")

    def _describe_allowed_range(self) -> str:
        if self.most < math.inf:
            return f" from {self.least:g} to {self.most:g}"
        return f", {self.least:g} or more" if self.least > -math.inf else ""


def option(default: Any, metavar: str, help: str, **details: Any) -> Any:
    """Declare a field of a group, or a parameter of one command. `details` are `Option`'s."""
    return field(default=default, metadata={Option: Option(default, metavar, help, **details)})


def option_from_field(
    each: Field[Any], name: str, annotation: Any, heading: str = "Options"
) -> Option:
    found: Option = each.metadata[Option]
    return replace(found, heading=found.heading or heading).with_field_name_and_type(
        name, annotation
    )


@dataclass(frozen=True)
class Options:
    """A group of options. Making one checks its values."""

    HEADING: ClassVar[str] = "Options"  # in --help, over the fields that this class itself declares

    def __post_init__(self) -> None:
        for each in self.declared_options():
            object.__setattr__(self, each.name, each.validate_and_convert(getattr(self, each.name)))

    @classmethod
    def declared_options(cls, without: Collection[str] = ()) -> list[Option]:
        """List the group's options, its own before those that it inherits."""
        found = {each.name: each for each in fields(cls) if each.metadata}
        return [
            option_from_field(found[name], name, annotation, group.HEADING)
            for group in cls.__mro__
            if issubclass(group, Options)
            for name, annotation in vars(group).get("__annotations__", {}).items()
            if name in found and name not in without
        ]

    def with_options_popped_from_keywords(
        self, keywords: dict[str, Any], without: Collection[str] = ()
    ) -> Self:
        """Set this group's options from the keywords, and remove them there."""
        names = [each.name for each in self.declared_options(without) if each.name in keywords]
        return replace(self, **{name: keywords.pop(name) for name in names})

    def to_cli_arguments(self) -> list[str]:
        """Spell the options that differ from their defaults, as a command line does."""
        return [
            word
            for each in self.declared_options()
            for word in each.to_cli_arguments(getattr(self, each.name))
        ]


def refuse_unknown_keywords(keywords: Mapping[str, Any], *groups: Options) -> None:
    """Refuse the keywords that no group has taken."""
    for name in keywords:
        known = [
            each.name for group in groups for each in group.declared_options() if each.name != name
        ]
        near = difflib.get_close_matches(name, known, n=1)
        fix = f"did you mean {near[0]}?" if near else "leave it out."
        raise GuardevalError(f"{name} is not an option here: {fix}")


def ensure_list(value: Any) -> list[Any]:
    """Give a list of one value, or of several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
