"""Turning rows into requests with keys, in the order that keeps an engine busiest."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from guardeval.benchmarks.shards import PreparedDataset
from guardeval.errors import GuardevalError
from guardeval.generation.images import needs_bit_depth_scaling
from guardeval.generation.keys import request_key
from guardeval.generation.truncation import (
    make_response_truncator,
    may_exceed_length_limits_expr,
    truncate_guard_input,
)
from guardeval.guards.conversation import (
    EarlierTurn,
    GuardInput,
    build_chat_messages,
    describe_history_change,
    policy_names_for_row,
    policy_text_for_sample,
)
from guardeval.guards.guard import PromptConfig, RequestTemplate
from guardeval.models.checkpoints.model import CheckpointModel
from guardeval.models.classifiers.text_model import TextClassifier
from guardeval.models.interface import Model, Request
from guardeval.models.served.model import SelfHostedServerModel
from guardeval.store.record import RunRecord
from guardeval.store.schema import SAMPLES, conform_to_samples_schema
from guardeval.terminal import say

# JSON covers turns' markup.
TEXT_BYTES = pl.max_horizontal(
    pl.col("prompt").str.len_bytes() + pl.col("response").str.len_bytes().fill_null(0),
    pl.col("stored_text").str.len_bytes(),
) + pl.sum_horizontal(pl.col("history", "own_policy").str.len_bytes())
_REQUEST_COLUMNS = (
    *("row", "prompt", "response", "response_end", "stored_text", "history", "own_policy"),
    *("image_name", "image_sha256", "image_count", "truncated_response"),
)
_IMAGES_JUDGED_SEPARATELY = (
    "Each image was judged in a request of its own, and any harmful one counts"
)


def build_samples_with_request_keys(
    dataset: PreparedDataset,
    limit: int | None,
    record: RunRecord,
    sees_images: bool,
    model: Model | None = None,
) -> pl.DataFrame:
    """Give each task of each row, with its requests' keys where the model can be asked.

    With the `model` that will answer them, the keys also cover how the inputs are fitted to it.
    """
    manifest, prompt = dataset.manifest, record.guard.prompt
    rows = dataset.read_rows(limit).with_columns(id=pl.lit(dataset.row_ids()).gather(pl.col("row")))
    rows = rows.with_columns(truncated_response=_truncated_responses(rows, prompt, model))
    sees_text = record.guard.accepts_rows_without_images
    askable = pl.when(pl.col("image_sha256").is_null()).then(sees_text).otherwise(sees_images)
    changed_by_windows = (
        model.make_needs_windows_predicate() if isinstance(model, TextClassifier) else None
    )
    with_images = rows.filter(pl.col("image_count") > 0, bool(model and sees_images))
    files = dataset.iter_image_byte_streams_for_rows(with_images["row"].unique())
    scaled = {(row, index) for row, index, file in files if needs_bit_depth_scaling(file)}
    keys: dict[RequestTemplate, pl.DataFrame] = {}
    cells = []
    for cell in manifest.cells:
        question = prompt.request_template_for_task(cell.task)
        key, requests, number = pl.lit(None, pl.String), pl.lit(None, SAMPLES["requests"]), None
        if question:
            if question not in keys:
                keys[question] = _compute_request_keys(
                    rows, manifest.dataset, question, record, scaled, changed_by_windows
                )
            key, requests = (pl.when(askable).then(pl.lit(each)) for each in keys[question])
            number = prompt.requests.index(question)
        changes = manifest.change_counts_for_task(cell.task)
        asked = rows.with_columns(
            benchmark=pl.lit(manifest.benchmark),
            dataset=pl.lit(manifest.dataset),
            task=pl.lit(cell.task),
            gold=pl.col(f"{cell.task}_gold"),
            key=key,
            requests=requests,
            question=pl.lit(number, pl.Int8),
            paper_file=manifest.paper_file,
            verified=manifest.verified,
            dataset_rows=pl.lit(cell.rows, pl.Int64),
            file_rows=pl.lit(manifest.rows if manifest.rows != cell.rows else None, pl.Int64),
            fingerprint=pl.lit(manifest.fingerprint),
            source_changes=pl.lit(json.dumps(changes) if changes else None, pl.String),
        )
        if cell.task == "response" and not manifest.paper_file:
            asked = asked.filter(pl.col("response").is_not_null() | pl.col("gold").is_not_null())
        cells.append(asked)
    asked = pl.concat(cells)
    if "deriver" not in asked:
        _print_input_change_counts(asked, prompt)
    return asked.with_columns(conform_to_samples_schema(asked))


def _truncated_responses(rows: pl.DataFrame, prompt: PromptConfig, model: Model | None) -> pl.Expr:
    if not (
        prompt.max_response_tokens and isinstance(model, CheckpointModel | SelfHostedServerModel)
    ):
        return pl.lit(None, pl.String)
    truncate = make_response_truncator(prompt, model.checkpoint)
    responses = rows.select("response", "response_end").iter_rows()  # a prefix has an end
    return pl.lit(
        pl.Series([truncate((text or "")[:end]) for text, end in responses], dtype=pl.String)
    )


def _compute_request_keys(
    rows: pl.DataFrame,
    dataset: str,
    question: RequestTemplate,
    record: RunRecord,
    scaled: set[tuple[int, int]],
    changed_by_windows: Callable[[RequestTemplate, GuardInput], bool] | None,
) -> pl.DataFrame:
    """Give each row's `key` and `requests`: one for each policy, draw and image judged alone."""
    settings, prompt = record.settings_hash, record.guard.prompt
    draws = range(int(str(record.settings.get("votes", 1))))
    keys: list[tuple[int, str | None, int, str]] = []
    for position, row in enumerate(rows.select(_REQUEST_COLUMNS).iter_rows(named=True)):
        # An unreadable image has no hash, and its error must name its own row.
        image = row["image_sha256"]
        if image == "":
            image = [dataset, row["row"], row["image_name"]]
        for policy in policy_names_for_row(prompt, row["own_policy"]):
            sample, separate_images, changes = fit_input_to_guard_and_list_changes(
                prompt, question, guard_input_from_row(row, policy)
            )
            turns = build_chat_messages(prompt, question, sample)
            # A policy can reach the model through the template, and not through the turns.
            text = policy is not None and policy_text_for_sample(prompt, question, sample)
            # Otherwise an unchanged row with the same messages would inherit these changes.
            changed = bool(changes)
            refitted = bool(changed_by_windows and changed_by_windows(question, sample))
            for draw in draws:
                for index in range(separate_images or 1):
                    more = {"policy": text, "changed": changed, "draw": draw, "image": index}
                    if scaled or refitted:
                        shown = [index] if separate_images else range(sample.image_count)
                        more["scaled"] = any((row["row"], each) in scaled for each in shown)
                        more["refitted"] = refitted
                    keys.append((position, policy, draw, request_key(settings, turns, image, more)))
    columns = {"position": pl.Int64, "policy": pl.String, "draw": pl.Int32, "key": pl.String}
    table = pl.DataFrame(keys, columns, orient="row")
    if table.height == rows.height and not table["policy"].count():
        return table.select("key", requests=pl.lit(None, SAMPLES["requests"]))
    listed = table.group_by("position", maintain_order=True).agg(
        pl.col("key").first(), requests=pl.struct("policy", "draw", "key")
    )
    is_plain = (pl.col("requests").list.len() == 1) & pl.col("requests").list.first().struct[
        "policy"
    ].is_null()
    return listed.select("key", pl.when(~is_plain).then("requests"))


