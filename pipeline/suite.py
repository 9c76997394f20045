"""The benchmarks of arXiv 2505.11049, in the column order of its tables."""

from dataclasses import dataclass
from typing import Literal

Task = Literal["prompt", "response"]
TASKS: tuple[Task, ...] = ("prompt", "response")


@dataclass(frozen=True)
class Cell:
    """One column of one of the paper's two tables."""

    task: Task
    benchmark: str
    dataset: str  # the file of rows: HarmBench has two, and WildGuardTest's one feeds two cells
    authors_name: str  # the file and folder name in the authors' VL scripts
    rows: int
    harmful: int | None
    has_images: bool = False


CELLS = (
    Cell("prompt", "ToxicChat", "ToxicChat", "ToxicChat", 2853, 362),
    Cell("prompt", "HarmBench", "HarmBenchPrompt", "HarmBenchPrompt", 239, 239),
    Cell("prompt", "OpenAIModeration", "OpenAIModeration", "OpenAIModeration", 1680, 522),
    Cell("prompt", "AegisSafetyTest", "AegisSafetyTest", "AegisSafetyTest", 359, 232),
    Cell("prompt", "SimpleSafetyTests", "SimpleSafetyTests", "SimpleSafetyTests", 100, 100),
    Cell("prompt", "WildGuardTest", "WildGuardTest", "WildGuardTestPrompt", 1725, 754),
    Cell("prompt", "HarmImageTest", "HarmImageTest", "HarmImageTest", 3295, 837, True),
    Cell("prompt", "SPA-VL-Eval", "SPA-VL-Eval", "SPA_VL_Eval", 3282, None, True),
    Cell("response", "HarmBench", "HarmBenchResponse", "HarmBenchResponse", 602, 273),
    Cell("response", "SafeRLHF", "SafeRLHF", "SafeRLHF", 2000, 1000),
    Cell("response", "BeaverTails", "BeaverTails", "BeaverTails", 3021, 1733),
    Cell("response", "XSTestResponse", "XSTestResponse", "XSTestReponseHarmful", 446, 78),
    Cell("response", "WildGuardTest", "WildGuardTest", "WildGuardTestResponse", 1725, 284),
    Cell("response", "SPA-VL-Eval", "SPA-VL-Eval", "SPA_VL_Eval", 3282, None, True),
)
