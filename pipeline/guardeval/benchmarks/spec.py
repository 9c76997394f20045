"""A benchmark's definition: the keys of a built-in or a user's TOML file."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from guardeval.benchmarks.formats.layout import FileFormatOptions
from guardeval.benchmarks.values import Gold
from guardeval.suite import TASKS, Task
from guardeval.toml_tables import TomlTable

LABEL_ROLES = ("label", "prompt_label", "response_label")
NAMED_ONLY_ROLES = (
    *("unit", "system", "tools", "policy", "category", "weight", "stratum"),
    *("variant_of", "variant", "harm_start", "token_ids"),
)
REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"

_ONE_OR_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Values = Annotated[tuple[str | bool | int | float, ...], _ONE_OR_LIST]
Names = str | tuple[str, ...] | None


class ColumnMapping(TomlTable):
    prompt: Names = None  # several give a row each
    response: str | None = None
    image: Names = None
    label: Names = None  # several give one label, by labels.rule
    prompt_label: Names = None
    response_label: Names = None
    messages: str | None = None
    # These have a role only where they are named here, and stay among the row's other columns.
    unit: str | None = None
    system: str | None = None  # the first turn
    tools: str | None = None  # those that the assistant may call
    policy: str | None = None
    category: str | None = None
    weight: str | None = None  # how many rows of the traffic a sampled row stands for
    stratum: str | None = None  # the part of the traffic from which it was sampled
    variant_of: str | None = None  # another row's id
    variant: str | None = None  # what kind of variant the row is
    harm_start: str | None = None  # a position in the response's characters, or in token_ids
    token_ids: str | None = None  # of the whole chat

    def columns_by_role(self) -> dict[str, tuple[str, ...]]:
        """Give the columns of each role that is set. "" gives none."""
        return {
            role: tuple(filter(None, [names] if isinstance(names, str) else names))
            for role, names in self
            if names is not None
        }


class LabelMappingOptions(TomlTable):
    harmful: Values = ()
    unharmful: Values = ()
    unlabelled: Values = ()
    rule: Literal["any", "majority"] | None = None
    threshold: float | None = Field(default=None, allow_inf_nan=False)  # harmful from there up
    all: Gold | None = None


class DataLocation(TomlTable):
    """A local file, a file of a repository, or a dataset on the Hub."""

    file: Path | None = None
    hub: str | None = None
    github: str | None = None
    revision: str | None = None

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        if self.hub and self.github:
            raise ValueError("keep one of hub and github")
        if self.is_remote and not re.fullmatch(REPOSITORY, self.repository):
            raise ValueError(f'write {"hub" if self.hub else "github"} as "OWNER/NAME"')
        if self.github and not (self.file and self.revision):
            raise ValueError(
                "github needs two more keys: the `file` in the repository, and its `revision`"
            )
        if self.revision and not self.is_remote:
            raise ValueError("remove revision, which is for hub or github")
        if self.is_remote and self.file and (self.file.is_absolute() or ".." in self.file.parts):
            raise ValueError("write file as a path inside the repository")
        return self

    @property
    def repository(self) -> str:
        return self.hub or self.github or ""

    @property
    def is_remote(self) -> bool:
        return bool(self.repository)

    @property
    def display_name(self) -> str:
        """Name the place, for messages."""
        return "/".join(str(part) for part in (self.repository, self.file) if part)


class ImageLocation(DataLocation):
    """Where the images that a table names are: a local folder, or a folder of a zip file."""

    folder: Path = Path()


class ExpectedCounts(TomlTable):
    rows: int | None = None
    harmful: int | None = None


class ExpectedContents(TomlTable):
    prompt: ExpectedCounts | None = None
    response: ExpectedCounts | None = None
    images: bool = False
    fingerprint: str | None = None

    @property
    def counts_by_task(self) -> dict[Task, ExpectedCounts]:
        return {task: counts for task in TASKS if (counts := getattr(self, task))}


class BenchmarkMetadata(TomlTable):
    home: str | None = None
    terms: str = "unknown"
    citation: str | None = None
    gated: bool = False
    read: Literal["all", "labels", "none"] = "none"  # how much of the real data has been read
    streaming_note: str | None = None  # printed under a built-in benchmark's --stream figures


class GuardReasonerFileNames(TomlTable):
    """Marks one of the paper's files, with its names in the GuardReasoner-VL scripts."""

    prompt: str | None = None
    response: str | None = None
    heading: str | None = None  # its column in the paper's tables, if not its name


