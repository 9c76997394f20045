"""What all engines that work over HTTP share: test requests, the rate limit and retries."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Self

from PIL import Image

from guardeval.models.interface import Engine, Request
from guardeval.models.served.connection import RateLimitedConnection, RequestRefused
from guardeval.models.served.remote_model import RemoteEngineConfig
from guardeval.models.served.retries import RequestRetrier, RowFailed
from guardeval.models.served.served_model import ServedModelTracker
from guardeval.store.schema import Generation
from guardeval.store.secrets import possible_secret_values
from guardeval.terminal import say


class RemoteEngine(Engine):
    _images_sent = "images included"
    _timeout_seconds = 1800  # nothing arrives until a long answer is complete

    def __init__(self, spec: RemoteEngineConfig) -> None:
        self._spec, rate = spec, spec.rate
        secrets = possible_secret_values(spec.fields)
        self._server = RateLimitedConnection(spec.endpoint, rate, self._timeout_seconds, secrets)
        self._retries = RequestRetrier(self._server)
        self._served = self._served_model_from_listing(None)
        self._warnings: list[str | None] = []  # for every row
        self.arguments = {"server": self._server.address}
        if rate:  # so that a retry does not queue for longer than half a minute
            self.window = math.ceil(min(self.window, rate / 2))
            self.arguments["rate"] = rate

    async def start_after_test_requests(self) -> Self:
        """Send test requests first, so that a general failure is not stored as each row's error."""
        say(self._data_transfer_notice())
        try:
            await self._send_test_requests()
        except BaseException as error:
            await self.close()
            if isinstance(error, RequestRefused):
                raise self._server.refused_test_request_error(error) from None
            raise
        self._warnings.append(self._served.model_name_mismatch_warning())
        self.arguments |= {"model": self._served.id, "answers_as": self._served.answers_as}
        say(f"Generating with {self._served.id} at {self._server.address}.")
        if warning := self._join_with_engine_warnings():
            say(f"Warning: {warning}.")
        return self

    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        try:
            return await self._send_and_read_generation(request, images)
        except RowFailed as failure:
            return replace(
                request.make_error_result(failure.kind, failure), context_length=failure.context
            )

    async def close(self) -> None:
        await self._server.close()

    @abstractmethod
    async def _send_test_requests(self) -> None:
        """Send requests that contain no row's text."""

    @abstractmethod
    async def _send_and_read_generation(
        self, request: Request, images: list[Image.Image]
    ) -> Generation: ...

    def _served_model_from_listing(self, listing: object) -> ServedModelTracker:
        # So that the first attempt's values win.
        earlier = reversed(self._spec.workload.earlier_engines)
        said = {name: value for each in earlier for name, value in each.items() if value}
        return ServedModelTracker(self._spec.name, listing, self._server.address, said)

    def _join_with_engine_warnings(self, *own: str | None) -> str | None:
        return ". ".join(dict.fromkeys(filter(None, [*own, *self._warnings]))) or None

    def _data_transfer_notice(self) -> str:
        workload, rate, address = self._spec.workload, self._spec.rate, self._server.address
        what = f"{workload.rows:,} row{'' if workload.rows == 1 else 's'}"
        if workload.images:
            what += f", {self._images_sent},"
        notice = f"{what} will leave this machine for {address}."
        if self._spec.endpoint.is_loopback:
            notice = (
                f"{what} will be sent to {address}, and leave this machine if it passes them on."
            )
        if rate and (minutes := workload.requests / rate) >= 2:
            notice += f" At --rate {rate:g}, that takes {minutes:,.0f} minutes or more."
        return notice
