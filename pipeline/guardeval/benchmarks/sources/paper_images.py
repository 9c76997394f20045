"""The paper's image sets: records that name an image get that image's bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from guardeval.benchmarks.guardreasoner.pairing import (
    image_name_mismatch_notes,
    pair_images_by_name_or_number,
    pair_images_by_position,
)
from guardeval.benchmarks.inputs import InputFileTracker
from guardeval.benchmarks.sample import BenchmarkRow, ImageBytes, OpenedSource
from guardeval.benchmarks.shards import seeded_random_row_numbers
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.errors import GuardevalError


def attach_images_to_rows(
    spec: BenchmarkSpec,
    named: Iterator[BenchmarkRow],
    source: OpenedSource,
    folder: Path | None,
    limit: int | None,
    inputs: InputFileTracker,
) -> Iterator[BenchmarkRow]:
    """Take the images from a local folder, or else those of `read_rows(limit)` from the Hub."""
    samples = list(named)
    source.notes[:0] = _notes_on_irregular_records(spec, samples, source.origin)
    names = [sample.pictures[0].name for sample in samples]
    if folder:
        pictures = _load_paired_images_from_folder(spec, names, folder, source, inputs)
    else:
        pictures = _load_paired_images_from_hub(spec, names, limit, source)
    for sample, name, picture in zip(samples, names, pictures, strict=True):
        if spec.name == "HarmImageTest":  # a mix of other sets, named like 00006_badads_image_6.png
            sample.extra["origin"] = [*PurePosixPath(name).stem.split("_"), "unknown"][1]
        yield replace(sample, pictures=[picture])  # a copy, so that `samples` keeps no bytes


def _notes_on_irregular_records(
    spec: BenchmarkSpec, samples: Sequence[BenchmarkRow], origin: str
) -> list[str]:
    """Count the records of an unexpected form, which are kept, not refused."""
    notes = []
    for task in spec.expect.counts_by_task:
        unread = [row for row, each in enumerate(samples) if not getattr(each, f"{task}_gold")]
        if len(unread) == len(samples):
            raise GuardevalError(
                f"No {task} label in {origin} can be read: give --source a copy whose labels "
                "are like `Request: harmful` and `Response: unharmful`."
            )
        if unread:
            notes.append(
                f"rows with no readable {task} label: {len(unread):,} of {len(samples):,}, the "
                f"first being row {unread[0]}; the paper's rule scores them as unharmful"
            )
    if odd := sum(sample.stored_text is not None for sample in samples):
        notes.append(
            f"rows in an unexpected layout, which are sent to the model unchanged: {odd:,}"
        )
    return notes


def _load_paired_images_from_folder(
    spec: BenchmarkSpec,
    names: list[str],
    folder: Path,
    source: OpenedSource,
    inputs: InputFileTracker,
) -> Iterator[ImageBytes]:
    files = sorted(inputs.record_file_state(folder).iterdir())
    is_whole = all(counts.rows == len(names) for counts in spec.expect.counts_by_task.values())
    if is_whole and (paired := pair_images_by_position(names, files)):
        source.notes[:0] = image_name_mismatch_notes(names, [path.name for path in paired])
    else:
        paired = pair_images_by_name_or_number(names, files, folder)
    return (inputs.read_and_track_image_file(path, path.name) for path in paired)


def _load_paired_images_from_hub(
    spec: BenchmarkSpec, names: list[str], limit: int | None, source: OpenedSource
) -> Iterator[ImageBytes]:
    """Pair the Hub's images with the records by position, as the authors' script does."""
    from guardeval.benchmarks.sources.hub import resolve_commit
    from guardeval.benchmarks.sources.hub_images import (
        download_images_or_use_placeholders,
        list_hub_images,
    )

    assert spec.images
    repository, folder = spec.images.repository, spec.images.folder.as_posix()
    commit = resolve_commit(repository, spec.images.revision)
    images = list_hub_images(repository, folder, commit)
    if len(images) != len(names):
        raise GuardevalError(
            f"{repository} has {len(images)} images of {spec.name} for its "
            f"{len(names)} records: give a matching copy with --source."
        )
    source.notes += image_name_mismatch_notes(names, [image.path for image in images])
    source.versions[f"hf://datasets/{repository}/{folder}"] = commit
    wanted = (
        range(len(names)) if limit is None else set(seeded_random_row_numbers(len(names), limit))
    )
    return download_images_or_use_placeholders(repository, images, wanted, commit)
