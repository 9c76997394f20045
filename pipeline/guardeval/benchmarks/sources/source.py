"""Open a benchmark's records and images, wherever its definition says that they are."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from guardeval.benchmarks.guardreasoner import files as paper_files
from guardeval.benchmarks.inputs import InputFileTracker, file_sha256, matches_checksum
from guardeval.benchmarks.records.columns import expected_columns
from guardeval.benchmarks.sample import (
    MAX_IMAGE_BYTES,
    ImageBytes,
    OpenedSource,
    ReadNotesAndCounts,
)
from guardeval.benchmarks.spec import BenchmarkSpec, DataLocation, ImageLocation
from guardeval.benchmarks.values import PlacedRecord
from guardeval.errors import GuardevalError
from guardeval.store.files import cache_folder

# The network libraries and the formats' readers are imported where they are used, as a benchmark
# that is already prepared needs none of them.


class LocalCopy(NamedTuple):
    """What a `--source` folder has of a benchmark."""

    paths: tuple[Path, ...]  # its files, or a Hub dataset's folder
    original: tuple[Path, ...]  # the same of its makers' release
    images: Path | None  # a zip file or a folder


def open_source(
    spec: BenchmarkSpec, copies: Sequence[Path], inputs: InputFileTracker
) -> OpenedSource:
    """Open a benchmark's files, or in place of a download its `copies`: files or a folder."""
    if not spec.file:
        return _open_hub_split(spec, copies[0] if copies else None, inputs)
    if copies or not spec.is_remote:
        paths = [inputs.record_file_state(path) for path in copies or [spec.file]]
        source = _open_files_as_source(spec, {str(path): path for path in paths})
        source.folder = paths[0].parent
        if spec.checksum and not (len(paths) == 1 and matches_checksum(paths[0], spec.checksum)):
            names = " with ".join(path.name for path in paths)
            source.verified = False
            source.notes.append(f"unverified, as {names} differs from the reference file")
        return source
    downloads = _download_from_any_mirror(spec)
    source = _open_files_as_source(spec, downloads)
    for address, path in downloads.items():
        if spec.checksum and not matches_checksum(path, spec.checksum):
            source.notes.append(
                f"{address} has the paper's counts, but not the checksum of the known copy"
            )
    return source


def make_image_loader(
    spec: BenchmarkSpec,
    source: OpenedSource,
    copy: LocalCopy | None,
    inputs: InputFileTracker,
    stack: ExitStack,
) -> Callable[[str], ImageBytes] | None:
    """Give a reader of images by path, but none to a download: it must not name local files."""
    images = spec.images
    if spec.guardreasoner:
        return ImageBytes  # only named here, as the paper's are paired with their files as a whole
    if images and copy and copy.images:
        is_zip = copy.images.is_file()
        images = (
            ImageLocation(file=copy.images, folder=images.folder)
            if is_zip
            else ImageLocation(folder=copy.images)
        )
    if images and images.file:
        if images.is_remote:
            [(address, archive)] = _download_location_files(images, lambda _: True).items()
        else:
            address, archive = str(images.file), inputs.record_file_state(images.file)
        try:
            opened = stack.enter_context(ZipFile(archive))
        except (BadZipFile, FileNotFoundError) as error:
            raise GuardevalError(f"{address} is not a zip file: fix images.file.") from error
        source.versions[address] = file_sha256(archive)
        return partial(_read_image_from_zip, opened, images.folder)
    folder = images.folder if images else source.folder
    return (
        (lambda name: inputs.read_and_track_image_file(folder / name.replace("\\", "/"), name))
        if folder
        else None
    )


def location_url(place: DataLocation) -> str:
    if place.hub:
        is_one_file = place.file and "*" not in str(place.file)
        inside = f"/blob/{place.revision or 'main'}/{place.file}" if is_one_file else ""
        return f"https://huggingface.co/datasets/{place.hub}{inside}"
    from guardeval.store.download import github_raw_url

    return github_raw_url(str(place.github), str(place.revision), str(place.file))


