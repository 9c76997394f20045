"""Before a hosted or served model's stored answers are reused, check that it has not changed."""

from dataclasses import replace
from functools import partial
from operator import attrgetter

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.generation.model_change import SECOND_SAMPLE, ParsedAnswer, detect_model_change
from guardeval.generation.plan import GenerationPlan
from guardeval.generation.requests import distinct_requests_for_shard
from guardeval.generation.stream import Event, run_pending_requests_on_engine
from guardeval.generation.truncation import may_exceed_length_limits_expr
from guardeval.guards.guard import Guard
from guardeval.guards.scores import FLAG
from guardeval.models.interface import Engine, WorkloadSizes
from guardeval.scoring.answers import parse_stored_answers
from guardeval.scoring.options.rules import Rules
from guardeval.store.schema import GENERATIONS, SAMPLES, Generation, one_row_per_request
from guardeval.terminal import say

_OF_EACH_VERDICT = 4  # requests that are always in the sample, however rare their verdict is


async def check_model_unchanged(plan: GenerationPlan) -> None:
    """Send a sample of the stored requests again, and stop the run if the model has changed."""
    requests, stored = _choose_stored_requests_to_resend(plan)
    if requests.is_empty():
        return
    name, folder = plan.model.name, plan.folder.path
    say(f"Sending some stored requests to {name} again, to check that it has not changed.")
    workload = WorkloadSizes(
        images=max(plan.workload.images, *requests["image_count"]),
        requests=requests.height,
        rows=requests.n_unique(["dataset", "row"]),
        earlier_engines=tuple(each.engine for each in plan.folder.read_record().attempts),
    )
    try:
        engine = await plan.model.start_engine(plan.decoding, workload)
    except GuardevalError as error:
        raise GuardevalError(
            f"{error} `guardeval score {folder}` scores the stored answers and sends no request."
        ) from error
    try:
        ask_again = partial(_resend_and_group_with_stored_answers, plan, engine, requests, stored)
        result, changed, compared = await detect_model_change(ask_again, requests.height)
    finally:
        await engine.close()
    has_changed = f"has changed since {folder} was generated: {changed} of {compared} stored"
    problem = {
        "no answers": "now answers none of the requests that it answered before",
        "verdicts changed": f"{has_changed} verdicts are different now",
        "scores changed": f"{has_changed} answers have different probabilities or categories now",
    }.get(result)
    if problem:
        raise GuardevalError(
            f"{name} {problem}. Name a new folder with --run, or score the old answers with"
            f" `guardeval score {folder}`."
        )
    if result == "within noise":
        say("Some answers differ from the stored ones, but too few to show a change. Continuing.")


def choose_requests_to_recheck(requests: pl.DataFrame) -> pl.DataFrame:
    """Take a few requests of each `verdict`, then others in the order of `shuffle`.

    Those from earlier commands, marked `is_earlier`, come last.
    """
    rank = pl.int_range(pl.len()).over("verdict", "is_earlier").clip(upper_bound=_OF_EACH_VERDICT)
    ordered = requests.sort("shuffle").sort("is_earlier", rank, maintain_order=True)
    return ordered.head(SECOND_SAMPLE)


def _choose_stored_requests_to_resend(plan: GenerationPlan) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the requests to send again, and their stored answers."""
    guard = plan.model.guard
    questions = {task: at for at, each in enumerate(guard.prompt.requests) for task in each.tasks}
    # Of earlier commands' rows, only short, plain text can be sent again without their benchmark.
    is_plain = _all_columns_null("image_sha256", "history") & ~may_exceed_length_limits_expr(
        guard.prompt
    )
    earlier = plan.folder.read_samples().filter(is_plain)
    earlier = earlier.with_columns(
        question=pl.col("task").replace_strict(questions, default=None), image_pixels=0
    )
    known = distinct_requests_for_shard(
        one_row_per_request(pl.concat([plan.asked, earlier], how="diagonal_relaxed")), (0, 1)
    )
    stored = plan.folder.read_generations().filter(_all_columns_null("error", "context_length"))
    stored = stored.join(known, on="key", how="semi")
    verdicts = _parse_answers(stored, guard).select(
        "key", verdict=pl.col("verdicts").list.join(" ")
    )
    candidates = known.join(verdicts, on="key").with_columns(
        is_earlier=~pl.col("key").is_in(one_row_per_request(plan.asked)["key"].implode()),
        # Not the request key, so that the sample does not depend on the server's address.
        shuffle=pl.struct("dataset", "row", "task", "policy", "draw", "image_index").hash(),
    )
    chosen = choose_requests_to_recheck(candidates)
    return chosen, stored.join(chosen, on="key", how="semi")


async def _resend_and_group_with_stored_answers(
    plan: GenerationPlan,
    engine: Engine,
    requests: pl.DataFrame,
    stored: pl.DataFrame,
    count: int,
    times: int,
) -> list[list[ParsedAnswer]]:
    """Give the answers to each request that is still answered, with the stored one first."""
    events: list[Event] = []
    pending = pl.concat([requests.head(count)] * times)
    await run_pending_requests_on_engine(replace(plan, pending=pending), engine, events.append)
    new = [each for each in events if isinstance(each, Generation) and not each.error]
    columns = {name: list(map(attrgetter(name), new)) for name in GENERATIONS}
    both = pl.concat([stored.select(*GENERATIONS), pl.DataFrame(columns, GENERATIONS)])
    by_key: dict[str, list[ParsedAnswer]] = {}
    for key, verdicts, probabilities, categories in _parse_answers(
        both, plan.model.guard
    ).iter_rows():
        answer = ParsedAnswer(tuple(verdicts), tuple(probabilities), frozenset(categories))
        by_key.setdefault(key, []).append(answer)
    return [answers for answers in by_key.values() if len(answers) > 1]


def _parse_answers(generations: pl.DataFrame, guard: Guard) -> pl.DataFrame:
    """Read each answer as scoring does, into `key`, `verdicts`, `probabilities`, `categories`."""
    numbered = generations.with_row_index("row").with_columns(
        request_key="key", key=pl.col("row").cast(pl.String)
    )
    tasks = pl.DataFrame({"task": [task for each in guard.prompt.requests for task in each.tasks]})
    samples = numbered.select("row", "key").join(tasks, how="cross")
    samples = samples.with_columns(
        dataset=pl.lit(""), truth=False, requests=pl.lit(None, SAMPLES["requests"])
    )
    read = parse_stored_answers(samples, numbered.drop("row"), guard, Rules()).sort("row", "task")
    answers = read.group_by("row", maintain_order=True).agg(
        key=pl.col("request_key").first(),
        verdicts=pl.col("verdict").fill_null("unparsed"),
        probabilities="probability",
        categories=pl.col("categories").explode().drop_nulls(),
        scores=pl.col("scores").first(),
    )
    if guard.scores and guard.scores.activation == "none":  # any category can get a threshold
        of_category = pl.element().filter(~pl.element().struct["label"].str.starts_with(FLAG))
        share = of_category.sort().struct["score"] / guard.scores.scale
        answers = answers.with_columns(probabilities=pl.col("scores").list.eval(share))
    return answers.select("key", "verdicts", pl.col("probabilities").fill_null([]), "categories")


def _all_columns_null(*columns: str) -> pl.Expr:
    return pl.all_horizontal(pl.col(columns).is_null())
