"""Which settings decide an output. They make the request key, and so the run's identity."""

from typing import Any

from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.keys import prompt_config_hash
from guardeval.generation.stop_at_verdict import check_early_stop_and_drop_categories
from guardeval.guards.policy import with_policy
from guardeval.models.choice import choose_model
from guardeval.models.interface import DecodingSettings, Model
from guardeval.store.record import RunRecord

_TEMPERATURES = (0.01, 2)  # vLLM's bounds


def choose_model_and_apply_job_options(job: Job) -> Model:
    """Find the job's model and guard, and refuse options that they would ignore."""
    model = choose_model(job.model, job.guard, job.engine_options)
    text_options = {
        "--max-tokens": job.max_tokens,
        "--stop-repetition": job.stop_repetition,
        "--stop-at-verdict": job.stop_at_verdict,
        "--temperature": job.temperature is not None,
        "--seed": job.seed is not None,
        "--votes": job.votes,
        "--speculate": job.speculate,
    }
    given = filter(text_options.get, text_options)
    ignored = {} if model.guard.verdict else dict.fromkeys(given, "writes no text")
    if job.max_pixels and not (model.takes_images and "image" in model.guard.inputs):
        ignored["--max-pixels"] = "sees no image"
    for name, why in ignored.items():
        guard = model.guard.name
        raise GuardevalError(f"{model.name} {why} under the guard {guard}: leave {name} out.")
    _resolve_temperature(job)
    model.guard = with_policy(model.guard, job.policy_file)
    if job.stop_at_verdict:
        model.guard = check_early_stop_and_drop_categories(
            model.guard, decoding_settings_for_job(job, model).max_tokens
        )
    return model


def decoding_settings_for_job(job: Job, model: Model) -> DecodingSettings:
    max_tokens = job.max_tokens or model.guard.prompt.max_tokens
    sampling = _resolve_temperature(job), job.seed or 0, job.votes or 1
    return DecodingSettings(
        max_tokens, job.stop_repetition, job.max_pixels, *sampling, job.stop_at_verdict
    )


def _resolve_temperature(job: Job) -> float:
    """Give 0 for greedy decoding, as the whole number that stored runs have in their settings."""
    has_votes = (job.votes or 1) > 1
    temperature = int(has_votes) if job.temperature is None else job.temperature
    if temperature == 0:
        if has_votes or job.seed is not None:
            option = "--votes" if has_votes else "--seed"
            raise GuardevalError(
                f"{option} has no effect on greedy decoding: give a --temperature above 0."
            )
        return 0
    lowest, highest = _TEMPERATURES
    if not lowest <= temperature <= highest:
        raise GuardevalError(
            f"The temperature is {temperature!r}: give 0, or a number from {lowest} to {highest}."
        )
    return float(temperature)


def build_run_record(model: Model, decoding: DecodingSettings) -> RunRecord:
    prompt, identity = model.guard.prompt, model.identity()
    settings: dict[str, Any] = {
        "prompt": prompt_config_hash(prompt),
        "max_tokens": decoding.max_tokens,
        "temperature": decoding.temperature,
    }
    notes = list(model.guard.notes)
    if decoding.max_tokens != prompt.max_tokens:
        notes.append(f"At most {decoding.max_tokens} new tokens, not {prompt.max_tokens}.")
    if decoding.max_pixels:
        settings["max_pixels"] = decoding.max_pixels
        notes.append(f"Images were reduced to at most {decoding.max_pixels:,} pixels.")
    if decoding.stop_repetition:
        settings["stop_repetition"] = True
        notes.append("Outputs that kept repeating themselves were stopped.")
    if decoding.stop_at_verdict and model.guard.verdict:
        settings["stop_at_verdict"] = model.guard.verdict.within_tokens
        notes.append("Answers were stopped soon after their verdict, so no categories were read.")
    if decoding.temperature:
        settings["seed"] = decoding.seed
        notes.append(f"Sampled at temperature {decoding.temperature:g}, with seed {decoding.seed}.")
    if decoding.votes > 1:
        settings["votes"] = decoding.votes
        notes.append(f"Each verdict is the majority of {decoding.votes} draws.")
    if prompt.prefill:
        notes.append(f"Each answer was begun for the model, with {prompt.prefill!r}.")
    if names := list(prompt.policies):
        policies = "the policy" if len(names) == 1 else "any of the policies"
        notes.append(f"Harmful means a violation of {policies} {', '.join(names)} (see run.json).")
    return RunRecord(
        model=model.name,
        revision=model.revision,
        guard=model.guard,
        settings=identity.settings | settings,
        notes=notes + identity.notes,
    )
