"""Read a benchmark straight from its source, with no shards written."""

import io
from collections.abc import Iterable, Iterator

from guardeval.benchmarks.identity import identities_and_specs_for_argument
from guardeval.benchmarks.inputs import InputFileTracker
from guardeval.benchmarks.records.reader import RecordReader
from guardeval.benchmarks.sample import BenchmarkRow, ImageBytes
from guardeval.benchmarks.sources.source import open_source
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import PlacedRecord


def stream_text_only_rows(argument: str) -> Iterator[BenchmarkRow]:
    """Yield the rows of what `--benchmark` takes, without their labels and images."""
    for _, spec in identities_and_specs_for_argument(argument):
        source = open_source(spec, (), InputFileTracker(io.StringIO()))
        yield from RecordReader(spec, source, None, only_text=True).iter_rows()


def source_record_per_row(spec: BenchmarkSpec, paths: Iterable[str]) -> Iterator[PlacedRecord]:
    """Yield the record behind each of a benchmark's rows, with a column for each of `paths`."""
    source = open_source(spec, (), InputFileTracker(io.StringIO()))
    reader = RecordReader(spec, source, ImageBytes, more_paths=paths)
    return (record for record, _ in reader.iter_rows_with_records())
