"""The copies of built-in benchmarks in a `--source` folder."""

from collections.abc import Sequence
from pathlib import Path

from guardeval.benchmarks.guardreasoner import files as paper_files
from guardeval.benchmarks.sources.source import LocalCopy, location_url
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.errors import GuardevalError
from guardeval.terminal import say


def find_local_copies(specs: Sequence[BenchmarkSpec], source: Path) -> dict[str, LocalCopy]:
    """Find each benchmark's files. All that is missing is named at once, before any work."""
    source, copies, missing = _resolve_existing_source_folder(source), {}, []
    for spec in specs:
        copy = copies[spec.name] = LocalCopy(
            paths=paper_files.find_authors_json_files(spec, source)
            or _find_benchmark_files(spec, source),
            original=_find_benchmark_files(spec.original, source) if spec.original else (),
            images=_find_image_zip_or_folder(spec, source),
        )
        if not (copy.paths or copy.original):
            is_one_file = spec.file and "*" not in str(spec.file)
            name = spec.file.name if spec.file and is_one_file else f"{spec.name}/"
            missing.append(f"{name}, from {location_url(spec)}")
        if spec.images and not copy.images:
            name = str(spec.images.file or f"{spec.images.folder}/")
            missing.append(f"{name}, from {location_url(spec.images)}")
    if missing:
        raise GuardevalError(
            f"{source} lacks {'; '.join(missing)}. Add what is missing, or choose other benchmarks"
            " with --benchmark."
        )
    return copies


def find_original_release_files(
    specs: Sequence[BenchmarkSpec], source: Path
) -> list[tuple[BenchmarkSpec, LocalCopy]]:
    """Find the makers' own files, which have the categories, in a folder or its subfolders."""
    source, found, missing = _resolve_existing_source_folder(source), [], []
    folders = [source, *sorted(filter(Path.is_dir, source.iterdir()))]
    for spec in specs:
        if not (original := spec.original) or spec.images:
            continue
        if files := next(
            filter(None, (_find_benchmark_files(original, each) for each in folders)), None
        ):
            found.append((spec, LocalCopy(paths=(), original=files, images=None)))
        else:
            missing.append(f"{spec.name} (from {location_url(original)})")
    if not found:
        fix = f"add that of {' or '.join(missing)}, or " if missing else ""
        raise GuardevalError(
            f"{source} has no original file of these benchmarks, so it has no categories to give:"
            f" {fix}leave --source out."
        )
    if missing:
        say(f"No categories for {' or '.join(missing)}: {source} does not have the original file.")
    return found


def _resolve_existing_source_folder(source: Path) -> Path:
    source = source.expanduser().resolve()
    if not source.is_dir():
        raise GuardevalError(f"There is no folder {source}: give --source a folder of benchmarks.")
    return source


def _find_benchmark_files(spec: BenchmarkSpec, source: Path) -> tuple[Path, ...]:
    """Find a benchmark's files in a copy of its repository under its name, or lying loose."""
    repository = source / spec.name
    if not spec.file:
        return (repository,) if repository.is_dir() else ()
    if found := sorted(repository.glob(str(spec.file))):
        return tuple(found)
    name = spec.file.name
    loose = (repository / name, source / f"{spec.name.lower()}_{name}", source / name)
    return next(((path,) for path in loose if path.is_file()), ())


def _find_image_zip_or_folder(spec: BenchmarkSpec, source: Path) -> Path | None:
    """Find the zip file, or the folder of the images."""
    if not spec.images:
        return None
    file, folder = spec.images.file, spec.images.folder
    if file:
        places = [source / spec.name / file, source / file, source / spec.name / folder]
    else:
        places = [source / folder, source / folder.name]
    return next(filter(Path.exists, places), None)
