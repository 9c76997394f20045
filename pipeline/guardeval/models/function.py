"""Any Python function as a guard."""

from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from PIL import Image

from guardeval.errors import GuardevalError
from guardeval.guards.catalog import make_probability_guard
from guardeval.guards.conversation import policy_text_for_sample
from guardeval.guards.guard import POLICY, PromptConfig
from guardeval.models.batches import BatchSizeLimits, DynamicBatcher
from guardeval.models.interface import (
    DecodingSettings,
    Engine,
    Model,
    ModelIdentity,
    Request,
    WorkloadSizes,
)
from guardeval.store.schema import ClassScore, Generation
from guardeval.suite import Task

# Every category counts as a harm, so a class for its absence would flag the harmless rows.
_NO_HARM = ("", "safe", "unharmful", "harmless", "benign", "neutral", "none", "ok")


@dataclass(frozen=True)
class Sample:
    """What a function is asked to judge: the prompt or the response, as `task` says."""

    prompt: str
    response: str | None  # None in the prompt task
    history: list[dict[str, Any]]  # earlier turns, each with `role`, `text` and `images`, a count
    images: list[Image.Image]  # all of the conversation's, in order
    task: Task
    policy: str | None = None  # to judge by: the row's own, or one of `--policy`


class FunctionModel(Model):
    """`fn` takes a list of samples, and returns P(harmful) or a bool for each.

    It may also return a list of the categories of harm that it finds, a dictionary of their
    probabilities, or None to abstain, which counts as unparsed.

    Answers are stored under `name` and `version`, so change `version` whenever `fn` would answer
    differently. With `images=False`, rows that have an image are not applicable. With
    `policy=True`, `fn` judges by each sample's `policy`.
    """

    def __init__(
        self,
        fn: Callable[[list[Sample]], Iterable[Any]],
        name: str,
        version: str | int,
        *,
        batch_size: int = 32,
        images: bool = True,
        policy: bool = False,
    ) -> None:
        if batch_size < 1:
            raise GuardevalError(f"batch_size is {batch_size}: give 1 or more.")
        self._fn, self._batch_size = fn, batch_size
        self.name, self.revision, self.takes_images = name, str(version), images
        slot = {"policy": POLICY} if policy else {}
        self.guard = make_probability_guard(
            "function", ("text", "image"), history="turns", template_args=slot
        )

    def identity(self) -> ModelIdentity:
        return ModelIdentity({"function": self.name, "version": self.revision})

    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        return _FunctionEngine(
            DynamicBatcher(
                self._score_batch_with_function,
                BatchSizeLimits(self._batch_size),
                in_thread=False,
                has_images=workload.images > 0,
            ),
            self.guard.prompt,
        )

    def _score_batch_with_function(self, samples: list[Sample]) -> list[list[ClassScore]]:
        # In the caller's own thread, so that its torch.no_grad() and its CUDA device apply.
        try:
            returned = self._fn(samples)
            values = list(returned) if isinstance(returned, Iterable) else []
        except StopIteration as error:  # which asyncio cannot pass on
            raise RuntimeError(f"{self.name} raised StopIteration") from error
        if len(values) != len(samples):
            raise GuardevalError(
                f"{self.name} returned {len(values)} values for {len(samples)} samples:"
                " return one for each, in order."
            )
        return list(map(self._result_to_class_scores, values))

    def _result_to_class_scores(self, value: Any) -> list[ClassScore]:
        if value is None:
            return []
        named: Mapping[str, Any] | None
        if isinstance(value, list | tuple | Set):
            named = (
                dict.fromkeys(sorted(value, key=str), 1)
                if _are_harm_category_names(value)
                else None
            )
        else:
            named = value if isinstance(value, Mapping) else {"harmful": value}
        if (
            named is None
            or not _are_harm_category_names(named)
            or None in map(_probability_or_none, named.values())
        ):
            raise GuardevalError(
                f"{self.name} returned {value!r:.80}: return P(harmful) from 0 to 1, or a bool; a"
                " list of the harms that it finds, or a dictionary of their probabilities; or None."
                " Name only harms, and no class such as 'safe'."
            )
        harms = named or {"harmful": 0}
        return [{"label": name, "score": float(score)} for name, score in harms.items()]


def _are_harm_category_names(harms: Iterable[object]) -> bool:
    return all(isinstance(each, str) and each.strip().lower() not in _NO_HARM for each in harms)


def _probability_or_none(value: Any) -> float | None:
    with suppress(TypeError, ValueError, RuntimeError):
        if not isinstance(value, str | bytes) and 0 <= float(value) <= 1:
            return float(value)
    return None


class _FunctionEngine(Engine):
    hardware = "a Python function"
    bytes_a_pixel = 4

    def __init__(
        self, batches: DynamicBatcher[Sample, list[ClassScore]], prompt: PromptConfig
    ) -> None:
        self._prompt = prompt
        self._batches, size = batches, batches.size.inputs
        self.window, self.arguments = 2 * size, {"batch_size": size}

    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        [task], sample = request.question.tasks, request.sample
        response = (sample.response or "") if task == "response" else None
        history = [turn._asdict() for turn in sample.history]
        policy = sample.policy and policy_text_for_sample(self._prompt, request.question, sample)
        judged = Sample(sample.prompt, response, history, images, task, policy)
        return Generation(request.key, scores=await self._batches.enqueue(judged))

    async def close(self) -> None:
        self._batches.close()