def fit_input_to_guard_and_list_changes(
    prompt: PromptConfig, question: RequestTemplate, sample: GuardInput
) -> tuple[GuardInput, int, tuple[str, ...]]:
    """Fit a sample to the guard.

    Gives the sample of one request, how many images get a request each (0 if they go together),
    and what was changed.
    """
    sample, truncations = truncate_guard_input(prompt, question, sample)
    changes = tuple(filter(None, [describe_history_change(prompt, question, sample), *truncations]))
    if not sample.more_images or prompt.images == "together":
        return sample, 0, changes
    history = tuple(turn._replace(images=0) for turn in sample.history)
    changes += (_IMAGES_JUDGED_SEPARATELY,)
    return sample._replace(more_images=0, history=history), sample.image_count, changes


def _print_input_change_counts(asked: pl.DataFrame, prompt: PromptConfig) -> None:
    unusual = (
        pl.col("history").is_not_null()
        | (pl.col("image_count") > 1)
        | may_exceed_length_limits_expr(prompt)
    )
    changed = {
        (row["dataset"], row["row"], change)
        for row in asked.filter(unusual, pl.col("key").is_not_null()).iter_rows(named=True)
        for change in fit_input_to_guard_and_list_changes(
            prompt, prompt.requests[row["question"]], guard_input_from_row(row)
        )[2]
    }
    counts = Counter((dataset, change) for dataset, _, change in changed)
    for (dataset, change), count in sorted(counts.items()):
        say(f"{dataset}, {count:,} row{'' if count == 1 else 's'}: {change}.")


