"""Time a job's model at each load, price it, and store the figures in its run folder."""

from guardeval.errors import GuardevalError
from guardeval.generation.engines import EngineManager
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.settings import choose_model_and_apply_job_options
from guardeval.models.local.hardware import GPUS_VARIABLE
from guardeval.scoring.wording import count_with_noun
from guardeval.store.latency import FILE, Latency, LatencyAtConcurrency
from guardeval.terminal import say
from guardeval.timing.loads import measure_at_concurrency
from guardeval.timing.options import LatencyOptions


def measure_job_latency(job: Job, timing: LatencyOptions) -> Latency:
    model = choose_model_and_apply_job_options(job)
    if job.rate and max(timing.concurrency, default=1) > 1:
        raise GuardevalError(
            "--rate would hold requests back, and so keep fewer in flight than --concurrency says:"
            " leave one of them out."
        )
    plan = set_up_run_folder_and_plan(job, model, store=False)
    if plan.pending.is_empty():
        raise GuardevalError(f"{model.name} takes none of these rows: name another --benchmark.")
    copies = model.worker_process_environments()
    gpus = len(copies[0].get(GPUS_VARIABLE, "").split(",")) if copies else 1

    loads = []
    with EngineManager(copies=1) as engines:
        for concurrency in sorted(set(timing.concurrency)) or [1]:
            say(f"Timing with {count_with_noun(concurrency, 'request')} in flight.")
            load, hardware = measure_at_concurrency(plan, concurrency, timing.rows, engines)
            load.cost_per_1000_rows = _cost_per_1000_rows(load, timing.price, gpus)
            loads.append(load)
    notes = {
        "One copy of the model was timed, and the other GPUs stood idle.": len(copies) > 1,
        "--rate limits the requests a second, but is no part of the times.": job.rate,
        "No cost: the model counts no tokens, so give --price hour= or requests=.": (
            timing.price and loads[0].cost_per_1000_rows is None
        ),
    }
    latency = Latency(
        model=model.name,
        hardware=hardware,
        benchmarks=plan.asked.drop_nulls("key")["benchmark"].unique(maintain_order=True).to_list(),
        price=timing.price,
        loads=loads,
        notes=[text for text, applies in notes.items() if applies],
    )
    latency.write(plan.folder.path)
    say(f"The figures are in {plan.folder.path / FILE}.")
    return latency


def _cost_per_1000_rows(
    load: LatencyAtConcurrency, price: dict[str, float], gpus: int
) -> float | None:
    """Give the cost of 1,000 rows, or None without a price or the tokens that it needs."""
    per_second = load.rows_per_second or load.requests_per_second
    used_by_a_row = {
        "input": load.prompt_tokens and load.prompt_tokens / 1e6,
        "output": load.prompt_tokens and (load.output_tokens or 0) / 1e6,  # a classifier has none
        "requests": load.requests_per_second / per_second / 1e3,
        "hour": gpus / per_second / 3600,
    }
    parts = [price[unit] * used for unit in price if (used := used_by_a_row[unit]) is not None]
    return 1000 * sum(parts) if price and len(parts) == len(price) else None
