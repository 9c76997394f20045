"""Stored answers that 0.1.0 or 0.2.0 may have got from other weights than the run's.

Those releases checked neither a weight swap nor that an adapter was applied. The run folder shows
which attempts were exposed, and their answers count as missing. Resuming the run looks at the
model's files, keeps the answers that cannot have been affected, and generates the others again.
"""

from pathlib import Path

import polars as pl

from guardeval.store.parts import read_parts
from guardeval.store.record import GenerationAttempt, RunRecord, SuspectAnswerPeriod, SuspectCause
from guardeval.terminal import say

FIRST_CHECKED_FORMAT = 4
_ENGINE_START = b"Initializing a V1 LLM engine"  # what vLLM 0.32 logs
_SWAP_FAULT = "its sweeps could answer with part of another checkpoint's weights"
_EXPLANATIONS: dict[SuspectCause, str] = {
    "cpu_swap": _SWAP_FAULT,
    "gpu_swap": _SWAP_FAULT,
    "adapter": "it did not check that the LoRA adapter was applied",
    "adapter_in_subfolder": "it ignored the LoRA adapter in a subfolder of the model",
}


def without_legacy_suspect_answers(
    stored: pl.DataFrame, run: Path, record: RunRecord
) -> pl.DataFrame:
    """Leave out suspect generations, and tell the user of those that have no replacement yet."""
    # A swap on a GPU failed only for rare kinds of checkpoint, which resuming recognises.
    found = [each for each in find_suspect_answer_periods(run, record) if each.cause != "gpu_swap"]
    if not (suspects := found or record.suspect_answers):
        return stored
    spans = (pl.col("finished_at").is_between(each.first, each.last) for each in suspects)
    sound = stored.filter(~pl.any_horizontal(spans))
    if missing := stored["key"].n_unique() - sound["key"].n_unique():
        say(
            f"{missing:,} answers in {run} count as missing. An earlier release of guardeval"
            f" stored them, and {_EXPLANATIONS[suspects[0].cause]}. Running the same"
            " `guardeval eval` command again replaces those that may be wrong."
        )
    return sound


def find_suspect_answer_periods(run: Path, record: RunRecord) -> list[SuspectAnswerPeriod]:
    """Find the exposed attempts of a run that no later release has resumed."""
    if record.format_version >= FIRST_CHECKED_FORMAT:
        return []
    exposed = [
        (each, cause)
        for each in record.attempts
        if (cause := _wrong_model_weights_risk_or_none(run, each))
    ]
    if not exposed:
        return []
    last_answer = read_parts(run / "generations").select(pl.max("finished_at")).item() or 0

    def attempt_end_time(attempt: GenerationAttempt) -> float:
        """A killed attempt records no end, but its shard's next attempt comes after it."""
        starts = (each.started_at for each in record.attempts if each.shard == attempt.shard)
        return min((each for each in starts if each > attempt.started_at), default=last_answer)

    return [
        SuspectAnswerPeriod(cause=cause, first=attempt.started_at, last=attempt_end_time(attempt))
        for attempt, cause in exposed
    ]


def _wrong_model_weights_risk_or_none(run: Path, attempt: GenerationAttempt) -> SuspectCause | None:
    if "generation_config" not in attempt.engine:  # only text generation in a local vLLM has it
        return None
    if attempt.engine.get("enable_lora"):
        return "adapter"
    if adapters_in_subfolders(Path(str(attempt.engine.get("model")))):
        return "adapter_in_subfolder"
    if attempt.versions.get("guardreasoner-vl-eval") == "0.1.0":  # which swapped no weights
        return None
    # 0.2.0 did not record a swap, but only a new engine logs its start.
    logs = list((run / "logs").glob(f"{attempt.id}-*.log"))
    if logs and all(_ENGINE_START in each.read_bytes() for each in logs):
        return None
    return "gpu_swap" if " x " in attempt.hardware else "cpu_swap"  # as in "1 x H100, 8 CPU cores"


def adapters_in_subfolders(model: Path) -> list[Path]:
    """Find adapters that a model's folder holds beside its weights, as verl saves them.

    A trainer's intermediate checkpoints do not count: the weights beside them are its result.
    """
    found = sorted(config.parent for config in model.glob("*/adapter_config.json"))
    return [each for each in found if not each.name.startswith(("checkpoint-", "last-checkpoint"))]
