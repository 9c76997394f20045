"""What `guardeval guards` prints: all built-in guards, one guard, or the paper's rows."""

import textwrap
from collections.abc import Collection, Iterable, Mapping

from guardeval.guards.evidence import evidence_by_guard
from guardeval.guards.guard import Guard
from guardeval.reporting.formats.text_formats import WIDTH
from guardeval.scoring.comparison.published import PublishedModelSetup, load_published_model_setups

_MARKS = {
    "Request": "its messages equal those that its makers' code builds",
    "Parser": "it read outputs of the real model",
    "Arch": "tiny models of its architectures give the same results as transformers",
    "Figure": "a published figure was reproduced",
    "Weights": "it ran on the real weights",
}


def render_guard_list(guards: Iterable[Guard], compared_architectures: Collection[str]) -> str:
    rows = [["Guard", "Takes", *_MARKS]]
    for guard in guards:
        takes = ",".join([*guard.inputs, *["policy"] * guard.takes_policy])
        marks = _verification_evidence(guard, compared_architectures).values()
        rows.append([guard.name, takes, *("yes" if each else "-" for each in marks)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [" ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    more = "For one guard's details and sources, run `guardeval guards NAME`."
    return "\n".join([*lines, "", *_format_name_value_lines(_MARKS), "", more])


def render_guard_details(guard: Guard, compared_architectures: Collection[str]) -> str:
    prompt, evidence = guard.prompt, evidence_by_guard()[guard.name]
    messages = [message for question in prompt.requests for message in question.messages]
    fetched = next(filter(None, (message.text_from for message in messages)), None)
    limits = {
        "a context of {:,} tokens": prompt.context_tokens,
        "prompts are cut at {:,} characters": prompt.max_prompt_characters,
        "responses are cut at {:,} tokens": prompt.max_response_tokens,
        "inputs of {:,} tokens": guard.scores and guard.scores.max_input_tokens,
    }
    facts = {
        "Source": guard.source,
        "Takes": " and ".join(guard.inputs),
        "Judges": " and ".join(f"{task}s" for each in prompt.requests for task in each.tasks),
        "Policy": _describe_policy_support(guard),
        "Prompt": f"fetched once from {fetched.github or fetched.hub} at {fetched.revision[:8]}"
        if fetched
        else None,
        "Limits": "; ".join(words.format(limit) for words, limit in limits.items() if limit),
        "Notes": " ".join(filter(None, [*guard.notes, evidence.caveat])),
    }
    marks = {
        mark: f"yes: {checked_against}" if checked_against else "not verified"
        for mark, checked_against in _verification_evidence(guard, compared_architectures).items()
    }
    sections = [
        _wrap_lines(f"{guard.name}: {guard.description}"),
        _format_name_value_lines(facts),
        _format_name_value_lines(marks),
    ]
    rows = {
        name: row
        for name, row in load_published_model_setups().models.items()
        if row.guard == guard.name
    }
    return "\n\n".join(
        [*map("\n".join, sections), *([render_commands_for_paper_baselines(rows)] if rows else [])]
    )


def render_commands_for_paper_baselines(rows: Mapping[str, PublishedModelSetup]) -> str:
    lines = _wrap_lines(
        "Rows of the paper's table (arXiv 2505.11049). Run a row's command, then `guardeval compare"
        " RUN --published`. This project has run none of them on real weights, and the revisions"
        " of the paper's checkpoints are unknown."
    )
    for name, row in rows.items():
        doubt = "Unconfirmed:" if row.guard else "The figures will differ from the paper's:"
        lines += ["", name, f"  guardeval eval {row.ids[0]}"]
        lines += _wrap_lines(f"{doubt} {row.unconfirmed}", first="  ")
    return "\n".join(lines)


def _verification_evidence(
    guard: Guard, compared_architectures: Collection[str]
) -> dict[str, str | None]:
    """Give what backs each mark, or None where the guard lacks it."""
    evidence = evidence_by_guard()[guard.name]
    all_compared = all(each in compared_architectures for each in evidence.architectures)
    architectures = ", ".join(evidence.architectures) if all_compared else None
    found = evidence.request, evidence.outputs, architectures, evidence.published, evidence.weights
    return dict(zip(_MARKS, found, strict=True))


def _describe_policy_support(guard: Guard) -> str | None:
    if guard.prompt.policies:
        return f"--policy replaces its own: {', '.join(guard.prompt.policies)}"
    if guard.policy_replaces:
        return "--policy replaces its definition of harm"
    return "it needs --policy, or a policy in each row" if guard.takes_policy else None


def _format_name_value_lines(texts: Mapping[str, str | None]) -> list[str]:
    wrapped = (_wrap_lines(text, f"{label:<9}") for label, text in texts.items() if text)
    return [line for lines in wrapped for line in lines]


def _wrap_lines(text: str, first: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
