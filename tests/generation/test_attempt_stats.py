import pytest

from guardeval.generation.attempt_stats import AttemptStats, GpuUtilizationReading
from guardeval.models.local.gpu_monitor import GpuUtilizationReader
from guardeval.store.record import GenerationAttempt
from guardeval.store.schema import Generation


def attempt_with(samples, preemptions=0):
    attempt = GenerationAttempt(
        id="a", started_at=0, hardware="2 x H100", startup_seconds=31, generation_seconds=50
    )
    stats = AttemptStats(attempt)
    for sample in samples:
        stats.add_utilization(GpuUtilizationReading(*sample))
    tokens = {"prompt_tokens": 200, "cached_tokens": 50, "output_tokens": 300}
    stats.add_generations(
        Generation("k", **tokens, preemptions=n) for n in [0] * 99 + [preemptions]
    )
    stats.record_totals_and_advice()
    return attempt


def test_the_figures_of_two_busy_gpus():
    samples = [("0", 40, 1, "host"), ("0", 10, 0.5, "tail"), ("1", 44, 1, "host")]
    assert attempt_with(
        [*samples, ("1", 6, 0.5, "tail")], preemptions=2
    ).describe_gpu_performance() == [
        "On 2 x H100: GPU 92% busy, 600 output tokens a second, 25% of prompt tokens from the"
        " prefix cache, 2 preemptions, start-up 31 s, tail 8 s."
    ]


@pytest.mark.parametrize(
    ("bottleneck", "setting"),
    [("memory", "--mem"), ("images", "--max-pixels"), ("window", "--window"), ("host", "cores")],
)
def test_an_idle_gpu_names_its_main_bottleneck(bottleneck, setting):
    advice = attempt_with([("0", 30, 0.9, "host"), ("0", 20, 0.2, bottleneck)]).advice
    assert "38% of the time" in advice
    assert setting in advice


@pytest.mark.parametrize(
    "samples",
    [[("0", 10, 0.1, "host")], [("0", 30, 1, "host"), ("0", 90, 0, "tail")]],
    ids=["too short to judge", "idle in the tail alone"],
)
def test_no_advice_without_cause(samples):
    assert attempt_with(samples).advice is None


def test_many_preemptions_name_the_batch():
    assert (
        "lower --engine-arg max_num_seqs"
        in attempt_with([("0", 9, 1, "host")], preemptions=6).advice
    )


def test_unknown_utilization_is_left_out_and_a_cpu_has_no_summary():
    attempt = attempt_with([("MIG-1", 50, None, "host")])
    assert (attempt.gpu_utilization, attempt.advice) == (None, None)
    assert "busy" not in attempt.describe_gpu_performance()[0]
    assert attempt_with([]).describe_gpu_performance() == []


@pytest.mark.engine
def test_a_gpu_that_the_driver_does_not_know_stops_nothing():
    assert GpuUtilizationReader(["GPU-none"]).current_utilization() is None


def test_the_utilization_that_0_2_0_stored_is_read():
    attempt = GenerationAttempt.model_validate({"id": "a", "started_at": 0, "card_busy_share": 0.9})
    assert attempt.gpu_utilization == 0.9
