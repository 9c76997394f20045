"""The prepare stage's entry point."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from guardeval.benchmarks.build import prepare_benchmark
from guardeval.benchmarks.identity import (
    BenchmarkOriginAndNames,
    assign_unique_benchmark_names,
    identities_and_specs_for_argument,
)
from guardeval.benchmarks.shards import PreparedDataset
from guardeval.benchmarks.sources.copies import find_local_copies
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.errors import GuardevalError
from guardeval.suite import Suite, load_suite
from guardeval.terminal import say


def prepare_datasets(
    benchmarks: Sequence[str],
    source: Path | None,
    limit: int | None = None,
    with_images: bool = True,
    suite: Suite | None = None,
) -> list[PreparedDataset]:
    """Prepare the paper's benchmarks in its order, then the others. No names mean the suite's.

    `limit` and `with_images` only spare downloads: rows and fingerprints are the same without them.
    """
    specs = _resolve_specs_in_paper_order(benchmarks or (suite or load_suite()).benchmark_sources)
    built_in = [spec for identity, spec in specs.items() if identity.is_built_in]
    if source and not built_in:
        raise GuardevalError("--source is for copies of built-in benchmarks: leave it out.")
    copies = find_local_copies(built_in, source) if source else {}
    names = dict(zip(specs, assign_unique_benchmark_names(list(specs)), strict=True))
    prepared = {}
    # The user's own come first here, so a mistake in one shows before any long download.
    for identity in sorted(specs, key=lambda each: each.is_built_in):
        spec = specs[identity]
        copy = copies.get(spec.name) if identity.is_built_in else None
        dataset = prepare_benchmark(spec, copy, limit if with_images else 0)
        if not spec.guardreasoner:  # the paper's names are reserved, and any other may be taken
            dataset = replace(dataset, origin=identity.origin, names=identity.names)
            dataset = dataset.with_name(names[identity])
        prepared[identity] = dataset
    datasets = [prepared[identity] for identity in specs]
    for dataset in datasets:
        for note in dataset.manifest.notes:
            say(f"{dataset.manifest.dataset}: {note}.")
    return datasets


def _resolve_specs_in_paper_order(
    arguments: Sequence[str],
) -> dict[BenchmarkOriginAndNames, BenchmarkSpec]:
    specs: dict[BenchmarkOriginAndNames, BenchmarkSpec] = {}
    for argument in arguments:
        for identity, spec in identities_and_specs_for_argument(argument):
            if specs.setdefault(identity, spec) != spec:
                raise GuardevalError(
                    f"{spec.display_name} is given at two revisions: "
                    "keep one, or write a TOML file for each."
                )
    places = {name: place for place, name in enumerate(load_suite().benchmark_sources)}
    return dict(sorted(specs.items(), key=lambda item: places.get(item[1].name, len(places))))