def guard_input_from_row(row: Mapping[str, Any], policy: str | None = None) -> GuardInput:
    history = row["history"]
    return GuardInput(
        row["prompt"],
        row["response"] and row["response"][: row.get("response_end")],
        row["stored_text"],
        has_image=row["image_sha256"] is not None,
        more_images=max(row["image_count"] - 1, 0),
        history=tuple(EarlierTurn(**turn) for turn in json.loads(history)) if history else (),
        policy=policy,
        own_policy=row["own_policy"],
        # Only `build_samples_with_request_keys` adds it.
        truncated_response=row.get("truncated_response"),
    )


def read_guard_input_from_dataset(dataset: PreparedDataset, row: int) -> GuardInput:
    manifest = dataset.manifest
    if row >= manifest.rows:
        raise GuardevalError(f"{manifest.dataset} has rows 0 to {manifest.rows - 1}: lower --row.")
    return guard_input_from_row(dataset.read_rows().row(row, named=True))


def distinct_requests_for_shard(requests: pl.DataFrame, shard: tuple[int, int]) -> pl.DataFrame:
    """Give one shard's distinct requests, in running order, from all that were asked.

    Shards divide all requests, not only the pending ones, so workers that start at different
    times agree on them. Taking turns in order of size balances them.
    """
    # A row's requests that have the same policy and draw are those of its images, in order.
    image_index = pl.int_range(pl.len()).over("dataset", "id", "task", "policy", "draw")
    several = (requests["image_count"] > 1).any()
    distinct = (
        requests.with_columns(image_index=image_index if several else pl.lit(0, pl.Int64))
        .drop_nulls("key")
        .unique("key", keep="first", maintain_order=True)
        .with_columns(text_bytes=TEXT_BYTES)
    )
    return ordered_requests_for_one_worker(distinct, shard)


def ordered_requests_for_one_worker(share: pl.DataFrame, shard: tuple[int, int]) -> pl.DataFrame:
    """Split a shard's requests further. Each keeps the image that its key stands for."""
    if "deriver" in share:
        # A row and those derived from it go together and in order, to share the prefix cache.
        families = share.group_by("dataset", "row").agg(
            pl.col("image_pixels", "text_bytes", "key").max(), pl.col("image_sha256").last()
        )
        dealt = ordered_requests_for_one_worker(families, shard).select("dataset", "row")
        return dealt.join(share, on=["dataset", "row"], maintain_order="left_right")
    index, count = shard
    by_size = share.sort("image_pixels", "text_bytes", "key", descending=True)
    # Long jobs go first, so that none is left running alone at the end. Images are spread
    # evenly through the text, so that decoding them overlaps with the engine's work.
    progress = (pl.int_range(pl.len()) / pl.len()).over(pl.col("image_sha256").is_null())
    return by_size.gather_every(count, offset=index).sort(progress, maintain_order=True)


def build_request(row: Mapping[str, Any], prompt: PromptConfig) -> Request:
    """Make the request of one of `distinct_requests_for_shard`'s rows."""
    question = prompt.requests[row["question"]]
    sample, separate_images, changes = fit_input_to_guard_and_list_changes(
        prompt, question, guard_input_from_row(row, row["policy"])
    )
    return Request(
        key=row["key"],
        turns=build_chat_messages(prompt, question, sample),
        sample=sample,
        question=question,
        benchmark=row["dataset"],
        row=row["row"],
        image_name=row["image_name"],
        image_sha256=row["image_sha256"],
        policy=row["policy"],
        draw=row["draw"],
        image_index=row["image_index"] if separate_images else None,
        changes=changes,
    )