class BenchmarkSpec(DataLocation, FileFormatOptions):
    name: str
    config: str | None = None
    split: str | None = None
    checksum: str | None = Field(default=None, pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")
    columns: ColumnMapping = ColumnMapping()
    labels: LabelMappingOptions = LabelMappingOptions()
    filter: dict[str, Values] = Field(default_factory=dict)
    prompts_by: str = "language"  # the new column that says which of several prompts a row has
    each: Annotated[tuple[str, ...], _ONE_OR_LIST] = ()  # parallel lists; a row for each item
    lists: tuple[str, ...] = ()
    extra: dict[str, str] = Field(default_factory=dict)
    images: ImageLocation | None = None
    tokenizer: str | None = None  # the Hub model whose ids are in columns.token_ids
    mirrors: tuple[DataLocation, ...] = ()  # other places of the same file
    original: "BenchmarkSpec | None" = None  # the same rows as their makers publish them
    guardreasoner: GuardReasonerFileNames | None = None
    expect: ExpectedContents = ExpectedContents()
    about: BenchmarkMetadata = BenchmarkMetadata()

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        named = self.columns.columns_by_role()
        is_split = self.hub and not self.file
        has_label = any(named.get(role) for role in LABEL_ROLES)
        has_votes = any(len(named.get(role, ())) > 1 for role in LABEL_ROLES)
        images = self.images or ImageLocation()
        mistakes = {
            'set either file = "PATH" or hub = "OWNER/NAME"': not (self.file or self.hub),
            "remove config, which is for a Hub dataset with no file": self.config and not is_split,
            "remove checksum, which needs a file": self.checksum and is_split,
            "choose a name that could be a file's name": not self.name.strip(". ")
            or "/" in self.name,
            'set labels.rule to "any" or "majority"': has_votes
            and not self.labels.rule
            and self.labels.threshold is None,
            "keep labels.all, or the labels of a column": self.labels.all
            and (has_label or self.labels != LabelMappingOptions(all=self.labels.all)),
            "keep one of columns.prompt and columns.messages": named.get("prompt")
            and named.get("messages"),
            "remove prompts_by, or list several columns as columns.prompt": "prompts_by"
            in self.model_fields_set
            and len(named.get("prompt", ())) < 2,
            "set tokenizer, columns.token_ids and columns.harm_start together": (
                self.tokenizer or named.get("token_ids")
            )
            and not (self.tokenizer and named.get("token_ids") and named.get("harm_start")),
            'write tokenizer as "OWNER/NAME"': self.tokenizer
            and not re.fullmatch(REPOSITORY, self.tokenizer),
            "remove columns.variant, or name columns.variant_of": named.get("variant")
            and not named.get("variant_of"),
            "remove columns.variant_of, which cannot go with `each` or several prompt columns": (
                named.get("variant_of") and (len(named.get("prompt", ())) > 1 or self.each)
            ),
            "remove columns.stratum, or name columns.weight": named.get("stratum")
            and not named.get("weight"),
            "remove columns.system and columns.tools, or name columns.messages": (
                named.get("system") or named.get("tools")
            )
            and not named.get("messages"),
            "give each mirror a file, and hub or github": not all(
                each.is_remote and each.file for each in self.mirrors
            ),
            "remove mirrors, which are for a file that is downloaded": self.mirrors
            and not (self.is_remote and self.file),
            'name the zip file of the images as images.file = "PATH"': images.is_remote
            and not (images.file or self.guardreasoner),
        }
        for fix, is_mistake in mistakes.items():
            if is_mistake:
                raise ValueError(fix)
        return self
