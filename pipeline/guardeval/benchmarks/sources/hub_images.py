"""The image benchmarks' files, from the authors' image folder on the Hub."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.utils.tqdm import disable_progress_bars

from guardeval.benchmarks.inputs import matches_checksum
from guardeval.benchmarks.sample import ImageBytes
from guardeval.benchmarks.sources.hub import (
    call_hub_with_retries,
    download_file,
    import_datasets_without_telemetry,
)
from guardeval.errors import GuardevalError
from guardeval.terminal import say

_CONCURRENT_DOWNLOADS = 8
_PROGRESS_EVERY_IMAGES = 500


def list_hub_images(repository: str, folder: str, commit: str) -> list[RepoFile]:
    """List one benchmark's images, in the order that `datasets` gives the authors' script."""

    def request() -> list[RepoFile]:
        tree = HfApi().list_repo_tree(repository, folder, revision=commit, repo_type="dataset")
        return [entry for entry in tree if isinstance(entry, RepoFile)]

    suffixes = (
        import_datasets_without_telemetry().packaged_modules.imagefolder.ImageFolder.EXTENSIONS
    )
    files = {PurePosixPath(file.path): file for file in call_hub_with_retries(repository, request)}
    return [
        file
        for path, file in sorted(files.items())
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
    ]


def download_images_or_use_placeholders(
    repository: str, images: Sequence[RepoFile], wanted: Collection[int], commit: str
) -> Iterator[ImageBytes]:
    """Yield a picture for each image, with its bytes if its position is wanted."""
    # The listing has no sha256 for a file outside LFS, and the fingerprint needs every image's.
    needed = [image for row, image in enumerate(images) if row in wanted or not image.lfs]
    paths = _download_image_files_in_parallel(repository, needed, commit)
    for image in images:
        name = PurePosixPath(image.path).name
        if image.lfs and image.path not in paths:
            yield ImageBytes.from_hash_and_optional_bytes(image.lfs.sha256, image.size, name)
            continue
        picture = ImageBytes.from_file(paths[image.path], name)
        if picture.is_retryable:
            raise GuardevalError(f"In the Hub's cache, {picture.error}: fix that, and try again.")
        yield picture


def _download_image_files_in_parallel(
    repository: str, images: Sequence[RepoFile], commit: str
) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    with disable_progress_bars(), ThreadPoolExecutor(_CONCURRENT_DOWNLOADS) as pool:
        # On a failure or an interrupt, `map` cancels the downloads that have not begun.
        downloads = pool.map(
            lambda image: _download_and_verify_checksum(repository, image, commit), images
        )
        for done, image in enumerate(images):
            if done % _PROGRESS_EVERY_IMAGES == 0:
                say(f"Downloading images of {repository}: {done:,} of {len(images):,} done")
            paths[image.path] = next(downloads)
    return paths


def _download_and_verify_checksum(repository: str, image: RepoFile, commit: str) -> Path:
    """Download a file and check it: huggingface_hub checks only its size."""
    for again in (False, True):
        path = download_file(repository, image.path, commit, again=again)
        if matches_checksum(path, image.lfs.sha256 if image.lfs else image.blob_id):
            return path
    raise GuardevalError(
        f"{image.path} of {repository} failed its checksum in two downloads: check your proxy, "
        "then run the same command again."
    )
