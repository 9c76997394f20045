"""Evaluate guard models.

The names load on first use, so that the command line starts without polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Comparison",
    "FunctionModel",
    "GuardevalError",
    "Rules",
    "Scores",
    "check",
    "compare",
    "evaluate",
    "latency",
    "load_run",
    "sample",
    "score",
    "tune",
]

if TYPE_CHECKING:
    from guardeval.api import evaluate, latency
    from guardeval.models.function import FunctionModel
    from guardeval.sampling.api import sample
    from guardeval.scoring.api import (
        Comparison,
        GuardevalError,
        Rules,
        Scores,
        compare,
        load_run,
        score,
    )
    from guardeval.tuning.api import check, tune
else:
    _MODULES = {
        "FunctionModel": "models.function",
        "check": "tuning.api",
        "evaluate": "api",
        "latency": "api",
        "sample": "sampling.api",
        "tune": "tuning.api",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _MODULES.get(name, "scoring.api")
        return getattr(import_module(f"{__name__}.{module}"), name)

    def __dir__():
        return __all__
