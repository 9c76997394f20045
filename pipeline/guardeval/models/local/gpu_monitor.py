"""The utilization of a worker's GPUs, as NVIDIA's driver reports it through NVML."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import mean


class GpuUtilizationReader:
    def __init__(self, gpus: Sequence[str]) -> None:
        """Name each GPU as CUDA_VISIBLE_DEVICES does: by its number or its UUID."""
        self._handles = []
        with suppress(ImportError):  # a classifier can run without vLLM
            from vllm.third_party import pynvml

            self._nvml = pynvml
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._handles = [
                    pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
                    if gpu.isdecimal()
                    else pynvml.nvmlDeviceGetHandleByUUID(gpu)
                    for gpu in gpus
                ]

    def current_utilization(self) -> float | None:
        """Give the fraction of recent time in which a kernel ran. A MIG device reports none."""
        if not self._handles:
            return None
        try:
            rates = map(self._nvml.nvmlDeviceGetUtilizationRates, self._handles)
            return float(mean(each.gpu for each in rates)) / 100
        except self._nvml.NVMLError:
            return None
