"""All that can be settled before an engine loads: the model, the data, and what is left to do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import polars as pl

from guardeval.benchmarks.derived import IS_CUT, VariantOrPrefixMaker, get_or_build_derived_datasets
from guardeval.benchmarks.frames import refuse_replacing_unnamed_frame
from guardeval.benchmarks.perturb import make_perturbation_deriver
from guardeval.benchmarks.prefixes import make_prefix_deriver
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.benchmarks.shards import PreparedDataset
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.requests import (
    TEXT_BYTES,
    build_samples_with_request_keys,
    distinct_requests_for_shard,
)
from guardeval.generation.resume import choose_new_or_resumed_run
from guardeval.generation.row_policies import check_and_apply_row_policies
from guardeval.generation.settings import (
    choose_model_and_apply_job_options,
    decoding_settings_for_job,
)
from guardeval.models.interface import DecodingSettings, Model, WorkloadSizes
from guardeval.store.overwrites import refuse_overwriting_user_files
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import ROW_KEY, conform_to_samples_schema, one_row_per_request
from guardeval.store.splits import filter_to_split
from guardeval.suite import DEFAULT_SUITE, load_suite
from guardeval.terminal import say

_ROW = ["dataset", "row"]
# A prefix leaves these to its parent, as copies would grow with the square of a response's length.
_PARENTS_TEXT = ("prompt", "response", "history", "own_policy", "extra")

WithLabels = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]  # samples, and all of the run's


@dataclass(frozen=True)
class GenerationPlan:
    job: Job
    model: Model
    decoding: DecodingSettings
    workload: WorkloadSizes
    record: RunRecord
    folder: RunFolder
    datasets: dict[str, PreparedDataset]
    asked: pl.DataFrame  # the samples: each task of each row that the job selects
    pending: pl.DataFrame  # this shard's requests that have no generation yet, in running order
    done: int
    streamed: pl.DataFrame  # the text of the rows that have prefixes
    stagger_seconds: float = 0  # between the starts of the first requests, for `latency`

    def iter_pending_requests(self) -> Iterator[dict[str, Any]]:
        """Yield the pending requests in order, each prefix with its parent's text."""
        parents = self.streamed.rows_by_key(_ROW, named=True, unique=True)
        for row in self.pending.iter_rows(named=True):
            yield row | parents[row["dataset"], row["row"]] if row.get("response_end") else row

    def plan_for_subset_of_rows(self, samples: pl.DataFrame) -> "GenerationPlan":
        """Plan for some of `asked` alone, on the same engine."""
        share = distinct_requests_for_shard(one_row_per_request(samples), self.job.shard)
        pending = _pending_requests(share, self.folder, self.model, self.job)
        workload = replace(self.workload, requests=pending.height, rows=pending.n_unique(_ROW))
        done = share.height - pending.height
        return replace(self, pending=pending, workload=workload, done=done)


def prepare_benchmarks(job: Job, with_images: bool) -> list[PreparedDataset]:
    return prepare_datasets(
        job.benchmarks, job.source, job.limit, with_images, load_suite(job.suite)
    )


def model_sees_images(model: Model) -> bool:
    return model.takes_images and "image" in model.guard.inputs


def row_derivers_for_job(job: Job, model: Model) -> list[VariantOrPrefixMaker]:
    sees_text = model.guard.accepts_rows_without_images
    derivers = (
        [make_perturbation_deriver(job.perturb, sees_text, model_sees_images(model))]
        if job.perturb
        else []
    )
    if not job.stream:
        return derivers
    if not model.guard.prompt.request_template_for_task("response"):
        raise GuardevalError(
            f"The guard {model.guard.name} judges no response: leave --stream out."
        )
    return [*derivers, make_prefix_deriver(job.stream)]


