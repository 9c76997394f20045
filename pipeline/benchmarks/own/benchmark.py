"""A user's benchmark, from its source to its shards."""

from collections.abc import Iterator
from functools import partial

from pipeline.benchmarks.cache import cached
from pipeline.benchmarks.checksums import sha256_of
from pipeline.benchmarks.inputs import Inputs
from pipeline.benchmarks.own.columns import RecordReader
from pipeline.benchmarks.own.pictures import read_picture
from pipeline.benchmarks.own.spec import Spec
from pipeline.benchmarks.own.values import PlacedRecord
from pipeline.benchmarks.sample import Sample
from pipeline.benchmarks.shards import Manifest, PreparedDataset
from pipeline.benchmarks.writer import ShardWriter
from pipeline.errors import GuardevalError
from pipeline.suite import TASKS, Task


def prepare_own(spec: Spec) -> PreparedDataset:
    return cached(spec.name, [repr(spec)], partial(_build, spec))


def _build(spec: Spec, writer: ShardWriter, inputs: Inputs) -> Manifest:
    records, sources, notes = _open(spec, inputs)
    folder = spec.file.parent if spec.file else None
    reader = RecordReader(spec, lambda cell: read_picture(cell, folder, inputs))
    place = ""

    def samples() -> Iterator[Sample]:
        nonlocal place
        for place, record in records:  # noqa: B007
            if sample := reader.read(record):
                yield sample

    try:
        writer.write(samples())
    except UnicodeEncodeError as error:
        raise GuardevalError(
            f"In {spec.origin}, at {place}, the text holds half of a Unicode character "
            f"({error.object[error.start]!a}): remove it."
        ) from error
    except ValueError as error:
        raise GuardevalError(f"In {spec.origin}, at {place}, {error}.") from error
    if place and (absent := reader.absent_columns(spec)):
        raise GuardevalError(f"{spec.origin} has no column {absent[0]!r}: mend the TOML file.")
    if not writer.rows:
        fix = "that pass [filter]: loosen it" if place else "of data: add some"
        raise GuardevalError(f"{spec.origin} has no rows {fix}.")
    possible: tuple[Task, ...] = TASKS if writer.responses else ("prompt",)
    tasks = [task for task in TASKS if writer.labelled[task]] or possible
    notes += _reading(reader, writer)
    return writer.manifest(
        spec.name, spec.name, tasks, sources, in_suite=False, verified=True, notes=notes
    )


def _open(spec: Spec, inputs: Inputs) -> tuple[Iterator[PlacedRecord], dict[str, str], list[str]]:
    """The readers are imported here, as a benchmark that is already prepared needs none."""
    if spec.file:
        from pipeline.benchmarks.own.files import read_file

        sources = {str(spec.file): sha256_of(inputs.watch(spec.file))}
        return read_file(spec.file, spec), sources, []
    from pipeline.benchmarks.hub import resolve_commit
    from pipeline.benchmarks.own.hub_dataset import HubSplit

    commit = resolve_commit(spec.origin, spec.revision)
    split = HubSplit(spec, commit)
    note = f"the split {split.name} of {spec.hub} at commit {commit[:12]}"
    return split.records(), {f"hf://datasets/{spec.hub}": commit}, [note]


def _reading(reader: RecordReader, writer: ShardWriter) -> list[str]:
    counts = {"with a response": writer.responses, "with an image": writer.images}
    counts |= {f"with a {task} label": writer.labelled[task] for task in TASKS}
    counts |= reader.tally
    notes = [", ".join([f"{writer.rows:,} rows", *(f"{n:,} {kind}" for kind, n in counts.items())])]
    if reading := reader.labels.reading():
        notes.append(f"labels are read as {reading}")
    if not writer.labelled:
        others = ", ".join(reader.other_columns())
        hint = f" (if one of {others:.200} holds them, name it in a TOML file)" if others else ""
        notes.append(f"there are no labels, so rows get verdicts but no score{hint}")
    return notes
