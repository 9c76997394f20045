"""One benchmark, built in or a user's, from its source to its shards."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from guardeval.benchmarks.cache import READER, find_cached_dataset, get_or_build_dataset
from guardeval.benchmarks.inputs import InputFileTracker
from guardeval.benchmarks.manifest import build_manifest
from guardeval.benchmarks.records.reader import RecordReader
from guardeval.benchmarks.sample import BenchmarkRow, OpenedSource
from guardeval.benchmarks.shards import DatasetManifest, PreparedDataset
from guardeval.benchmarks.sources.paper_images import attach_images_to_rows
from guardeval.benchmarks.sources.source import LocalCopy, make_image_loader, open_source
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.writer import ShardWriter
from guardeval.errors import GuardevalError
from guardeval.terminal import say


def prepare_benchmark(
    spec: BenchmarkSpec, copy: LocalCopy | None = None, image_limit: int | None = None
) -> PreparedDataset:
    """Prepare every row, with at least the images of `read_rows(image_limit)`."""
    whole = partial(_write_shards_and_build_manifest, spec, copy, None)
    if copy or not spec.guardreasoner:
        recipe = [
            spec.model_dump_json(exclude={"about"}, exclude_defaults=True),
            repr(copy),
            READER,
        ]
        return get_or_build_dataset(spec.name, recipe, whole)
    # Only the paper's images are files that can be fetched one by one.
    recipe = ["download", str(spec.checksum), *[READER] * bool(spec.original)]
    rows = max(counts.rows or 0 for counts in spec.expect.counts_by_task.values())
    if image_limit is None or not spec.images or image_limit >= rows:
        return get_or_build_dataset(spec.name, recipe, whole)
    return find_cached_dataset(spec.name, recipe) or get_or_build_dataset(
        spec.name,
        [*recipe, "some images"],
        partial(_write_shards_and_build_manifest, spec, None, image_limit),
        suffices=lambda manifest: (manifest.image_limit or 0) >= image_limit,
    )


def _write_shards_and_build_manifest(
    spec: BenchmarkSpec,
    copy: LocalCopy | None,
    image_limit: int | None,
    writer: ShardWriter,
    inputs: InputFileTracker,
) -> DatasetManifest:
    if spec.is_remote and not copy and "about" in spec.model_fields_set:
        say(f"{spec.name} is third-party data. Its licence or terms of use: {spec.about.terms}.")
    route, source = _open_source_or_original_release(spec, copy, inputs)
    if route.tokenizer:
        from guardeval.benchmarks.sources.hub import download_tokenizer

        source.tokenizer = download_tokenizer(route.tokenizer)
    with ExitStack() as stack:
        reader = RecordReader(route, source, make_image_loader(route, source, copy, inputs, stack))
        samples = reader.iter_rows()
        if route is not spec:
            samples = (replace(each, extra={}, joined=each.extra) for each in samples)
        elif spec.original and (not copy or copy.original):
            samples = _with_columns_from_original_release(
                samples, spec.original, source, copy, inputs
            )
        if spec.guardreasoner and spec.images:
            folder = copy.images if copy else None
            samples = attach_images_to_rows(spec, samples, source, folder, image_limit, inputs)
        writer.write_all_rows(samples)
    if route is not spec:
        source.changes.clear()  # they only make the original into the same rows
    manifest = build_manifest(spec, source, reader, writer).model_copy(
        update={"image_limit": image_limit}
    )
    is_download = route.is_remote and not copy
    if is_download and spec.images and spec.images.file and writer.first_image_error:
        raise GuardevalError(
            f"The images of {spec.name} do not match its rows ({writer.first_image_error}): "
            "give a matching copy with --source."
        )
    if is_download and spec.expect.fingerprint not in (None, manifest.fingerprint):
        raise GuardevalError(
            f"{' and '.join(manifest.sources)} gave other rows than {spec.name} has: "
            "give a local copy with --source."
        )
    return manifest


def _open_source_or_original_release(
    spec: BenchmarkSpec, copy: LocalCopy | None, inputs: InputFileTracker
) -> tuple[BenchmarkSpec, OpenedSource]:
    """Open the benchmark's own file, or else its makers' release of the same rows."""
    if copy and not copy.paths and spec.original:
        return spec.original, open_source(spec.original, copy.original, inputs)
    try:
        return spec, open_source(spec, copy.paths if copy else (), inputs)
    except GuardevalError as error:
        if copy or not spec.original:
            raise
        say(f"Cannot download {spec.display_name}: reading {spec.original.display_name} instead.")
        try:
            return spec.original, open_source(spec.original, (), inputs)
        except GuardevalError:
            raise error from None


def _with_columns_from_original_release(
    samples: Iterator[BenchmarkRow],
    original: BenchmarkSpec,
    source: OpenedSource,
    copy: LocalCopy | None,
    inputs: InputFileTracker,
) -> Iterator[BenchmarkRow]:
    """Give each row the other columns, such as categories, of the same row in the original."""
    columns: defaultdict[tuple[str, str | None], deque[BenchmarkRow]] = defaultdict(deque)
    try:
        theirs = open_source(original, copy.original if copy else (), inputs)
        for each in RecordReader(original, theirs, None).iter_rows():
            columns[each.prompt, each.response].append(each)
    except GuardevalError:
        source.notes.append(f"it has no categories, as {original.display_name} could not be read")
        yield from samples
        return
    source.versions |= theirs.versions
    unmatched = 0
    for sample in samples:
        if found := columns.get((sample.prompt, sample.response)):
            sample.joined, sample.categories = found[0].extra, found.popleft().categories
        else:
            unmatched += 1
        yield sample
    if unmatched:
        source.notes.append(
            f"rows with no category, because they are not in {original.display_name}: {unmatched:,}"
        )
