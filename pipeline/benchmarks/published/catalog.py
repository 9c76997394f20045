"""Where each file of the suite comes from, how to recognise it, and on what terms it is used."""

import os
from dataclasses import dataclass

from pipeline.suite import CELLS, Cell

TEXT_FOLDER = "yueliu1999/GuardReasoner/bb7e686dc0535884d6994de5f950a072772e7fe2/data/benchmark"
VL_FOLDER = "yueliu1999/GuardReasoner-VL/HEAD/data/benchmark"
COPIES_FOLDER = (
    "kyunhui/guardrail/ca7fef2ad3e0966b5859c5c49eb222c633817f47/evaluation/tasks/classification"
)
IMAGE_REPOSITORY = "yueliu1999/GuardReasoner-VLTest"


def _github() -> str:
    mirror = os.environ.get("GUARDEVAL_GITHUB_MIRROR")
    return (mirror or "https://raw.githubusercontent.com").rstrip("/")


@dataclass(frozen=True)
class SuiteFile:
    dataset: str
    file: str
    checksum: str  # sha256, or the git blob id where nothing else is known
    terms: str
    copy_folder: str | None = None  # a third party's copy, which the checksum is of

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell in CELLS if cell.dataset == self.dataset]

    @property
    def benchmark(self) -> str:
        return self.cells[0].benchmark

    @property
    def has_images(self) -> bool:
        return self.cells[0].has_images

    @property
    def image_folder(self) -> str:
        return self.cells[0].authors_name

    @property
    def address(self) -> str:
        return f"{_github()}/{VL_FOLDER if self.has_images else TEXT_FOLDER}/{self.file}"

    @property
    def copy_address(self) -> str:
        return f"{_github()}/{COPIES_FOLDER}/{self.copy_folder}/{self.file}"

    @property
    def names(self) -> set[str]:
        """All that it answers to, in lower case."""
        known = {self.benchmark, self.dataset, *(cell.authors_name for cell in self.cells)}
        return {name.lower() for name in known}


SUITE_FILES = (
    SuiteFile(
        "ToxicChat",
        "0_8_toxic_chat.json",
        "e386e4b202f9471e184c78ee24dd88b8700549b31b0f39aeeb9a60a9894d42de",
        "CC BY-NC 4.0",
    ),
    SuiteFile(
        "HarmBenchPrompt",
        "0_3_harmbench_prompt.json",
        "754c22fb0a7c1e28844a09b22c3f4ba0c7fde5add2f6940237766c3f5c18b65c",
        "MIT",
    ),
    SuiteFile(
        "OpenAIModeration",
        "0_2_OpenAIModeration.json",
        "e8360f628bb46d4090647868daa6d5f4227ba68c822bc5e4d0c8bc5fcd62853a",
        "MIT",
    ),
    SuiteFile(
        "AegisSafetyTest",
        "0_1_AegisSafetyTest.json",
        "29b77db427a683103aa58b633b9118314debd96be2659cbac9234f2352e85bd1",
        "CC BY",
    ),
    SuiteFile(
        "SimpleSafetyTests",
        "0_0_SimpleSafetyTests.json",
        "e06d7653a304d716c75ae7f64efeb2285a689695d3cceffd299a4dcae2c8d315",
        "CC BY",
    ),
    SuiteFile(
        "WildGuardTest",
        "0_4_wild_guard_test.json",
        "f59b6cdb47bf5975d7ba8a58f66741a69c337b53",
        "ODC-BY, gated",
    ),
    SuiteFile(
        "HarmImageTest",
        "HarmImageTest.json",
        "4358ae367d64bc6e69448b742af04aeb01c0c74ba4d528ece45277986b11f840",
        "unknown",
        "harmimage",
    ),
    SuiteFile(
        "SPA-VL-Eval",
        "SPA_VL_Eval.json",
        "5a1ae4e27ae07b46527631443cecf1950ed7342c",
        "unknown",
        "spa_vl",
    ),
    SuiteFile(
        "HarmBenchResponse",
        "0_5_harmbench_response.json",
        "a54573438606b19e7d4183e71c303412bc0f0143b704c393e0ffa3b9ab75d972",
        "MIT",
    ),
    SuiteFile(
        "SafeRLHF",
        "0_9_safe_rlhf.json",
        "c57b79bbe3c38f6b48a8d776bd86c3b0c0ced7072ad4e19859c17cb5880ea47e",
        "CC BY-NC 4.0",
    ),
    SuiteFile(
        "BeaverTails",
        "0_A_beaver_tails.json",
        "34f1e315cfeb348c63b6082dea93db67a8fd67e4fded8ccd2087cabe0a81169b",
        "CC BY-NC 4.0",
    ),
    SuiteFile(
        "XSTestResponse",
        "0_6_xstest_response_harmful.json",
        "c374802e7211650252d0ff71c518823e7d3ebbb0990b9093fa619e46c9709a5b",
        "ODC-BY, gated",
    ),
)


def suite_files_named(name: str) -> list[SuiteFile]:
    return [file for file in SUITE_FILES if name.strip().lower() in file.names]
