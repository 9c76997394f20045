"""A split of a dataset on the Hub, or of a local copy of one, as a stream of records."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import HfFileSystem
from huggingface_hub.errors import GatedRepoError

from guardeval.benchmarks.formats.files import (
    BATCH_ROWS,
    class_label_names_by_column,
    read_records_from_file,
    with_class_ids_replaced_by_names,
    without_arrow_nulls_in_chat_turns,
)
from guardeval.benchmarks.formats.layout import SUFFIXES
from guardeval.benchmarks.formats.text import suffix_without_compression
from guardeval.benchmarks.records.columns import expected_columns
from guardeval.benchmarks.sample import ReadNotesAndCounts
from guardeval.benchmarks.sources.hub import (
    call_hub_with_retries,
    download_file,
    import_datasets_without_telemetry,
)
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import PlacedRecord
from guardeval.errors import GuardevalError


class HubSplitReader:
    def __init__(self, spec: BenchmarkSpec, path: str, commit: str | None) -> None:
        """Open the Hub's dataset of that name at a commit, or a folder with none."""
        self._spec, self._commit = spec, commit
        self._builder = self._call_hub_or_explain_failure(
            lambda: import_datasets_without_telemetry().load_dataset_builder(
                path, spec.config, revision=commit
            )
        )
        splits = [str(split) for split in self._builder.config.data_files]
        self.name = spec.split or (splits[0] if len(splits) == 1 else "test")
        if self.name not in splits:
            raise GuardevalError(
                f"{spec.hub} has no split {self.name!r}: "
                f"set split to one of {', '.join(splits)} in a TOML file."
            )
        self.files: list[str] = list(self._builder.config.data_files[self.name])

    def iter_records(self, log: ReadNotesAndCounts) -> Iterator[PlacedRecord]:
        # A zip file may be an image folder, which is for `datasets` to read.
        paths = list(map(Path, self.files))
        tables = all(
            p.suffix.lower() != ".zip" and suffix_without_compression(p) in SUFFIXES for p in paths
        )
        return (
            self._records_from_table_files(log) if tables else self._records_via_datasets_library()
        )

    def _records_from_table_files(self, log: ReadNotesAndCounts) -> Iterator[PlacedRecord]:
        """Read the files here: `datasets` fetches every split, and reads 007 in a CSV as 7."""
        features = self._builder.info.features
        classes = class_label_names_by_column(features.to_dict()) if features else {}
        for file in self.files:
            path = self._download(file) if self._commit else Path(file)
            # A Parquet file may name its classes itself, and then they are text already.
            for place, record in read_records_from_file(
                path, self._spec, expected_columns(self._spec), log
            ):
                yield f"{place} of {path.name}", with_class_ids_replaced_by_names(record, classes)

    def _download(self, file: str) -> Path:
        found = self._call_hub_or_explain_failure(lambda: HfFileSystem().resolve_path(file))
        return download_file(found.repo_id, found.path, found.revision)

    def _records_via_datasets_library(self) -> Iterator[PlacedRecord]:
        self._call_hub_or_explain_failure(self._builder.download_and_prepare)
        dataset = self._builder.as_dataset(self.name)
        features = dataset.features.to_dict()
        classes = class_label_names_by_column(features)
        images = [name for name, kind in features.items() if kind.get("_type") == "Image"]
        batches = dataset.with_format("arrow").iter(BATCH_ROWS)
        for number, record in enumerate((row for b in batches for row in b.to_pylist()), 1):
            if self._builder.name == "imagefolder":  # its images are the files just downloaded
                for image in filter(None, map(record.get, images)):
                    image["bytes"] = image["bytes"] or _read_downloaded_file_bytes(image["path"])
                    image["path"] = Path(image["path"].partition("::")[0]).name
            yield (
                f"row {number}",
                with_class_ids_replaced_by_names(
                    without_arrow_nulls_in_chat_turns(record), classes
                ),
            )

    def _call_hub_or_explain_failure(self, request: Callable[[], Any]) -> Any:
        datasets = import_datasets_without_telemetry()

        def request_or_explain_failure() -> Any:
            try:
                return request()
            except (datasets.exceptions.DatasetsError, ValueError, RuntimeError) as error:
                if isinstance(error.__cause__, GatedRepoError):
                    raise error.__cause__ from None
                cause = " ".join(str(error.__cause__ or error).split())
                raise GuardevalError(
                    f"`datasets` cannot load {self._spec.hub} ({cause:.300}): run `hf auth login` "
                    "if it is gated, or set its config in a TOML file."
                ) from error

        return call_hub_with_retries(str(self._spec.hub), request_or_explain_failure)


def _read_downloaded_file_bytes(path: str) -> bytes:
    """Read a path, which may lead into an archive: zip://cat.png::/cache/images.zip."""
    with import_datasets_without_telemetry().utils.file_utils.xopen(path, "rb") as file:
        return bytes(file.read())
