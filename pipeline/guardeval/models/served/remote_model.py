"""What all models that answer over HTTP share, and what their engines are given."""

from dataclasses import dataclass
from typing import Any

from guardeval.guards.guard import Guard
from guardeval.models.interface import DecodingSettings, Model, WorkloadSizes
from guardeval.models.served.endpoint import Endpoint, find_endpoint
from guardeval.models.served.providers import PROVIDERS
from guardeval.models.setup import EngineOptions


@dataclass(frozen=True)
class RemoteEngineConfig:
    name: str  # at the server
    guard: Guard
    endpoint: Endpoint
    rate: float | None
    fields: dict[str, Any]  # from --engine-arg, added to every request
    decoding: DecodingSettings
    workload: WorkloadSizes


class RemoteModel(Model):
    def __init__(self, provider: str | None, served: str, setup: EngineOptions) -> None:
        self.name = f"{provider}:{served}" if provider else served
        self._provider = PROVIDERS[provider] if provider else None
        self._served, self._setup, self._fields = served, setup, dict(setup.engine_args)
        self._endpoint = find_endpoint(setup.server, self._provider)

    def should_check_for_changed_answers(self, generates: bool) -> bool:
        return True

    def _engine_config(
        self, decoding: DecodingSettings, workload: WorkloadSizes
    ) -> RemoteEngineConfig:
        asked = self._served, self.guard, self._endpoint, self._setup.rate, self._fields
        return RemoteEngineConfig(*asked, decoding, workload)