def _open_hub_split(
    spec: BenchmarkSpec, folder: Path | None, inputs: InputFileTracker
) -> OpenedSource:
    from guardeval.benchmarks.sources.hub import resolve_commit
    from guardeval.benchmarks.sources.hub_split import HubSplitReader

    if folder:
        split = HubSplitReader(spec, str(inputs.record_file_state(folder)), None)
        paths = [inputs.record_file_state(Path(file)) for file in split.files]
        return OpenedSource(
            str(folder), split.iter_records, {str(path): file_sha256(path) for path in paths}
        )
    commit = resolve_commit(spec.repository, spec.revision)
    split = HubSplitReader(spec, spec.repository, commit)
    note = f"the split {split.name} of {spec.hub} at commit {commit[:12]}"
    return OpenedSource(
        spec.display_name, split.iter_records, {f"hf://datasets/{spec.hub}": commit}, notes=[note]
    )


def _open_files_as_source(spec: BenchmarkSpec, files: dict[str, Path]) -> OpenedSource:
    from guardeval.benchmarks.formats.files import read_records_from_file

    def records(log: ReadNotesAndCounts) -> Iterator[PlacedRecord]:
        tables = {
            path: read_records_from_file(path, spec, expected_columns(spec), log)
            for path in files.values()
        }
        if len(tables) == 1:
            return next(iter(tables.values()))
        if spec.guardreasoner:
            return paper_files.merge_prompt_response_files(spec, tables)
        return (
            (f"{place} of {path.parent.name}/{path.name}", record)
            for path, table in tables.items()
            for place, record in table
        )

    versions = {name: file_sha256(path) for name, path in files.items()}
    return OpenedSource(
        next(iter(files)) if len(files) == 1 else spec.display_name, records, versions
    )


def _download_from_any_mirror(spec: BenchmarkSpec) -> dict[str, Path]:
    """Download from the first of a benchmark's places that has the right file."""

    def is_expected_file(path: Path) -> bool:
        if not spec.checksum or matches_checksum(path, spec.checksum):
            return True
        return paper_files.has_expected_label_counts(spec, path)

    failures = []
    for place in (spec, *spec.mirrors):
        try:
            return _download_location_files(place, is_expected_file, reuse=bool(spec.checksum))
        except GuardevalError as error:
            if place.hub and not spec.mirrors:
                raise  # it has its fix
            failures.append(
                f"{place.display_name} on the Hub" if place.hub else str(error).rstrip(".")
            )
    raise GuardevalError(
        f"Cannot download {'; nor '.join(failures)}: run `guardeval prepare` on a machine that has "
        "a network and the same GUARDEVAL_CACHE, or give local copies with --source."
    )


def _download_location_files(
    place: DataLocation, is_right: Callable[[Path], bool], reuse: bool = False
) -> dict[str, Path]:
    """Download files, and give them by address. On the Hub, `file` may be a pattern of several."""
    if place.github:
        from guardeval.store.download import download_verified_file

        address = location_url(place)
        folder = cache_folder() / "downloads" / hashlib.sha256(address.encode()).hexdigest()[:16]
        path = folder / Path(str(place.file)).name
        if not reuse:  # nothing shows that an earlier download was no error page
            path.unlink(missing_ok=True)
        return {address: download_verified_file(address, path, is_right)}
    from guardeval.benchmarks.sources.hub import (
        download_file,
        repository_files_matching,
        resolve_commit,
    )

    commit = resolve_commit(place.repository, place.revision)
    files = {
        f"hf://datasets/{place.hub}@{commit}/{name}": download_file(place.repository, name, commit)
        for name in repository_files_matching(place.repository, str(place.file), commit)
    }
    if not all(map(is_right, files.values())):
        raise GuardevalError(f"{place.display_name} is not the expected file: check its checksum.")
    return files


def _read_image_from_zip(archive: ZipFile, folder: Path, name: str) -> ImageBytes:
    member = (folder / name.replace("\\", "/")).as_posix()
    try:
        with archive.open(member) as file:
            return ImageBytes.from_bytes(file.read(MAX_IMAGE_BYTES + 1), name)
    except KeyError:
        return ImageBytes(name, error=f"the zip file has no {member}")
    except (BadZipFile, zlib.error, RuntimeError) as error:
        return ImageBytes(name, error=f"cannot unpack {member}: {error}")
