"""The prepare stage's entry point."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.benchmarks.catalog import SUITE_FILES, suite_files_named
from pipeline.benchmarks.local import find_copies
from pipeline.benchmarks.shards import PreparedDataset
from pipeline.errors import GuardevalError


def prepare(benchmarks: Sequence[str], source: Path | None) -> list[PreparedDataset]:
    named = [file for name in benchmarks for file in suite_files_named(name)]
    if source is None or not all(map(suite_files_named, benchmarks)):
        raise GuardevalError("Only the suite's benchmarks are read so far, and only with --source.")
    files = [file for file in SUITE_FILES if file in named or not benchmarks]
    return [copy.prepare() for copy in find_copies(files, source)]
