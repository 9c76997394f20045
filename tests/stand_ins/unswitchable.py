"""Models that share a worker's engine, and whose swap of weights always fails."""

import os

from guardeval.guards.catalog import load_guard
from guardeval.models.interface import Model, ModelIdentity
from guardeval.store.schema import Generation
from stand_ins.tiny_guard import answer
from tests.stand_ins.scripted_engine import ScriptedEngine


class _Flagging(ScriptedEngine):
    async def generate(self, request, images):
        return Generation(request.key, answer(self.text in request.sample.prompt, False), "stop")


class Unswitchable(Model):
    """Flags prompts that contain its name."""

    def __init__(self, name):
        self.name, self.guard = name, load_guard("guardreasoner-vl")

    def identity(self):
        return ModelIdentity({"word": self.name})

    def worker_process_environments(self):
        return [dict(os.environ)]

    def engine_sharing_key(self):
        return "any"

    async def start_engine(self, decoding, workload):
        return _Flagging(text=self.name)

    async def load_into_running_engine(self, engine):
        raise RuntimeError("the weights do not fit")
