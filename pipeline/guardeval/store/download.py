"""One file over HTTP: retried, resumed, and kept only once it has been checked."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import httpx2

from guardeval.errors import GuardevalError
from guardeval.retries import retry_download
from guardeval.terminal import say

_MAX_BYTES = 256 * 2**20


class DownloadError(GuardevalError):
    """A failed download. Its message has the address and the cause, and the caller adds the fix."""


def github_raw_url(repository: str, revision: str, file: str) -> str:
    host = os.environ.get("GUARDEVAL_GITHUB_MIRROR") or "https://raw.githubusercontent.com"
    return f"{host.rstrip('/')}/{quote(f'{repository}/{revision}/{file}')}"


def download_verified_file(address: str, path: Path, is_right: Callable[[Path], bool]) -> Path:
    if path.exists() and is_right(path):
        return path
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError(f"{address} (HF_HUB_OFFLINE is set)")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    say(f"Downloading {address}")

    def attempt() -> None:
        _download_or_resume(address, partial)
        _verify_download_and_move_into_place(partial, path, is_right)

    try:
        retry_download(attempt, also=lambda error: isinstance(error, DownloadError))
    except httpx2.HTTPStatusError as error:
        raise DownloadError(f"{address} (HTTP {error.response.status_code})") from error
    except (httpx2.HTTPError, DownloadError, OverflowError) as error:
        raise DownloadError(f"{address} ({str(error) or type(error).__name__})") from error
    return path


def _download_or_resume(address: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    # A range counts the bytes as sent, so they must not be compressed.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    timeout = httpx2.Timeout(60, connect=10)
    with httpx2.stream(
        "GET", address, headers=headers, timeout=timeout, follow_redirects=True
    ) as response:
        if response.status_code == httpx2.codes.RANGE_NOT_SATISFIABLE and have:
            return  # it is all here, or it is wrong: the check tells which
        response.raise_for_status()
        resumed = response.status_code == httpx2.codes.PARTIAL_CONTENT
        with partial.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                if file.tell() > _MAX_BYTES:
                    partial.unlink()
                    raise OverflowError(f"it is over {_MAX_BYTES >> 20} MiB")  # never retried


def _verify_download_and_move_into_place(
    partial: Path, path: Path, is_right: Callable[[Path], bool]
) -> None:
    received = partial.replace(path.with_name(f".{uuid.uuid4().hex}.tmp"))
    try:
        if not is_right(received):
            raise DownloadError("the download is not the expected file; it may be an error page")
        received.replace(path)
    finally:
        received.unlink(missing_ok=True)