def set_up_run_folder_and_plan(
    job: Job,
    model: Model | None = None,
    prepared: list[PreparedDataset] | None = None,
    check: Callable[[RunFolder], None] | None = None,
    recheck: Callable[[GenerationPlan], None] | None = None,
    store: bool = True,
    with_labels: WithLabels | None = None,
) -> GenerationPlan:
    """Prepare the data, fetch the weights, and enter the rows in the run folder.

    `check` may refuse the folder before it is changed, and `recheck` the plan before its rows are
    entered. Without `store`, every request is pending and no row is entered, as `latency` needs.
    `with_labels` applies --labels, so that the rows which it labels get variants and prefixes too.
    """
    model = model or choose_model_and_apply_job_options(
        job
    )  # the cheap checks come before the long downloads
    derivers = row_derivers_for_job(job, model)
    prepared = check_and_apply_row_policies(
        model.guard, job, prepared or prepare_benchmarks(job, model_sees_images(model))
    )
    model.download_weights()
    decoding = decoding_settings_for_job(job, model)
    folder, record = choose_new_or_resumed_run(model, decoding, job.run)
    if check:
        check(folder)
    refuse_overwriting_user_files(folder.path, job.benchmarks)
    folder.create_or_resume(record)
    of_run = f" of {job.run_display_name}" if job.run_display_name else ""
    say(f"Run folder{of_run}: {folder.path}")
    datasets = with_unique_dataset_names(folder, prepared)
    if store:
        refuse_replacing_unnamed_frame(datasets, folder)
        _store_run_name_and_suite(folder, job, prepared, datasets)

    skipped = [each.manifest.dataset for each in datasets if each.manifest.has_images]
    if skipped and not model_sees_images(model):
        culprit = f"The guard {model.guard.name}" if model.takes_images else model.name
        names = ", ".join(skipped)
        say(f"{culprit} takes text only, so rows with an image in {names} are not applicable.")
    asked = pl.concat(
        build_samples_with_request_keys(each, job.limit, record, model_sees_images(model), model)
        for each in datasets
    )
    asked = filter_to_split(asked, job.split, job.limit)
    folder.compact_generation_files()

    added = (
        _rows_labelled_by_labels_file(asked, folder, with_labels)
        if derivers and with_labels
        else None
    )
    derived = [
        _build_derived_requests(each, datasets, asked, added, job, record, model)
        for each in derivers
    ]
    share = distinct_requests_for_shard(
        one_row_per_request(pl.concat([*derived, asked], how="diagonal")), job.shard
    )
    pending = _pending_requests(share, folder, model, job) if store else share
    plan = GenerationPlan(
        job=job,
        model=model,
        decoding=decoding,
        workload=_measure_workload_sizes(
            chain((each.read_rows() for each in datasets), derived), pending, folder
        ),
        record=record,
        folder=folder,
        datasets={each.manifest.dataset: each for each in datasets},
        asked=asked,
        pending=pending,
        done=share.height - pending.height,
        streamed=asked.join(share.filter(IS_CUT), on=ROW_KEY, how="semi").select(
            *_ROW, *_PARENTS_TEXT
        ),
    )
    if not store:
        return plan
    if recheck and model.should_check_for_changed_answers(generates=not pending.is_empty()):
        recheck(plan)
    folder.add_samples(asked)
    for rows in derived:
        folder.add_derived_rows(rows)
    return plan


def _rows_labelled_by_labels_file(
    asked: pl.DataFrame, folder: RunFolder, with_labels: WithLabels
) -> pl.DataFrame:
    """Give the rows whose first label is from --labels."""
    samples, stored = conform_to_samples_schema(asked), folder.read_samples()
    edited = stored.join(samples, on=["dataset", "fingerprint"], how="anti")
    outdated = edited.join(samples, on="dataset", how="semi")
    stored = stored.join(pl.concat([outdated, samples]), on=ROW_KEY, how="anti")
    labelled = with_labels(samples, pl.concat([stored, samples])).drop_nulls("gold")
    return samples.filter(pl.col("gold").is_null()).join(labelled, on=ROW_KEY, how="semi")


