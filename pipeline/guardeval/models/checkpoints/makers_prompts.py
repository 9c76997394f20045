"""Prompts that are their makers' text: fetched at a pinned commit, checked, and cached."""

import hashlib
from functools import partial
from pathlib import Path

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard, MessageTemplate, RemotePromptSource
from guardeval.guards.template_files import string_variable_in_source_or_none
from guardeval.store.files import cache_folder


def with_downloaded_prompts(guard: Guard) -> Guard:
    """Give the guard with the text of each message that has a `text_from`."""
    requests = [
        question.model_copy(
            update={
                "messages": tuple(map(partial(_fill_in_downloaded_text, guard), question.messages))
            }
        )
        for question in guard.prompt.requests
    ]
    prompt = guard.prompt.model_copy(update={"requests": tuple(requests)})
    return guard.model_copy(update={"prompt": prompt})


def _fill_in_downloaded_text(guard: Guard, message: MessageTemplate) -> MessageTemplate:
    if not (source := message.text_from):
        return message
    text = _download_prompt_text(guard, source)
    for theirs, ours in source.placeholder_pairs:
        if theirs not in text:
            raise GuardevalError(
                f"{source.take} in {source.file} has no {theirs}: in the guard {guard.name},"
                f" set text_from to the makers' placeholder for {ours}."
            )
        text = text.replace(theirs, ours, 1)
    return message.model_copy(
        update={"text": source.before + text + source.after, "text_from": None}
    )


def _download_prompt_text(guard: Guard, source: RemotePromptSource) -> str:
    from guardeval.store.download import DownloadError, download_verified_file, github_raw_url

    seen: list[str] = []

    def extract_prompt_text(path: Path) -> str:
        content = path.read_text(encoding="utf-8-sig", errors="replace")
        return (
            string_variable_in_source_or_none(content, Path(source.file).suffix, source.take) or ""
        )

    def prompt_checksum_matches(path: Path) -> bool:
        text = extract_prompt_text(path)
        checksum = hashlib.sha256(text.encode()).hexdigest()
        seen.append(f"has the sha256 {checksum}, not {source.sha256}" if text else "is not in it")
        return checksum == source.sha256

    if source.hub:
        from huggingface_hub import hf_hub_url

        address = hf_hub_url(source.hub, source.file, revision=source.revision)
    else:
        address = github_raw_url(str(source.github), source.revision, source.file)
    path = cache_folder() / "prompts" / source.revision / Path(source.file).name
    try:
        return extract_prompt_text(download_verified_file(address, path, prompt_checksum_matches))
    except DownloadError as error:
        changed = f" The file has changed: {source.take} {seen[-1]}." if seen else ""
        raise GuardevalError(
            f"The prompt of the guard {guard.name} cannot be fetched from {error}.{changed} Run"
            f" `guardeval prepare --guard {guard.name}` where there is a network, save the makers'"
            f" file as {path}, or give your own text in a copy of the guard's file."
        ) from error
