"""Choosing a model's guard. A wrong prompt can go unnoticed, so an unclear name is refused."""

import re

from guardeval.errors import GuardevalError
from guardeval.guards.catalog import builtin_guards, load_guard
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.makers_prompts import with_downloaded_prompts
from guardeval.terminal import say

_TRAINER_FILES = ("trainer_state.json", "training_args.bin", "trainer_log.jsonl")
_GUARD_WORDS = re.compile("guard|shield|safety", re.IGNORECASE)


def choose_guard(checkpoint: Checkpoint, requested: str | None) -> Guard:
    if checkpoint.classifier_modality:
        return _guard_for_classifier(checkpoint, requested)
    names = [checkpoint.name]
    # An adapter that is a guard in its own right, as Aegis is, has a prompt of its own.
    if checkpoint.base_name and not _GUARD_WORDS.search(checkpoint.name):
        names.append(checkpoint.base_name)
    return _guard_for_generative_model(names, requested, _reason_to_suspect_fine_tune(checkpoint))


def choose_guard_from_model_name(name: str, requested: str | None) -> Guard:
    """Choose for a model that writes text, and whose files cannot be read."""
    return _guard_for_generative_model([name], requested, None)


def _guard_for_generative_model(
    names: list[str], requested: str | None, doubt: str | None
) -> Guard:
    if guard := _requested_or_matching_guard(names, requested, for_classifier=False):
        if _is_classifier_guard(guard):
            raise GuardevalError(
                f"The guard {guard.name} reads class scores, and {names[0]} is no classifier:"
                " name a guard for a model that writes text, or a checkpoint whose architecture"
                " ends in ForSequenceClassification or ForImageClassification."
            )
        return guard
    if not doubt and _GUARD_WORDS.search(names[0]):
        doubt = "looks like a guard model"
    if doubt:
        raise GuardevalError(
            f"{names[0]} {doubt}, and its name does not tell which prompt it was trained"
            " on: pass --guard guardreasoner-vl, --guard generic, or another from"
            " `guardeval guards`."
        )
    say("Guard: generic (the model's name is no known guard's; --guard overrides it).")
    return load_guard("generic")


def _guard_for_classifier(checkpoint: Checkpoint, requested: str | None) -> Guard:
    if guard := _requested_or_matching_guard([checkpoint.name], requested, for_classifier=True):
        return guard
    if checkpoint.index_of_class_starting_with_any("entail") is not None:
        say("Guard: zero-shot (the model is for NLI; --guard overrides it).")
        return load_guard("zero-shot")
    classes = ", ".join(checkpoint.class_names_in_config[:20]) + (
        ", ..." if checkpoint.class_names_in_config[20:] else ""
    )
    raise GuardevalError(
        f"{checkpoint.name} is a classifier, and no built-in guard says which of its classes"
        f" ({classes}) are harmful: list them in a guard file, as docs/guards.md shows, and"
        " pass --guard FILE."
    )


def _requested_or_matching_guard(
    names: list[str], requested: str | None, for_classifier: bool
) -> Guard | None:
    """Give the guard that the user named, or else the one that the model's name stands for."""
    fitting = [each for each in builtin_guards() if _is_classifier_guard(each) == for_classifier]
    matches = (
        guard
        for name in names
        for guard in fitting
        if any(re.search(each, re.sub("[_ ]", "-", name), re.IGNORECASE) for each in guard.models)
    )
    usual = next(matches, None)
    if requested:
        guard = load_guard(requested)
        instead = f"; its name suggests {usual.name}" if usual and usual != guard else ""
        say(f"Guard: {guard.name} (from --guard{instead}).")
        return with_downloaded_prompts(guard)
    if usual:
        say(f"Guard: {usual.name} (from the model's name; --guard overrides it).")
    return usual and with_downloaded_prompts(usual)


def _is_classifier_guard(guard: Guard) -> bool:
    return guard.scores is not None and not guard.prompt.first_token


def _reason_to_suspect_fine_tune(checkpoint: Checkpoint) -> str | None:
    if checkpoint.adapter:
        return "is a LoRA adapter"
    if checkpoint.revision is None and (
        "/checkpoint" in checkpoint.name
        or any((checkpoint.folder / name).exists() for name in _TRAINER_FILES)
        or checkpoint.config.get("model_type") == "qwen2_5_vl"  # GuardReasoner-VL's base
    ):
        return "may be a fine-tune"
    return None
