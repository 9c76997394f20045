"""Model files from the Hugging Face Hub, pinned to one commit."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from huggingface_hub import HfApi, constants, errors, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from guardeval.errors import GuardevalError
from guardeval.retries import http_response_of_error, retry_download
from guardeval.terminal import say

MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
OLDER_WEIGHTS = ["pytorch_model*.bin", "adapter_model.bin"]
_OTHER_FORMATS = ("*/*", "consolidated*")  # of the same weights
_HUB_TIMEOUT_SECONDS = 3


def fetch_model(name: str, revision: str | None, weights: bool = True) -> Path:
    """Download a model, and give its folder, which is named after its commit."""
    files = [each for each in MODEL_FILES if weights or each != "*.safetensors"]
    try:
        folder = _download_or_reuse_snapshot(name, revision, files)
        if weights and not any(folder.glob("*.safetensors")):
            _download_or_reuse_snapshot(name, folder.name, OLDER_WEIGHTS)
        # So that a repository whose training is in a subfolder is not taken for its base model.
        # config.json is there already, and saves a warning that no file matches.
        with disable_progress_bars():
            _download_or_reuse_snapshot(
                name, folder.name, ["*adapter_config.json", "config.json"], ignored=()
            )
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as why:
        raise GuardevalError(_download_error_message(name, revision, why)) from why
    return folder


def _download_or_reuse_snapshot(
    name: str, revision: str | None, files: list[str], ignored: Sequence[str] = _OTHER_FORMATS
) -> Path:
    def snapshot(local: bool) -> Path:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=files,
                ignore_patterns=list(ignored),
                local_files_only=local,
            )
        )

    try:
        cached = snapshot(local=True)
    except errors.LocalEntryNotFoundError:
        cached = None
    if cached and (constants.HF_HUB_OFFLINE or not _is_hub_reachable(name)):
        return cached
    # The branch may have moved, and a snapshot that another program made may lack files.
    return retry_download(partial(snapshot, local=False))


@cache
def _is_hub_reachable(name: str) -> bool:
    answered = threading.Event()

    def ping_hub() -> None:
        with suppress(Exception):  # whatever went wrong, the cached copy is the answer
            HfApi().model_info(name)
            answered.set()

    # A thread, because no HTTP time-out covers a name lookup that hangs.
    asking = threading.Thread(target=ping_hub, daemon=True)
    asking.start()
    asking.join(_HUB_TIMEOUT_SECONDS)
    if not answered.is_set():
        say(f"The Hub did not answer: using the cached copy of {name}.")
    return answered.is_set()


def _download_error_message(name: str, revision: str | None, error: Exception) -> str:
    status = response.status_code if (response := http_response_of_error(error)) else 0
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{name} is gated: accept its terms at https://huggingface.co/{name},"
            " then run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no revision {revision}: check --revision."
    if status == 429:
        return f"The Hub is rate-limiting {name}: wait a few minutes, or set HF_TOKEN."
    if status >= 500:
        return f"The Hub failed on {name} (HTTP {status}): run the same command again later."
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return (
            f"{name} is neither a folder nor a model on the Hub: check the spelling,"
            " or set HF_TOKEN if it is private or gated."
        )
    return (
        f"{name} is not a folder, is not in the Hub cache, and the Hub cannot be reached:"
        " run once where there is a network, with the same HF_HOME."
    )
