"""Retrying requests, and deciding whether a failure is caused by the row or by the server.

A row is blamed only if the server keeps failing it while answering a request like it. Where no
other row gives that proof, the latest request that was answered is sent again as a control.
"""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_delay

from guardeval import retries
from guardeval.models.interface import TransientRequestError
from guardeval.models.served.connection import (
    ContentFiltered,
    RateLimitedConnection,
    RequestFailed,
    RequestRefused,
    ServerUnavailable,
)
from guardeval.store.schema import ErrorKind
from guardeval.terminal import say

_REFUSALS_TO_BLAME = 2
_FAILURES_TO_BLAME = 5
_CONSECUTIVE_FAILED_ROWS_TO_STOP = 32
_FLAKY_SECONDS = 60  # no row is blamed while the server failed others this recently
_LOG_EVERY_SECONDS = 10
_TOO_LONG = re.compile(r"context (length|window)|too long|maximum model length", re.IGNORECASE)

Answer = TypeVar("Answer")
Send = Callable[[], Awaitable[Answer]]


class RowFailed(Exception):
    """The server fails this row every time, and answers others."""

    def __init__(self, message: str, kind: ErrorKind, context: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.context = kind, context


@dataclass
class _ServerHealth:
    """How the server has been answering one kind of request: with an image, or without."""

    control: Send[object] | None = None  # the latest request that was answered
    answered: float = -math.inf  # when the latest answered request was sent
    checked: float = -math.inf  # when the latest control was sent
    control_failure: RequestFailed | None = None
    failing: set[str] = field(default_factory=set)  # rows, since the last row's answer
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class _RowRetryState:
    name: str
    first_control: Send[object]
    began: float = math.inf  # when it first failed
    failures: int = 0
    last_kind: type[RequestFailed] | None = None


class RequestRetrier:
    def __init__(self, server: RateLimitedConnection) -> None:
        self._server = server
        self._health: dict[bool, _ServerHealth] = defaultdict(_ServerHealth)
        # When each kind of failure was last shown to be the server's.
        self._flaky_at: dict[type[RequestFailed], float] = defaultdict(lambda: -math.inf)
        self._logged_at = -math.inf

    async def send_test_with_retries(self, send: Send[Answer]) -> Answer:
        """Send a test request, retrying transient errors. A refusal is raised at once."""
        retrying = self._build_retry_policy("A test request", unless=RequestRefused)
        try:
            return await retrying.copy(stop=stop_after_delay(retries.PATIENCE_SECONDS))(send)
        except RequestRefused:
            raise
        except RequestFailed as failure:
            raise self._server.server_failure_error(failure) from None

    async def send_row_with_retries(
        self, name: str, send: Send[Answer], has_image: bool, first_control: Send[object]
    ) -> Answer:
        """Get a row's answer. Raises RowFailed, TransientRequestError or GuardevalError."""
        health, row = self._health[has_image], _RowRetryState(name, first_control)

        async def attempt() -> Answer:
            sent = monotonic()
            try:
                answer = await send()
            except RequestFailed as failure:
                await self._record_failure_and_raise_if_final(failure, row, health)
                raise
            health.control, health.answered = send, max(health.answered, sent)
            health.failing.clear()
            if row.last_kind:
                self._flaky_at[row.last_kind] = monotonic()
            return answer

        return await self._build_retry_policy(name)(attempt)

    async def _record_failure_and_raise_if_final(
        self, failure: RequestFailed, row: _RowRetryState, health: _ServerHealth
    ) -> None:
        """Count the failure against the row or the server, and raise if retrying is useless."""
        if isinstance(failure, ContentFiltered):
            raise RowFailed(f"the provider's filter blocked it ({failure})", "filtered")
        failed = monotonic()
        row.began = min(row.began, failed)
        if isinstance(failure, ServerUnavailable):
            row.failures = 0
        else:
            row.last_kind = type(failure)
            if not _is_context_length_refusal(failure):
                health.failing.add(row.name)
            if await self._probe_whether_server_is_healthy(health, failed, row.first_control):
                row.failures += 1
            elif isinstance(failure, RequestRefused) and isinstance(
                health.control_failure, RequestRefused
            ):
                raise self._server.server_failure_error(f"it now refuses every request, {failure}")
        if row.failures >= (
            _REFUSALS_TO_BLAME if isinstance(failure, RequestRefused) else _FAILURES_TO_BLAME
        ):
            raise self._error_after_last_retry(failure, health, row.began)
        if failed > row.began + retries.PATIENCE_SECONDS:
            if await self._probe_whether_server_is_healthy(health, failed, row.first_control):
                raise TransientRequestError(f"the server did not answer it ({failure})")
            raise self._server.server_failure_error(failure)

    async def _probe_whether_server_is_healthy(
        self, health: _ServerHealth, since: float, first_control: Send[object]
    ) -> bool:
        async with health.checking:  # rows that fail together share one control
            if max(health.answered, health.checked) < since:
                health.checked = monotonic()
                try:
                    await (health.control or first_control)()
                    health.answered, health.control_failure = health.checked, None
                except RequestFailed as failure:
                    health.control_failure, self._flaky_at[type(failure)] = failure, monotonic()
        return health.answered >= since

    def _error_after_last_retry(
        self, failure: RequestFailed, health: _ServerHealth, began: float
    ) -> Exception:
        if _is_context_length_refusal(failure):
            return RowFailed(f"the server refused it ({failure})", "too_long")
        # A cache in front of the server may answer the control, and no new row.
        if health.control and len(health.failing) >= _CONSECUTIVE_FAILED_ROWS_TO_STOP:
            return self._server.server_failure_error(
                f"on {len(health.failing)} consecutive rows, {failure}"
            )
        if self._flaky_at[type(failure)] > began - _FLAKY_SECONDS:
            return TransientRequestError(f"the server is failing intermittently ({failure})")
        if isinstance(failure, RequestRefused):
            return RowFailed(f"the server refused it ({failure})", "refused")
        return RowFailed(f"the server fails on it every time ({failure})", "unanswered")

    def _build_retry_policy(
        self, name: str, unless: type[RequestFailed] = ContentFiltered
    ) -> AsyncRetrying:
        def log_retry(state: RetryCallState) -> None:
            if state.outcome and monotonic() > self._logged_at + _LOG_EVERY_SECONDS:
                self._logged_at = monotonic()
                say(f"{name} got no answer ({state.outcome.exception()}): trying again.")

        again = retry_if_exception(
            lambda e: isinstance(e, RequestFailed) and not isinstance(e, unless)
        )
        return AsyncRetrying(
            retry=again, wait=retries.retry_delay_seconds, before_sleep=log_retry, reraise=True
        )


def _is_context_length_refusal(failure: RequestFailed) -> bool:
    return isinstance(failure, RequestRefused) and bool(_TOO_LONG.search(str(failure)))
