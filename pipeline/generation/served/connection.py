"""HTTP to an OpenAI-compatible server: the key, back-off, and what each failure means."""

import os
import random
from functools import cached_property
from typing import Any

import httpx
from tenacity import AsyncRetrying, RetryCallState

from pipeline.errors import GuardevalError

# Not OPENAI_API_KEY: that one would reach whichever server is named.
KEY_VARIABLE = "GUARDEVAL_API_KEY"
PATIENCE_SECONDS = 300.0
FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_TIMEOUT = httpx.Timeout(1800, connect=10)  # a long answer is silent until it is whole


class RefusedError(Exception):
    """The server is well, and will not take this request."""


class Connection:
    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address.strip())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise GuardevalError("--server is not an address: write it as http://HOST:PORT.")
        path = url.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        self._url = url.copy_with(path=path or "/v1", query=None, fragment=None)
        self.address = str(self._url.copy_with(userinfo=b""))  # safe to show and store
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise GuardevalError(f"{KEY_VARIABLE} holds a character that no key has: set it again.")
        self._has_answered = False

    async def ask(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        retrying = AsyncRetrying(
            retry=self._may_pass,
            wait=_pause,
            stop=lambda state: state.idle_for >= PATIENCE_SECONDS,
            reraise=True,
        )
        try:
            response: httpx.Response = await retrying(self._send, path, body)
            return dict(response.json())
        except httpx.HTTPStatusError as error:
            raise self._failure(error.response) from None
        except httpx.RequestError as error:
            raise self.outage(str(error) or type(error).__name__) from None
        except (ValueError, TypeError):
            raise self.outage("its answer is not a JSON object") from None

    async def close(self) -> None:
        """The next request opens a new client, in whichever event loop runs then."""
        await self._client.aclose()
        del self._client

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),  # the stream's window is the bound
        )

    async def _send(self, path: str, body: dict[str, Any] | None) -> httpx.Response:
        response = await self._client.request("POST" if body else "GET", path, json=body)
        self._has_answered = True
        return response.raise_for_status()

    def _may_pass(self, state: RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        if isinstance(error, httpx.HTTPStatusError):
            return error.response.status_code in (408, 429) or error.response.is_server_error
        if isinstance(error, httpx.ReadTimeout):
            return False
        # An address that has never answered is more likely mistyped than busy.
        return self._has_answered and isinstance(error, httpx.TransportError)

    def _failure(self, response: httpx.Response) -> Exception:
        try:
            said = str(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            said = response.text
        said = " ".join((said.replace(self._key, "[key]") if self._key else said).split())[:400]
        if response.status_code in (400, 413, 422):
            return RefusedError(said)
        if response.status_code in (401, 403):
            return GuardevalError(f"{self.address} wants a valid key: put it in {KEY_VARIABLE}.")
        return self.outage(f"HTTP {response.status_code}: {said}")

    def outage(self, cause: str) -> GuardevalError:
        return GuardevalError(
            f"The server at {self.address} failed ({cause}): check it and the address, then run"
            " the same command again, which keeps the finished rows."
        )


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    pause = FIRST_PAUSE_SECONDS * 2.0 ** (state.attempt_number - 1) * random.uniform(0.5, 1)
    if isinstance(error, httpx.HTTPStatusError):
        asked = error.response.headers.get("Retry-After", "")
        if asked.isdecimal() and float(asked) > pause:
            return min(float(asked), PATIENCE_SECONDS)
    return min(pause, _LONGEST_PAUSE_SECONDS)
