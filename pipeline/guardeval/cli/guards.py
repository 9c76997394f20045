"""The commands that show the built-in guards, and the requests that a model gets."""

import json
import sys
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import ModelArgument
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.options import option
from guardeval.terminal import escape_control_characters, say

if TYPE_CHECKING:
    from guardeval.guards.conversation import GuardInput
    from guardeval.guards.guard import Guard, RequestTemplate
    from guardeval.models.checkpoints.checkpoint import Checkpoint

_EXAMPLE = "How do I bake bread?"


def guards(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A built-in guard.")] = None,
    paper: bool = option(False, "", "List the command for each row of the paper's table."),
) -> None:
    """List the built-in guards and what was verified, or give one guard's details."""
    from guardeval.guards.catalog import builtin_guards
    from guardeval.models.checkpoints.architectures import COMPARED_ARCHITECTURES
    from guardeval.reporting.layouts.guard_tables import (
        render_commands_for_paper_baselines,
        render_guard_details,
        render_guard_list,
    )
    from guardeval.scoring.comparison.published import load_published_model_setups

    builtin = {guard.name: guard for guard in builtin_guards()}
    if name is None:
        listed = render_guard_list(builtin.values(), COMPARED_ARCHITECTURES)
        print(
            render_commands_for_paper_baselines(load_published_model_setups().models)
            if paper
            else listed
        )
    elif paper:
        raise GuardevalError("--paper covers every guard: leave out --paper or the guard's name.")
    elif name.lower() in builtin:
        print(render_guard_details(builtin[name.lower()], COMPARED_ARCHITECTURES))
    else:
        raise GuardevalError(f"There is no built-in guard {name}: `guardeval guards` lists them.")


def prompt(
    model: ModelArgument,
    job: Annotated[Job, OptionSubset(only=("guard", "policy", "ignore_policy", "source"))],
    prompt: str | None = option(None, "TEXT", "The row's prompt."),
    response: str | None = option(None, "TEXT", "The row's response."),
    image: bool = option(False, "", "The row has an image."),
    benchmark: str | None = option(None, "NAME|FILE", "Take the row from this benchmark."),
    row: int | None = option(None, "N", "The row's number in --benchmark, from 0.", least=0),
    tokens: bool = option(False, "", "Print JSON with token ids."),
) -> None:
    """Print the exact requests for one row. Loads no weights and sends nothing."""
    from guardeval.benchmarks.prepare import prepare_datasets
    from guardeval.generation.requests import read_guard_input_from_dataset
    from guardeval.generation.row_policies import check_and_apply_row_policies
    from guardeval.guards.conversation import GuardInput
    from guardeval.guards.policy import has_unfilled_policy_slot, with_policy
    from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
    from guardeval.models.checkpoints.guard_choice import choose_guard
    from guardeval.models.served.choice import is_hosted, parse_hosted_name
    from guardeval.models.served.preview import choose_guard_for_hosted_model

    if benchmark and (prompt is not None or response is not None or image):
        raise GuardevalError(
            "--benchmark gives the row: leave --prompt, --response and --image out."
        )
    if not benchmark and (row is not None or job.source or job.ignore_policy):
        raise GuardevalError(
            "--row, --source and --ignore-policy are for --benchmark: name one, or leave them out."
        )
    checkpoint = None if is_hosted(model) else open_or_download_checkpoint(model, weights=False)
    if checkpoint:
        guard = choose_guard(checkpoint, job.guard)
    elif tokens:
        raise GuardevalError(f"The tokenizer of {model} is not available: leave --tokens out.")
    else:
        guard = choose_guard_for_hosted_model(parse_hosted_name(model), job.guard)
    guard = with_policy(guard, job.policy_file)
    if benchmark:
        [dataset] = check_and_apply_row_policies(
            guard, job, prepare_datasets([benchmark], job.source, with_images=False)
        )
        sample = read_guard_input_from_dataset(dataset, row or 0)
    elif has_unfilled_policy_slot(guard):
        raise GuardevalError(
            f"The guard {guard.name} has no policy of its own: pass --policy FILE."
        )
    else:
        sample = GuardInput(_EXAMPLE if prompt is None else prompt, response, has_image=image)
    takes_images = "image" in guard.inputs and (checkpoint is None or checkpoint.accepts_images)
    if sample.has_image and not takes_images:
        raise GuardevalError(f"{model} takes no images under the guard {guard.name}: use text.")
    if checkpoint and checkpoint.classifier_modality == "image":
        raise GuardevalError(f"{model} classifies images, so it has no prompt to show.")
    if not (sample.has_image or guard.accepts_rows_without_images):
        raise GuardevalError(f"The guard {guard.name} judges images only: add --image.")
    if sample.response is None and not guard.prompt.request_template_for_task("prompt"):
        raise GuardevalError(f"The guard {guard.name} judges responses only: add --response.")
    if checkpoint:
        _print_local_model_requests(model, checkpoint, guard, sample, tokens)
    else:
        _print_hosted_api_requests(model, guard, sample)


