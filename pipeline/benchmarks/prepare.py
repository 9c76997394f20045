"""The prepare stage's entry point."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.benchmarks.own.benchmark import prepare_own
from pipeline.benchmarks.own.spec import Spec, read_spec
from pipeline.benchmarks.published.catalog import SUITE_FILES, suite_files_named
from pipeline.benchmarks.published.download import prepare_download
from pipeline.benchmarks.published.local import find_copies
from pipeline.benchmarks.shards import PreparedDataset
from pipeline.errors import GuardevalError
from pipeline.terminal import say


def prepare(benchmarks: Sequence[str], source: Path | None) -> list[PreparedDataset]:
    """The paper's benchmarks in its order, then the user's own. No names mean all eleven."""
    named = [file for name in benchmarks for file in suite_files_named(name)]
    files = [file for file in SUITE_FILES if file in named or not benchmarks]
    specs = _distinct(read_spec(name) for name in benchmarks if not suite_files_named(name))
    copies = find_copies(files, source) if source and files else []
    # The user's own come first here, so a mistake in one shows before any long download.
    own = [prepare_own(spec) for spec in specs]
    suite = [copy.prepare() for copy in copies] if source else list(map(prepare_download, files))
    for dataset in suite + own:
        for note in dataset.manifest.notes:
            say(f"{dataset.manifest.dataset}: {note}.")
    return suite + own


def _distinct(specs: Iterable[Spec]) -> list[Spec]:
    by_name: dict[str, Spec] = {}
    for spec in specs:
        first = by_name.setdefault(spec.name.casefold(), spec)
        if first != spec:
            raise GuardevalError(
                f"{first.origin} and {spec.origin} would both be named {spec.name}: "
                "rename one, or set another name in a TOML file."
            )
    return list(by_name.values())
