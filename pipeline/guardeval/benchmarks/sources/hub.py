"""What all uses of the Hugging Face Hub share: one commit, retries, and errors with a fix."""

from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import httpx2
from huggingface_hub import HfApi, errors, hf_hub_download

from guardeval.errors import GuardevalError
from guardeval.retries import is_transient_network_error, retry_download

Result = TypeVar("Result")

_FIXES = {
    errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE is set, so run `guardeval prepare` first "
    "on a machine that has a network and the same GUARDEVAL_CACHE",
    errors.GatedRepoError: "it is a gated dataset, so accept its terms at "
    "https://huggingface.co/datasets/{repository}, and run `hf auth login`",
    errors.RepositoryNotFoundError: "there is no such dataset, so check the name, "
    "or run `hf auth login` if it is private",
    errors.RevisionNotFoundError: "it has no such revision, so check that",
    errors.RemoteEntryNotFoundError: "a file is not there, so use local copies",
}


def call_hub_with_retries(repository: str, request: Callable[[], Result]) -> Result:
    try:
        return retry_download(
            request,
            also=lambda error: _is_hub_or_network_error(error) and not _fix_hint_for_error(error),
        )
    except Exception as error:
        if not _is_hub_or_network_error(error):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        known = (_fix_hint_for_error(error) or "").format(repository=repository)
        fix = known or f"run the same command again later, and it resumes ({cause})"
        raise GuardevalError(
            f"Cannot get {repository} from the Hugging Face Hub: {fix}."
        ) from error


def resolve_commit(repository: str, revision: str | None = None) -> str:
    """All files then come from one commit, even if the branch moves meanwhile."""
    found = call_hub_with_retries(
        repository,
        lambda: HfApi().dataset_info(repository, revision=revision, timeout=30, expand=["sha"]),
    )
    return str(found.sha)


def repository_files_matching(repository: str, pattern: str, commit: str) -> list[str]:
    """The files that a path stands for, in which * is any part of a name."""
    if "*" not in pattern:
        return [pattern]
    files = call_hub_with_retries(
        repository,
        lambda: HfApi().list_repo_files(repository, revision=commit, repo_type="dataset"),
    )
    if found := sorted(name for name in files if PurePosixPath("/", name).match(f"/{pattern}")):
        return found
    raise GuardevalError(f"{repository} has no file like {pattern}: fix `file` in the TOML file.")


def download_file(repository: str, name: str, commit: str, *, again: bool = False) -> Path:
    request = partial(hf_hub_download, repository, name, repo_type="dataset", revision=commit)
    return Path(call_hub_with_retries(repository, lambda: request(force_download=again)))


def download_tokenizer(model: str) -> Path:
    try:
        return Path(retry_download(lambda: hf_hub_download(model, "tokenizer.json")))
    except (OSError, httpx2.HTTPError) as error:
        raise GuardevalError(
            f"Cannot get the tokenizer.json of {model} ({type(error).__name__}), which finds where"
            " harm starts: check `tokenizer`, and prepare once where there is a network."
        ) from error


def import_datasets_without_telemetry() -> Any:
    import datasets

    # Else each load, even of a local folder, first reports itself to a server.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    return datasets


def _is_hub_or_network_error(error: BaseException) -> bool:
    """A full or read-only disk has an errno. The Hub's errors are OSErrors without one."""
    from_the_hub = isinstance(error, OSError) and not error.errno
    return from_the_hub or isinstance(error, httpx2.HTTPError) or is_transient_network_error(error)


def _fix_hint_for_error(error: BaseException) -> str | None:
    return next((fix for kind, fix in _FIXES.items() if isinstance(error, kind)), None)
