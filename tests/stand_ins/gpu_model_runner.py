"""Importing this in a worker makes vLLM run as it does on a GPU, through Triton's interpreter.

That means its V2 model runner, asynchronous scheduling, and an engine process that is forked. The
worker needs the environment variables that test_gpu_model_runner.py sets.
"""

import gc
import os
from types import SimpleNamespace
from unittest.mock import patch

import triton.backends

# vLLM's CPU build turns Triton off unless it finds a CPU backend, which the interpreter lacks.
with patch.dict(triton.backends.backends, cpu=SimpleNamespace(driver=None)):
    import vllm.triton_utils  # noqa: F401

from vllm.platforms import current_platform
from vllm.v1.engine.core import EngineCore

from guardeval.models.local import model
from guardeval.models.local.hardware import Hardware

_update_config, _start_core = current_platform.check_and_update_config, EngineCore.__init__


def _update_config_as_for_a_gpu(config):
    _update_config(config)
    config.scheduler_config.async_scheduling = True
    config.parallel_config.distributed_executor_backend = "uni"
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"


def _start_core_and_describe_it(core, *arguments, **options):
    _start_core(core, *arguments, **options)
    runner = type(core.model_executor.driver_worker.worker.model_runner)
    classes = [*runner.__mro__, *type(core.scheduler).__mro__]
    names = " ".join(f"{each.__module__}.{each.__name__}" for each in classes)
    print(f"Engine process: collects_garbage={gc.isenabled()} {names}", flush=True)


type(current_platform).check_and_update_config = staticmethod(_update_config_as_for_a_gpu)
model.detect_and_check_hardware = lambda: Hardware(("interpreted GPU",), cores=1)
EngineCore.__init__ = _start_core_and_describe_it
