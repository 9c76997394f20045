"""A suite dataset from its published sources."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipeline.benchmarks.cache import cached
from pipeline.benchmarks.checksums import has_checksum, sha256_of
from pipeline.benchmarks.inputs import Inputs
from pipeline.benchmarks.published.catalog import IMAGE_REPOSITORY, SuiteFile
from pipeline.benchmarks.published.pairing import pair_images
from pipeline.benchmarks.published.rows import Rows, has_reference_counts, read_rows, with_pictures
from pipeline.benchmarks.sample import Picture
from pipeline.benchmarks.shards import Manifest, PreparedDataset
from pipeline.benchmarks.writer import ShardWriter
from pipeline.errors import GuardevalError
from pipeline.store.files import cache_folder
from pipeline.terminal import say

# The network libraries are imported where they are used: a prepared run needs none of them.


def prepare_download(file: SuiteFile) -> PreparedDataset:
    return cached(file.dataset, ["download", file.checksum], partial(_build, file))


def _build(file: SuiteFile, writer: ShardWriter, _: Inputs) -> Manifest:
    say(f"{file.dataset} is other people's data. Its terms: {file.terms}.")
    address, path = _labels(file)
    sources = {address: sha256_of(path)}
    rows = read_rows(file, [path])
    notes = []
    if not has_checksum(path, file.checksum):
        notes.append(f"{address} has the paper's counts, but not the checksum of the known copy")
    if file.has_images:
        writer.write(with_pictures(rows, _pictures(file, rows, sources, notes)))
    else:
        writer.write(sample for sample, _ in rows)
    tasks = [cell.task for cell in file.cells]
    return writer.manifest(
        file.benchmark, file.dataset, tasks, sources, in_suite=True, verified=True, notes=notes
    )


def _labels(file: SuiteFile) -> tuple[str, Path]:
    """From the first source that has the right file."""
    origins = [partial(_from_github, file, file.address)]
    if file.dataset == "SPA-VL-Eval":
        origins.append(partial(_from_hub, file))
    if file.copy_folder:
        origins.append(partial(_from_github, file, file.copy_address))
    failures = []
    for origin in origins:
        try:
            return origin()
        except GuardevalError as error:
            failures.append(str(error).rstrip("."))
    raise GuardevalError(
        f"Cannot download {'; nor '.join(failures)}: run `guardeval prepare` on a machine that has "
        "a network and the same GUARDEVAL_CACHE, or give local copies with --source."
    )


def _from_github(file: SuiteFile, address: str) -> tuple[str, Path]:
    from pipeline.benchmarks.published.fetch import fetch

    folder = cache_folder() / "downloads" / hashlib.sha256(address.encode()).hexdigest()[:16]
    return address, fetch(address, folder / file.file, partial(_is_right, file))


def _from_hub(file: SuiteFile) -> tuple[str, Path]:
    from pipeline.benchmarks.hub import resolve_commit
    from pipeline.benchmarks.published.hub_images import download_file

    name = f"test/{file.file}"
    try:
        commit = resolve_commit(IMAGE_REPOSITORY)
        path = download_file(name, commit)
    except GuardevalError as error:
        raise GuardevalError(f"{name} of {IMAGE_REPOSITORY} on the Hub") from error
    if not _is_right(file, path):
        raise GuardevalError(f"{name} of {IMAGE_REPOSITORY} (it has other rows than the paper)")
    return f"hf://datasets/{IMAGE_REPOSITORY}@{commit}/{name}", path


def _is_right(file: SuiteFile, path: Path) -> bool:
    if has_checksum(path, file.checksum):
        return True
    try:
        # An image file's checksum is of a third party's copy, so the authors' own may differ.
        return file.has_images and has_reference_counts(file, read_rows(file, [path]))
    except GuardevalError:
        return False


def _pictures(
    file: SuiteFile, rows: Rows, sources: dict[str, str], notes: list[str]
) -> Iterator[Picture]:
    from pipeline.benchmarks.hub import resolve_commit
    from pipeline.benchmarks.published.hub_images import download_images

    commit = resolve_commit(IMAGE_REPOSITORY)
    images = download_images(file.image_folder, commit)
    paired = pair_images([name or "" for _, name in rows], images, images[0].parent)
    if sorted(paired) != sorted(images):
        raise GuardevalError(
            f"{IMAGE_REPOSITORY} has {len(images)} images of {file.dataset}, which are not "
            f"those of its {len(rows)} records: give a matching copy with --source."
        )
    if paired != images:
        notes.append("images are paired with records by name, as their order differs")
    sources[f"hf://datasets/{IMAGE_REPOSITORY}/test/{file.image_folder}"] = commit
    for path in paired:
        picture = Picture.from_file(path, path.name)
        if picture.may_pass:
            raise GuardevalError(f"In the Hub's cache, {picture.error}: mend that, and try again.")
        yield picture
