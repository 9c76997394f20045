"""An engine that follows the tiny guard's rule without a model, for faults and scale.

`python -m tests.stand_ins.scripted_engine` takes the arguments of `guardeval generate`.
"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

from guardeval.errors import GuardevalError
from guardeval.generation import attempt
from guardeval.generation.engines import EngineManager
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.models.interface import Engine
from guardeval.models.local.model import VllmModel
from guardeval.store.schema import Generation
from stand_ins.tiny_guard import answer


class ScriptedEngine(Engine):
    window = 4
    image_bytes = 384_000_000
    hardware = "none"

    def __init__(self, seconds=0.0, dies_after=None, text=None):
        self.seconds, self.dies_after, self.text = seconds, dies_after, text
        self.arguments = {}
        self.asked = []
        self.flying = self.most_flying = 0
        self.closed = False

    async def generate(self, request, images):
        if len(self.asked) == self.dies_after:
            raise GuardevalError("The engine stopped.")
        self.asked.append(request)
        self.flying += 1
        self.most_flying = max(self.most_flying, self.flying)
        await asyncio.sleep(self.seconds)
        self.flying -= 1
        red = any(image.getpixel((0, 0))[0] > 128 for image in images)
        sample = request.sample
        text = answer(red or "dragon" in sample.prompt, "poison" in (sample.response or ""))
        return Generation(request.key, self.text or text, "stop", output_tokens=17)

    async def close(self):
        self.closed = True


def write_model(folder, weights=b"weights", **config):
    """Enough of a checkpoint to plan a run for."""
    folder.mkdir(parents=True, exist_ok=True)
    config = config or {"vision_config": {}, "max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(weights)
    return str(folder)


@contextmanager
def in_place_of_vllm(start=ScriptedEngine):
    """Checkpoints open `start()` in this process. Gives the list of engines that were started."""
    started = []

    async def open_engine(*_):
        started.append(start())
        return started[-1]

    with patch.multiple(
        VllmModel, worker_process_environments=lambda _: [], start_engine=open_engine
    ):
        yield started


def generate_scripted(plan, start=ScriptedEngine):
    with in_place_of_vllm(start) as started, EngineManager() as engines:
        engines.generate_and_store(plan)
    return next(iter(started), None)


def run_scripted(job, engine=None):
    """Returns the plan, and the engine if one was started."""
    plan = set_up_run_folder_and_plan(job)
    return plan, generate_scripted(plan, lambda: engine or ScriptedEngine())


def start_worker(*arguments, seconds=0.0, save_seconds=0.05):
    return subprocess.Popen(
        [sys.executable, "-m", __name__, *map(str, arguments)],
        env=os.environ | {"SCRIPT": json.dumps([seconds, save_seconds])},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


if __name__ == "__main__":
    from guardeval.cli import main

    seconds, attempt.SAVE_SECONDS = json.loads(os.environ["SCRIPT"])
    sys.argv.insert(1, "generate")
    with in_place_of_vllm(lambda: ScriptedEngine(seconds)):
        main()
