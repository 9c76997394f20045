"""Prepared datasets in the cache: built once, shared by all workers, never seen half-written.

shards/<hash of the manifest>/   never changed once it is there, so a running job is safe
recipes/<hash of the recipe>     which folder a recipe gave, from which local files

A recipe is the cache key: a benchmark's definition and the reader's version.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout

from guardeval.benchmarks.inputs import InputFileTracker, input_files_unchanged
from guardeval.benchmarks.shards import SHARD_FORMAT, DatasetManifest, PreparedDataset
from guardeval.benchmarks.writer import ShardWriter
from guardeval.store.files import atomic_write, cache_folder
from guardeval.terminal import say

_KEY_VERSION = 1  # a change loses every prepared download, which an offline node cannot replace
# In every recipe but most of the paper's. Raise it whenever a file would give other rows.
READER = "reader 7"
_MANIFEST = "manifest.json"

Build = Callable[[ShardWriter, InputFileTracker], DatasetManifest]


def find_cached_dataset(name: str, recipe: Sequence[str]) -> PreparedDataset | None:
    """Find the dataset that `recipe` stands for, if it is there and up to date."""
    return _cached_dataset_if_inputs_unchanged(_cache_entry_path(name, recipe))


def find_cached_datasets_by_fingerprint(fingerprint: str) -> list[PreparedDataset]:
    """Find the cached datasets that have this content, wherever it came from."""
    datasets = map(_load_dataset_if_complete, sorted((cache_folder() / "shards").glob("[!.]*")))
    return [each for each in datasets if each and each.manifest.fingerprint == fingerprint]


def is_source_of_cached_dataset(path: Path) -> bool:
    """Tell whether any cached dataset was prepared from this local file."""
    status = path.stat()
    for entry in (cache_folder() / "recipes").glob("[!.]*"):
        with entry.open() as log:
            for line in islice(log, 1, None):
                with suppress(OSError, ValueError):
                    if os.path.samestat(status, Path(json.loads(line)[0]).stat()):
                        return True
    return False


def get_or_build_dataset(
    name: str,
    recipe: Sequence[str],
    build: Build,
    suffices: Callable[[DatasetManifest], bool] = lambda _: True,
) -> PreparedDataset:
    """Give the dataset that `recipe` stands for, and build it only if none suffices."""
    entry = _cache_entry_path(name, recipe)
    if (dataset := _cached_dataset_if_inputs_unchanged(entry)) and suffices(dataset.manifest):
        return dataset
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_suffix(".lock"))
    try:
        lock.acquire(timeout=2)
    except Timeout:
        say(f"Waiting for another process that is preparing {name}.")
        lock.acquire()
    try:
        dataset = _cached_dataset_if_inputs_unchanged(entry)
        return (
            dataset
            if dataset and suffices(dataset.manifest)
            else _build_and_cache_dataset(entry, build)
        )
    finally:
        lock.release()


def _cache_entry_path(name: str, recipe: Sequence[str]) -> Path:
    key = _short_sha256(json.dumps([SHARD_FORMAT, _KEY_VERSION, name, *recipe]))
    return cache_folder() / "recipes" / key


def _short_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _cached_dataset_if_inputs_unchanged(entry: Path) -> PreparedDataset | None:
    try:
        with entry.open() as log:
            folder = cache_folder() / "shards" / log.readline().strip()
            return _load_dataset_if_complete(folder) if input_files_unchanged(log) else None
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _load_dataset_if_complete(folder: Path) -> PreparedDataset | None:
    """Load a dataset, unless it has lost files, as happens where scratch space is purged."""
    try:
        manifest = DatasetManifest.model_validate_json((folder / _MANIFEST).read_bytes())
        whole = all((folder / each.file).stat().st_size == each.size for each in manifest.shards)
    except (FileNotFoundError, ValueError):
        return None
    return PreparedDataset(folder, manifest) if whole else None


def _build_and_cache_dataset(entry: Path, build: Build) -> PreparedDataset:
    shards = cache_folder() / "shards"
    for abandoned in shards.glob(f".{entry.name}-*"):  # by a builder that was killed
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > 24 * 3600:
                shutil.rmtree(abandoned)
    draft = shards / f".{entry.name}-{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        with atomic_write(entry) as new_entry, (draft / "inputs").open("w+") as log:
            manifest = build(ShardWriter(draft), InputFileTracker(log))
            text = manifest.model_dump_json(indent=2)
            folder = shards / _short_sha256(text)
            folder.mkdir(exist_ok=True)
            # Equal manifests mean equal files, so builders that the lock missed do no harm.
            if not _load_dataset_if_complete(folder):
                for shard in manifest.shards:
                    (draft / shard.file).replace(folder / shard.file)
                with atomic_write(folder / _MANIFEST) as new_manifest:
                    new_manifest.write_text(text, encoding="utf-8")
            log.seek(0)
            with new_entry.open("w") as file:
                print(folder.name, file=file)
                shutil.copyfileobj(log, file)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return PreparedDataset(folder, manifest)