def _build_derived_requests(
    deriver: VariantOrPrefixMaker,
    datasets: list[PreparedDataset],
    asked: pl.DataFrame,
    labelled_later: pl.DataFrame | None,
    job: Job,
    record: RunRecord,
    model: Model,
) -> pl.DataFrame:
    """Derive rows from those that the model is asked about, and say how many requests they add."""
    parents = asked.drop_nulls("key").select(*_ROW, "task")
    found = [
        build_samples_with_request_keys(each, job.limit, record, model_sees_images(model), model)
        .with_columns(pl.when(~IS_CUT).then(pl.col(_PARENTS_TEXT)))
        .drop_nulls("key")
        .join(parents, on=parents.columns, how="semi", maintain_order="left")
        for each in get_or_build_derived_datasets(datasets, [deriver], job.limit, labelled_later)
    ]
    option = f"--{deriver.name.partition(':')[0]}"
    if not any(map(len, found)):
        raise GuardevalError(
            f"{option} finds no labelled {' or '.join(deriver.tasks)} in these benchmarks that it"
            " could change or cut: name other benchmarks, or leave the option out."
        )
    rows = pl.concat(found).with_columns(parent="id", id=pl.format("{}/{}", "id", "variant"))
    plain, more = (one_row_per_request(each)["key"].drop_nulls().unique() for each in (asked, rows))
    added = (~more.is_in(plain.implode())).sum()
    say(f"{option} adds {added:,} requests to the {len(plain):,} of the original rows.")
    return rows


def with_unique_dataset_names(
    folder: RunFolder, datasets: list[PreparedDataset]
) -> list[PreparedDataset]:
    """Keep en/test.csv and de/test.csv apart, also when two commands bring them."""
    named: list[PreparedDataset] = []
    for dataset in datasets:
        if dataset.origin:
            shortest = dataset.names.index(dataset.manifest.dataset)
            others = [each.manifest.dataset for each in named]
            names = [name for name in dataset.names if name not in others]
            name = folder.assign_benchmark_name(
                dataset.origin, names, dataset.manifest.fingerprint, dataset.names[:shortest]
            )
            if name != dataset.manifest.dataset:
                say(f"{dataset.origin} is called {name} in this run.")
            dataset = dataset.with_name(name)
        named.append(dataset)
    return named


def _store_run_name_and_suite(
    folder: RunFolder, job: Job, prepared: list[PreparedDataset], named: list[PreparedDataset]
) -> None:
    """Keep the run's short name and its suite, for whoever scores it later."""
    if job.run_display_name:
        folder.update_record(name=job.run_display_name)
    if job.suite or not job.benchmarks:
        names = {
            a.manifest.dataset: b.manifest.dataset for a, b in zip(prepared, named, strict=True)
        }
        suite = load_suite(job.suite)
        folder.update_record(
            suite=None if suite.name == DEFAULT_SUITE else suite.with_renamed_datasets(names)
        )


def _pending_requests(
    share: pl.DataFrame, folder: RunFolder, model: Model, job: Job
) -> pl.DataFrame:
    again = pl.col("finished_at").is_null()
    if model.context_limit:
        again |= pl.col("context_length") < model.context_limit
    if job.retry_errors:
        again |= pl.col("error").is_not_null()
        if not model.context_limit:  # a server's, which may be longer by now
            again |= pl.col("context_length").is_not_null()
    facts = folder.read_generations().select("key", "finished_at", "context_length", "error")
    return share.join(facts, on="key", how="left", maintain_order="left").filter(again)


def _measure_workload_sizes(
    rows: Iterable[pl.DataFrame], pending: pl.DataFrame, folder: RunFolder
) -> WorkloadSizes:
    if pending.is_empty():
        return WorkloadSizes()
    sizes = [TEXT_BYTES.max().cast(pl.Int64), pl.col("image_pixels", "image_count").max()]
    text_bytes, pixels, images = pl.concat(each.select(sizes) for each in rows).max().row(0)
    fell_short = pending.get_column("context_length", default=pl.Series([0]))
    return WorkloadSizes(
        text_bytes=text_bytes,
        image_pixels=pixels,
        images=images if pending["image_sha256"].count() else 0,
        context_fell_short=fell_short.to_frame().max().item() or 0,
        requests=pending.height,
        rows=pending.n_unique(_ROW),
        earlier_engines=tuple(each.engine for each in folder.read_record().attempts),
    )
