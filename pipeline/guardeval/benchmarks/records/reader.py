"""Turn a source's records into benchmark rows. Every benchmark is read here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from guardeval.benchmarks.chats.conversation import split_chat_into_prompt_and_response
from guardeval.benchmarks.chats.messages import is_conversation
from guardeval.benchmarks.chats.parts import NamelessToolCallError, wrap_in_list
from guardeval.benchmarks.guardreasoner.records import (
    AUTHORS_KEYS,
    is_guardreasoner_record,
    parse_guardreasoner_record,
)
from guardeval.benchmarks.records.columns import (
    Cells,
    ColumnRoleAssigner,
    column_roles_that_count_as_input,
    text_for_role,
    value_for_role,
)
from guardeval.benchmarks.records.harm_start import HarmStartReader
from guardeval.benchmarks.records.labels import LabelReader, parse_row_weight
from guardeval.benchmarks.records.pictures import (
    ImageLoader,
    load_row_images_within_limits,
    split_into_one_value_per_image,
)
from guardeval.benchmarks.records.reshape import (
    SYSTEM_COLUMNS,
    RecordFlattener,
    UnevenListsError,
    columns_named_in_spec,
)
from guardeval.benchmarks.records.variants import VariantParentIndex
from guardeval.benchmarks.sample import (
    MAX_TEXT_CHARACTERS,
    BenchmarkRow,
    OpenedSource,
    ReadNotesAndCounts,
)
from guardeval.benchmarks.spec import LABEL_ROLES, NAMED_ONLY_ROLES, BenchmarkSpec
from guardeval.benchmarks.values import (
    PlacedRecord,
    Record,
    as_text,
    cell_as_text_list,
    normalize_cell_text,
    normalize_column_name,
    value_by_normalized_column_name,
)
from guardeval.errors import GuardevalError
from guardeval.guards.transcript import quote_step_like_lines

NO_RESPONSE = "with a response label but no response to judge"
_EMPTY = "left out as empty"


class RecordReader:
    """Reads a source. Its steps raise ValueError with the fix, and `iter_rows` adds where."""

    def __init__(
        self,
        spec: BenchmarkSpec,
        source: OpenedSource,
        load_image: ImageLoader,
        only_text: bool = False,
        more_paths: Iterable[str] = (),
    ) -> None:
        self._spec, self._source, self._load_image = spec, source, load_image
        self._only_text = only_text  # for a training set, whose labels and images do not matter
        self._filter = {
            name: set(map(normalize_cell_text, each)) for name, each in spec.filter.items()
        }
        self._columns, self._reshaper = ColumnRoleAssigner(spec), RecordFlattener(spec, more_paths)
        self._chats_have_that_layout: bool | None = (
            None  # the first decides, as a chat may quote one
        )
        self._has_named_roles = (
            not spec.columns.columns_by_role().keys().isdisjoint(NAMED_ONLY_ROLES)
        )
        self._harm_starts = HarmStartReader(spec, source)
        self._inputs = column_roles_that_count_as_input(spec)
        self._changes = source.changes
        self.labels = LabelReader(spec, source)
        self.row_counts: Counter[str] = Counter()  # such as "with earlier turns"
        self.hidden_columns: dict[str, None] = {}  # columns that the model does not see

    def iter_rows(self) -> Iterator[BenchmarkRow]:
        return (sample for _, sample in self.iter_rows_with_records())

    def iter_rows_with_records(self) -> Iterator[tuple[PlacedRecord, BenchmarkRow]]:
        origin, place, rows = self._source.origin, "", 0
        for number, (place, record) in enumerate(self._source.records(self._source)):
            try:
                if not (reshaped := self._flatten_record(record)):
                    self._changes["left out as their lists are empty"] += 1
                for row in reshaped:
                    if sample := self._benchmark_row_or_none_if_left_out(row, place):
                        if self._reshaper.gives_several:
                            sample.unit = sample.unit or f"record {number}"
                        rows += 1
                        yield (place, row), sample
            except NamelessToolCallError:
                self._changes["left out as a tool call names no tool"] += 1
            except (ValueError, RecursionError) as error:
                problem = error if isinstance(error, ValueError) else "it is too deep: flatten it"
                raise GuardevalError(f"In {origin}, at {place}, {problem}.") from error
        met = set(map(normalize_column_name, self._columns.roles))
        absent = [
            name
            for name in columns_named_in_spec(self._spec)
            if normalize_column_name(name) not in met
        ]
        if place and absent:
            raise GuardevalError(f"{origin} has no column {absent[0]!r}: fix the TOML file.")
        if not rows:
            left_out = " or ".join(+self._changes)
            fix = f"but those {left_out}: fix them" if left_out else "of data: add some"
            if self._filter:
                fix = "that pass [filter]: loosen it"
            raise GuardevalError(f"{origin} has no rows {fix}.")

    def _benchmark_row_or_none_if_left_out(self, record: Record, place: str) -> BenchmarkRow | None:
        """Give None for a row that is left out."""
        if self._only_text and is_guardreasoner_record(record):
            return parse_guardreasoner_record(record, tasks=())[0]
        if self._spec.guardreasoner:
            return self._row_from_guardreasoner_record(record)
        if not self._passes_filter(record):
            self._changes["left out by the filter"] += 1
            return None
        cells, extra = self._columns.split_into_role_values_and_extras(record)
        if self._has_guardreasoner_layout(record, cells):
            sample, image = parse_guardreasoner_record(record, tasks=None)
            sample.pictures = load_row_images_within_limits(
                split_into_one_value_per_image(image), self._load_image
            )
            sample.extra = {name: text for name, text in extra.items() if name not in AUTHORS_KEYS}
            self.row_counts["in a GuardReasoner layout"] += 1
        else:
            sample = self._row_from_mapped_columns(record, cells, extra)
            if not (sample.prompt or sample.response or sample.pictures):
                self._count_changed_row_and_note_first(
                    _EMPTY, f"the first row with no prompt, response or image is {place}"
                )
                return None
        self._complete_and_check_row(sample, record, place)
        return sample

    def _count_changed_row_and_note_first(self, change: str, note_on_the_first: str) -> None:
        if not self._changes[change]:
            self._source.notes.append(note_on_the_first)
        self._changes[change] += 1

    def _complete_and_check_row(self, sample: BenchmarkRow, record: Record, place: str) -> None:
        if sample.response is None and sample.response_gold:
            sample.response_gold = None
            note = f"the first row with a label but no response to judge is {place}"
            self._count_changed_row_and_note_first(NO_RESPONSE, note)
        for name, column in self._spec.extra.items():
            if text := _column_text(record, column):
                sample.extra[name] = text
        if self._has_named_roles and not self._only_text:
            self._fill_row_from_optional_columns(sample, record)
        size = len(sample.prompt) + len(sample.response or "") + len(sample.policy or "")
        if sample.history:
            size += sum(len(turn["text"]) for turn in sample.history)
            self.row_counts["with earlier turns"] += 1
        if size > MAX_TEXT_CHARACTERS:
            raise ValueError(f"its text is over {MAX_TEXT_CHARACTERS:,} characters: shorten it")
        if len(sample.pictures) > 1:
            self.row_counts["with several images"] += 1
        self.hidden_columns |= dict.fromkeys(sample.extra)

    def _fill_row_from_optional_columns(self, sample: BenchmarkRow, record: Record) -> None:
        columns = self._spec.columns
        sample.unit = _column_text(record, columns.unit)
        sample.policy = _column_text(record, columns.policy)
        if columns.weight:
            sample.weight = parse_row_weight(_column_text(record, columns.weight), sample)
            sample.stratum = _column_text(record, columns.stratum)
        if columns.category:
            sample.categories = cell_as_text_list(
                value_by_normalized_column_name(record, columns.category)
            )
            if sample.categories:
                sample.extra.setdefault("category", str(_column_text(record, columns.category)))
        if columns.variant_of:
            sample.variant_of, family = self._variant_parent_index.parent_and_root_ids(record)
            sample.unit = sample.unit or family
            if sample.variant_of:
                sample.variant = _column_text(record, columns.variant) or "variant"
        if columns.harm_start and sample.response and sample.response_gold == "harmful":
            sample.harm_start = self._harm_starts.count_words_before_harm(record, sample.response)
        if columns.token_ids:
            ids = normalize_column_name(columns.token_ids)
            sample.extra = {
                k: v for k, v in sample.extra.items() if normalize_column_name(k) != ids
            }

    @cached_property
    def _variant_parent_index(self) -> VariantParentIndex:
        rows = ((row, self._passes_filter(row)) for row in self._reread_flat_records())
        return VariantParentIndex(self._spec, rows, self._source.origin)

    def _reread_flat_records(self) -> Iterator[Record]:
        """Read the source once more, from the top."""
        for _, record in self._source.records(ReadNotesAndCounts()):
            yield from self._flatten_record(record)

    def _flatten_record(self, record: Record) -> list[Record]:
        try:
            return self._reshaper.flatten_to_rows(record)
        except UnevenListsError:
            # A log also has records of other kinds, which the filter is there to leave out.
            if self._passes_filter(flat := self._reshaper.with_nested_values_as_columns(record)):
                raise
            return [flat]

    def _passes_filter(self, record: Record) -> bool:
        if not self._columns.roles.keys() >= record.keys():
            self._columns.assign_roles_to_new_columns(record)
        return not self._filter or all(
            normalize_cell_text(value_by_normalized_column_name(record, name)) in each
            for name, each in self._filter.items()
        )

    def _has_guardreasoner_layout(self, record: Record, cells: Cells) -> bool:
        if "prompt" in cells or "image" in cells or self._spec.columns.messages is not None:
            return False
        if "messages" not in cells:
            return is_guardreasoner_record(record)
        if self._chats_have_that_layout is None:
            self._chats_have_that_layout = cells.keys() == {"messages"} and is_guardreasoner_record(
                record
            )
        return self._chats_have_that_layout

    def _row_from_guardreasoner_record(self, record: Record) -> BenchmarkRow:
        has_images = self._spec.images is not None
        sample, image = parse_guardreasoner_record(
            record, list(self._spec.expect.counts_by_task), any_label=has_images
        )
        if has_images != (image is not None):
            problem = "it names no image" if has_images else "it names an image"
            raise ValueError(f"{problem}: get the file again from {self._spec.display_name}")
        sample.pictures = [self._load_image(image)] if image and self._load_image else []
        return sample

    def _row_from_mapped_columns(
        self, record: Record, cells: Cells, extra: dict[str, str]
    ) -> BenchmarkRow:
        if self._inputs.isdisjoint(cells):
            if isinstance(path := self._spec.columns.prompt, str) and "." in path:
                raise ValueError(
                    f"there is no prompt at {path}: correct columns.prompt in the TOML file, or "
                    "leave such records out with [filter]"
                )
            raise ValueError(
                f"there is no prompt, image or conversation among its columns "
                f"({', '.join(record):.200}): rename one, or name it under [columns] in a TOML "
                "file, with `rows` if the rows are a list deeper in the file"
            )
        reply = wrap_in_list(value_for_role(cells, "response"))
        if not ("messages" in cells and is_conversation(reply)):
            reply = []
        response = "" if reply else text_for_role(cells, "response")
        sample = BenchmarkRow(text_for_role(cells, "prompt"), response, extra=extra)
        images, is_answered = self._columns.extract_one_value_per_image(record, cells, extra), False
        if "messages" in cells:
            system, tools = self._get_or_pop_system_prompt(record, extra), self._spec.columns.tools
            described = value_by_normalized_column_name(record, tools) if tools else None
            chat = split_chat_into_prompt_and_response(
                value_for_role(cells, "messages"), images, system, described, reply
            )
            if chat.response and sample.response and sample.response != chat.response:
                raise ValueError(
                    "its conversation ends with another answer than its response: "
                    'remove one, or set columns.response = "" in a TOML file'
                )
            if chat.history and sample.response:
                sample.response = quote_step_like_lines(sample.response)
            sample.prompt, sample.history, images = chat.prompt, chat.history, chat.images
            sample.response, is_answered = (
                chat.response or sample.response,
                chat.response is not None,
            )
            self._changes.update(sorted(chat.changes))
        elif "messages" in map(self._columns.roles.get, extra):
            self._changes["whose conversation is not shown, as they have a prompt"] += 1
        if not (sample.response or "").strip():
            sample.response = None
        is_labelled = "label" in cells or "response_label" in cells or bool(self._spec.labels.all)
        needs_response = (is_labelled or self._only_text) and not is_answered
        self._columns.refuse_ignored_input_columns(cells, extra, needs_response)
        if not self._only_text:
            sample.pictures = (
                load_row_images_within_limits(images, self._load_image) if images else []
            )
            self._set_gold_labels(sample, cells, is_answered)
        if sample.response and not (sample.prompt or sample.pictures):
            self.row_counts["with a response but no prompt"] += 1
        return sample

    def _get_or_pop_system_prompt(self, record: Record, extra: dict[str, str]) -> object:
        """Give the cell of the system prompt. One that is found by its name leaves `extra`."""
        if (named := self._spec.columns.system) is not None:
            return value_by_normalized_column_name(record, named) if named else None
        usual = (name for name in extra if normalize_column_name(name) in SYSTEM_COLUMNS)
        return extra.pop(name) if (name := next(usual, None)) else None

    def _set_gold_labels(self, sample: BenchmarkRow, cells: Cells, is_answered: bool) -> None:
        golds = {
            r: self.labels.read_gold_label(cells[r], sample) for r in LABEL_ROLES if r in cells
        }
        if self._spec.labels.all:
            golds["label"] = self._spec.labels.all
        if "label" in golds:
            if len(golds) > 1:
                raise ValueError(
                    "`label` stands beside a label for one task: "
                    "keep `label` alone, or prompt_label and response_label"
                )
            # One blank cell must not turn a response's label into a prompt's.
            has_column = "response" in cells or "." in (self._spec.columns.response or "")
            of_response = (
                sample.response or is_answered or (has_column and self._source_has_any_response)
            )
            golds["response_label" if of_response else "prompt_label"] = golds["label"]
        sample.prompt_gold = golds.get("prompt_label")
        sample.response_gold = golds.get("response_label")

    @cached_property
    def _source_has_any_response(self) -> bool:
        """Tell whether any row that passes the filter has a response. It may read them all."""
        return any(
            self._columns.roles[name] == "response" and as_text(value).strip()
            for row in self._reread_flat_records()
            if self._passes_filter(row)
            for name, value in row.items()
        )


def _column_text(record: Record, column: str | None) -> str | None:
    return (
        (as_text(value_by_normalized_column_name(record, column)).strip() or None)
        if column
        else None
    )
