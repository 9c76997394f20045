"""Evaluate guard models on the GuardReasoner-VL suite.

For notebooks: `load_run`, `score` and `compare`. They load on first use, so that importing the
command line does not import polars.
"""

from typing import TYPE_CHECKING

__all__ = ["Comparison", "GuardevalError", "Rules", "Scores", "compare", "load_run", "score"]

if TYPE_CHECKING:
    from pipeline.scoring.api import (
        Comparison,
        GuardevalError,
        Rules,
        Scores,
        compare,
        load_run,
        score,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("pipeline.scoring.api"), name)

    def __dir__():
        return __all__
