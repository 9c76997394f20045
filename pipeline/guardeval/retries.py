"""The one policy for trying a request again: which errors are transient, and how long to wait."""

import random
import re
from collections.abc import Callable
from typing import TypeVar

import httpx2
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait

from guardeval.terminal import say

Result = TypeVar("Result")

DOWNLOAD_ATTEMPTS = 5
PATIENCE_SECONDS = 300.0  # with a server; also the Hub's window for counting requests
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0


def retry_delay_seconds(state: RetryCallState) -> float:
    """Give the seconds until the next try: more each time, and at least what the server asks."""
    response = http_response_of_error(state.outcome.exception() if state.outcome else None)
    headers = response.headers if response else httpx2.Headers()
    spent = re.search(r"r=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    named = re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get("Retry-After", ""))
    asked = int(spent[1]) + 1 if spent else float(named[0]) if named else 0
    growing = wait.wait_exponential(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)(state)
    return max(growing * random.uniform(0.5, 1), min(asked, PATIENCE_SECONDS))


def retry_download(
    request: Callable[[], Result], also: Callable[[BaseException], bool] = lambda _: False
) -> Result:
    """Run a request that resumes. Try it again on a transient error, and on any of `also`."""
    return Retrying(
        retry=retry_if_exception(lambda error: is_transient_network_error(error) or also(error)),
        stop=stop_after_attempt(DOWNLOAD_ATTEMPTS),
        wait=retry_delay_seconds,
        before_sleep=_log_retry_and_maybe_disable_xet,
        reraise=True,
    )(request)


def is_transient_network_error(error: BaseException) -> bool:
    if response := http_response_of_error(error):
        return response.status_code in (408, 429) or response.is_server_error
    return isinstance(error, httpx2.TransportError) or _is_xet_failure(error)


def http_response_of_error(error: BaseException | None) -> httpx2.Response | None:
    """Find the server's answer, which a library may have wrapped."""
    found = (getattr(each, "response", None) for each in (error, error and error.__cause__))
    return next((each for each in found if isinstance(each, httpx2.Response)), None)


def _is_xet_failure(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "CAS Client Error" in str(error)


def _log_retry_and_maybe_disable_xet(state: RetryCallState) -> None:
    if state.outcome and _is_xet_failure(state.outcome.exception()):
        from huggingface_hub import constants

        # Xet's errors drop the headers that name the wait. The plain route reads them.
        constants.HF_HUB_DISABLE_XET = True
    say(f"  The download failed; trying again in {state.upcoming_sleep:.0f} s.")
