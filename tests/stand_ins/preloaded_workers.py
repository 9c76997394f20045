"""Real workers with real engines, forked from one process that has imported vLLM already.

Importing takes most of a tiny model's start, so this makes each further start a few seconds.
"""

import json
import multiprocessing.forkserver
import os
import socket
import sys
from contextlib import contextmanager
from unittest.mock import patch

from guardeval.generation import worker, workers
from guardeval.models.local.model import VllmModel

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    [
        __name__,
        *VllmModel.preload,
        "vllm.entrypoints.llm",
        "vllm.v1.worker.cpu_worker",
        "vllm.model_executor.models.qwen2",
    ]
)
# With vLLM's own default, each start would first fill gigabytes with zeros.
SMALL_ENGINE = {"dtype": "float32", "kv_cache_memory_bytes": 2**25, "max_num_seqs": 8}


@contextmanager
def preloaded_workers(prompts_file=None, fault=None, small_engine=False):
    """Workers append each prompt's token ids to `prompts_file`, and first call `fault`."""

    class ForkedWorker(workers._WorkerProcess):
        def __init__(self, environment, _preload):
            self._channel, theirs = socket.socketpair()
            self._is_idle = False
            if small_engine:  # whose cache size this would override
                environment.pop("VLLM_CPU_KVCACHE_SPACE", None)
            with theirs, patch.dict(os.environ, environment):  # vLLM reads some as it is imported
                self._process = _Process(theirs, environment, prompts_file, fault)

        def has_exited(self):
            return self._process.returncode is not None

    with patch.object(workers, "_WorkerProcess", ForkedWorker):
        yield


class _Process:
    """As much of a Popen as `_WorkerProcess` uses."""

    def __init__(self, *arguments):
        self._forked = _FORK_SERVER.Process(target=_serve, args=arguments)
        self._forked.start()
        self.pid = self._forked.pid

    @property
    def returncode(self):
        return self._forked.exitcode

    def wait(self):
        self._forked.kill()  # in case it had no process group yet
        self._forked.join()


def _serve(channel, environment, prompts_file, fault):
    os.setsid()
    os.environ.update(environment)
    os.dup2(channel.fileno(), 0)
    from vllm.model_executor.models import registry

    from guardeval.models.local.backends import InProcessVllmBackend

    # vLLM would import itself again, in another process, to inspect each new architecture.
    registry._run_in_subprocess = lambda inspect: inspect()
    complete = InProcessVllmBackend.generate_completion

    async def record_and_complete(self, name, rendered, *rest):
        with prompts_file.open("a") as file:
            print(json.dumps([name, rendered["prompt_token_ids"]]), file=file)
        return await complete(self, name, rendered, *rest)

    if prompts_file:
        InProcessVllmBackend.generate_completion = record_and_complete
    if fault:
        fault()
    sys.argv[1:] = []
    worker.main()


def keep_the_first_output_layer():
    """The fault of 0.2.0."""
    from guardeval.models.local.private.worker_extension import WeightSwapWorkerExtension

    WeightSwapWorkerExtension.repack_output_layer = lambda _: None


def keep_the_prefix_cache():
    from vllm.v1.engine.llm_engine import LLMEngine

    LLMEngine.reset_prefix_cache = lambda _: True


def skip_one_vision_tensor():
    from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
    from vllm.v1.worker.gpu_worker import Worker

    reload, read = Worker.reload_weights, DefaultModelLoader.get_all_weights

    def read_all_but_one(*arguments):
        return (each for each in read(*arguments) if "blocks.0.norm2" not in each[0])

    def reload_all_but_one(*arguments, **options):
        with patch.object(DefaultModelLoader, "get_all_weights", read_all_but_one):
            reload(*arguments, **options)

    Worker.reload_weights = reload_all_but_one
