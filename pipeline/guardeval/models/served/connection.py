"""One HTTP request to a server or an API: the key, the rate, and what each failure means."""

import asyncio
import re
from collections.abc import Sequence
from functools import cache
from time import monotonic
from typing import Any

import httpx2
import msgspec

from guardeval.errors import GuardevalError
from guardeval.models.served.endpoint import Endpoint
from guardeval.models.served.reply_json import (
    ANY_OBJECT,
    find_error_in_reply,
    parse_json_object_or_empty,
)
from guardeval.store.secrets import mask_secrets

_FILTER_CODES = re.compile(
    "content_filter|policy_violation|data_inspection_failed|invalid_prompt|bio_policy|cyber_policy"
)
_BUSY_CODES = re.compile("rate_limit|too_many_requests|overloaded|insufficient_quota")


class RequestFailed(Exception):
    """A request got no answer. The cause may be in the request or in the server."""

    def __init__(self, cause: str, response: httpx2.Response | None = None) -> None:
        super().__init__(cause)
        self.response = response


class RequestRefused(RequestFailed):
    """The server says that it will not take this request."""


class ContentFiltered(RequestRefused):
    """The provider's content filter blocked the request or its answer."""


class ServerUnavailable(RequestFailed):
    """The server is busy or out of reach, which says nothing about the request."""


class RateLimitedConnection:
    """Sends at most `rate` requests a minute. It follows no redirect, which could leak the key."""

    def __init__(
        self, endpoint: Endpoint, rate: float | None, timeout_seconds: float, secrets: Sequence[str]
    ) -> None:
        url, key = endpoint.url, endpoint.api_key()
        self.address, self._key_variable = endpoint.url_without_login, endpoint.key_variable
        self._secrets = [key, url.password or url.username, url.userinfo.decode(), *secrets]
        headers = {"Content-Type": "application/json", "User-Agent": "guardeval"}
        if key:
            name = endpoint.key_header
            headers[name or "Authorization"] = key if name else f"Bearer {key}"
        self._headers = httpx2.Headers(headers)
        # Requests are built here, as the client's own way takes a tenth of their CPU time.
        self._url = cache(lambda route: httpx2.URL(f"{url.copy_with(userinfo=b'')}/{route}"))
        self._client = httpx2.AsyncClient(
            auth=(url.username, url.password) if url.userinfo else None,
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(),  # none, as the window bounds the requests in flight
        )
        self._rate, self._timeout_seconds, self._has_answered = rate, timeout_seconds, False
        self._rate_lock = asyncio.Lock()
        self._last_sent = monotonic()  # an earlier engine may have sent one just now

    async def send_request(
        self, route: str, body: object = None, decoder: msgspec.json.Decoder[Any] = ANY_OBJECT
    ) -> tuple[dict[str, Any], float]:
        """Send one request, with no retry. Give its reply and its seconds, less any --rate wait.

        Raises a RequestFailed, or GuardevalError if trying again is useless.
        """
        if self._rate:  # evenly, since providers also enforce a minute's limit by the second
            async with self._rate_lock:
                await asyncio.sleep(self._last_sent + 60 / self._rate - monotonic())
                self._last_sent = monotonic()
        method, content = ("POST", msgspec.json.encode(body)) if body else ("GET", None)
        request = httpx2.Request(method, self._url(route), headers=self._headers, content=content)
        sent = monotonic()
        try:
            async with asyncio.timeout(self._timeout_seconds):
                response = await self._client.send(request)
        except (httpx2.RequestError, TimeoutError) as error:
            cause = mask_secrets(str(error), self._secrets) or type(error).__name__
            # An address that has never answered is more likely mistyped than busy.
            if not self._has_answered:
                raise self.server_failure_error(cause) from None
            silent = isinstance(error, httpx2.ConnectError | httpx2.TimeoutException | TimeoutError)
            raise (ServerUnavailable if silent else RequestFailed)(cause) from None
        self._has_answered, seconds = True, monotonic() - sent
        answer = parse_json_object_or_empty(response.content, decoder)
        # A gateway may send its 200 before it hears from the model.
        if (reported := find_error_in_reply(answer)) or not response.is_success:
            raise self._classify_http_error(response, reported or {"message": response.text})
        return answer, seconds

    async def close(self) -> None:
        await self._client.aclose()

    def server_failure_error(self, cause: object) -> GuardevalError:
        return GuardevalError(
            f"The server at {self.address} failed ({cause}): check it and the address, then run"
            " the same command again, which keeps the finished rows."
        )

    def refused_test_request_error(self, refusal: RequestRefused) -> GuardevalError:
        fix = "the model's name, the address and the server's settings"
        if refusal.response and refusal.response.status_code == 403:
            fix = f"the key in {self._key_variable}, and its permissions"
        return GuardevalError(
            f"The server at {self.address} refused a test request ({refusal}): check {fix}."
        )

    def _classify_http_error(self, response: httpx2.Response, error: dict[str, Any]) -> Exception:
        status = response.status_code
        codes = " ".join(str(error.get(name)).lower() for name in ("code", "status", "type"))
        if response.is_success:
            number = re.search(r"\b[45]\d\d\b", codes)
            status = int(number[0]) if number else 429 if _BUSY_CODES.search(codes) else 500
        if status == 401:
            return GuardevalError(
                f"{self.address} rejected the API key: put a valid one in {self._key_variable}."
            )
        login = response.request.headers.get("Authorization", "").rstrip("=").split()[1:]
        said = mask_secrets(str(error.get("message", error)), [*self._secrets, *login])
        cause = f"HTTP {status}: {' '.join(said.split())[:400]}"
        if status == 429 and "insufficient_quota" in codes:  # waiting will not add credit
            return self.server_failure_error(cause)
        if _FILTER_CODES.search(codes):
            return ContentFiltered(cause)
        if status in (408, 429, 503, 504, 529):
            return ServerUnavailable(cause, response)
        return (RequestFailed if status >= 500 else RequestRefused)(cause, response)
