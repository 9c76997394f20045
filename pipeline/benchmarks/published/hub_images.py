"""The image benchmarks' files, from the authors' image folder on the Hub."""

import glob
import tempfile
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, hf_hub_download, snapshot_download

from pipeline.benchmarks.checksums import has_checksum
from pipeline.benchmarks.hub import from_hub, import_datasets
from pipeline.benchmarks.published.catalog import IMAGE_REPOSITORY
from pipeline.errors import GuardevalError
from pipeline.terminal import say


def download_file(name: str, commit: str, *, again: bool = False) -> Path:
    def request() -> str:
        return hf_hub_download(
            IMAGE_REPOSITORY, name, repo_type="dataset", revision=commit, force_download=again
        )

    return Path(from_hub(IMAGE_REPOSITORY, request))


def download_images(folder: str, commit: str) -> list[Path]:
    """One benchmark's images, in the order that `datasets` gives the authors' script."""
    inside = f"test/{folder}"
    checksums = from_hub(IMAGE_REPOSITORY, lambda: _checksums(inside, commit))
    say(f"Downloading {len(checksums):,} files of {IMAGE_REPOSITORY}/{inside}")
    snapshot = from_hub(
        IMAGE_REPOSITORY,
        lambda: snapshot_download(
            IMAGE_REPOSITORY, repo_type="dataset", revision=commit, allow_patterns=f"{inside}/*"
        ),
    )
    # huggingface_hub checks only the size of what it receives over HTTP.
    for name, checksum in checksums.items():
        path = Path(snapshot, name)
        if path.exists() and has_checksum(path, checksum):
            continue
        if not has_checksum(download_file(name, commit, again=True), checksum):
            raise GuardevalError(
                f"{name} of {IMAGE_REPOSITORY} came damaged twice: check your proxy, "
                "then run the same command again."
            )
    return _list_images(Path(snapshot, inside))


def _checksums(folder: str, commit: str) -> dict[str, str]:
    tree = HfApi().list_repo_tree(IMAGE_REPOSITORY, folder, revision=commit, repo_type="dataset")
    files = (entry for entry in tree if isinstance(entry, RepoFile))
    return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}


def _list_images(folder: Path) -> list[Path]:
    datasets = import_datasets()
    # One folder at a time, so its `label` column, which only numbers the folders, is not needed.
    with tempfile.TemporaryDirectory() as scratch:
        images = datasets.load_dataset(
            "imagefolder",
            data_files={"test": f"{glob.escape(str(folder))}/*"},
            split="test",
            drop_labels=True,
            drop_metadata=True,
            cache_dir=scratch,
            keep_in_memory=True,
        ).cast_column("image", datasets.Image(decode=False))
        return [Path(row["image"]["path"]) for row in images]