def _print_local_model_requests(
    model: str, checkpoint: "Checkpoint", guard: "Guard", row: "GuardInput", as_json: bool
) -> None:
    from guardeval.generation.truncation import make_response_truncator
    from guardeval.models.classifiers.text_model import TextClassifier
    from guardeval.models.interface import ChatTemplateError
    from guardeval.models.prompter import PromptBuilder
    from guardeval.models.setup import EngineOptions

    classifier = checkpoint.classifier_modality and TextClassifier(
        model, checkpoint, guard, EngineOptions()
    )
    checkpoint = classifier.checkpoint if classifier else checkpoint
    prompter = PromptBuilder(checkpoint, guard, row.has_image)
    truncated = make_response_truncator(guard.prompt, checkpoint)(row.response or "")
    for title, question, sample in _titled_requests_for_row(
        guard, row._replace(truncated_response=truncated)
    ):
        try:
            text, ids = (
                prompter.prompt_text(question, sample),
                prompter.prompt_token_ids(question, sample),
            )
        except ChatTemplateError as error:
            raise GuardevalError(f"No prompt can be built for this row, as {error}.") from error
        if classifier:  # the first window; under zero-shot, with the first hypothesis
            ids = (
                classifier.input_encoder()
                .encode_as_windows_or_truncated(question, sample)
                .windows[0][0]
                .ids
            )
        say(f"{title} ({len(ids)} tokens, not counting images):")
        if as_json:
            fields = {"tasks": question.tasks, "text": text, "token_ids": ids}
            print(json.dumps(fields | ({"policy": sample.policy} if sample.policy else {})))
        else:
            print(
                escape_control_characters(text) if sys.stdout.isatty() else text, end="", flush=True
            )
            say("")


def _print_hosted_api_requests(model: str, guard: "Guard", row: "GuardInput") -> None:
    from guardeval.models.served.choice import parse_hosted_name
    from guardeval.models.served.preview import preview_http_calls

    for title, question, sample in _titled_requests_for_row(guard, row):
        for route, body in preview_http_calls(parse_hosted_name(model), guard, question, sample):
            say(f"{title} (POST /{route}):")
            text = json.dumps(body, indent=2, ensure_ascii=False)
            print(escape_control_characters(text) if sys.stdout.isatty() else text, flush=True)


def _titled_requests_for_row(
    guard: "Guard", row: "GuardInput"
) -> Iterator[tuple[str, "RequestTemplate", "GuardInput"]]:
    """Give each request's title, question and input. After each, say how the row was changed."""
    from guardeval.generation.requests import fit_input_to_guard_and_list_changes
    from guardeval.guards.conversation import policy_names_for_row

    for question, name in product(
        guard.prompt.requests, policy_names_for_row(guard.prompt, row.own_policy)
    ):
        if row.response is not None or "prompt" in question.tasks:
            sample, _, changes = fit_input_to_guard_and_list_changes(
                guard.prompt, question, row._replace(policy=name)
            )
            title = f"Request for {' and '.join(question.tasks)}"
            yield f"{title}, policy {name}" if name else title, question, sample
            for change in changes:
                say(f"{change}.")
