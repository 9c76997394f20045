"""Describe the shards that were written, and compare them with what the definition expects."""

from collections.abc import Iterator

from guardeval.benchmarks.records.reader import NO_RESPONSE, RecordReader
from guardeval.benchmarks.sample import OpenedSource
from guardeval.benchmarks.shards import (
    DatasetManifest,
    DroppedOrChangedRowCount,
    TaskRowAndHarmfulCounts,
)
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import normalize_column_name
from guardeval.benchmarks.writer import ShardWriter
from guardeval.suite import TASKS, Task


def build_manifest(
    spec: BenchmarkSpec, source: OpenedSource, reader: RecordReader, writer: ShardWriter
) -> DatasetManifest:
    paper = spec.guardreasoner
    # The tasks that have labels, or else all that could be asked.
    possible: list[Task] = list(TASKS) if writer.responses else ["prompt"]
    tasks = list(spec.expect.counts_by_task) if paper else [t for t in TASKS if writer.labelled[t]]
    rows = {"prompt": writer.rows, "response": writer.rows if paper else writer.responses}
    notes = [
        *(() if paper else _notes_on_counts_labels_and_columns(spec, source, reader, writer)),
        *source.notes,
    ]
    if errors := writer.image_errors:
        notes.append(f"images that cannot be read: {errors} ({writer.first_image_error})")
    manifest = DatasetManifest(
        benchmark=(paper and paper.heading) or spec.name,
        dataset=spec.name,
        paper_file=paper is not None,
        verified=source.verified,
        fingerprint=writer.digest.hexdigest(),
        sources=source.versions,
        rows=writer.rows,
        has_images=writer.images > 0,
        cells=[
            TaskRowAndHarmfulCounts(task=t, rows=rows[t], harmful=writer.harmful[t])
            for t in tasks or possible
        ],
        policies=writer.policies,
        shards=writer.shards,
        notes=notes,
        changes=[
            DroppedOrChangedRowCount(
                what=f"Rows {how}", rows=n, task="response" if how == NO_RESPONSE else None
            )
            for how, n in (+source.changes).items()
        ],
    )
    # Expected counts may be second-hand, so other counts only unverify.
    if manifest.verified and (
        differences := " and ".join(_differences_from_expected(manifest, spec))
    ):
        manifest.verified = False
        manifest.notes.append(f"unverified, as {differences}")
    return manifest


def _notes_on_counts_labels_and_columns(
    spec: BenchmarkSpec, source: OpenedSource, reader: RecordReader, writer: ShardWriter
) -> Iterator[str]:
    counts = {"rows": writer.rows, "with a response": writer.responses}
    counts |= {"with an image": writer.images}
    counts |= {f"with a {task} label": writer.labelled[task] for task in TASKS}
    yield ", ".join(
        f"{n:,} {kind}" for kind, n in (counts | (reader.row_counts + source.changes)).items()
    )
    if reading := reader.labels.describe_how_labels_were_read():
        yield f"labels are read as {reading}"
    columns = spec.columns
    told = set(
        map(normalize_column_name, [*spec.filter, columns.system, columns.tools, columns.policy])
    )
    if unseen := ", ".join(
        name for name in reader.hidden_columns if normalize_column_name(name) not in told
    ):
        yield f"columns that the model does not see: {unseen:.200}"
    if not writer.labelled.total():
        hint = " (a TOML file can name their column, or set labels.all)"
        yield f"there are no labels, so rows get verdicts but no F1{hint}"


def _differences_from_expected(manifest: DatasetManifest, spec: BenchmarkSpec) -> Iterator[str]:
    if spec.expect.fingerprint not in (None, manifest.fingerprint):
        yield "its rows are not the expected ones"
    cells = {cell.task: cell for cell in manifest.cells}
    # The paper's files are known by their checksums.
    for task, expected in () if spec.guardreasoner else spec.expect.counts_by_task.items():
        if task not in cells:
            yield f"it has no {task} labels"
            continue
        for kind, count in expected:
            if count not in (None, found := getattr(cells[task], kind)):
                what = f"{task} rows" if kind == "rows" else f"harmful {task} rows"
                yield f"it has {found:,} {what}, not {count:,}"
    if spec.expect.images and not manifest.has_images:
        yield "it has no images"
