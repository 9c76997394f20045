"""The engine of a text classifier: tokens in, each class's logit out."""

import asyncio
from typing import Any, Protocol

from PIL import Image

from guardeval.models.batches import DynamicBatcher
from guardeval.models.classifiers.text_inputs import TextInputEncoder, TokenizedInput
from guardeval.models.classifiers.zero_shot import ZeroShotNliScorer
from guardeval.models.interface import Engine, Request
from guardeval.store.schema import Generation

_WINDOW = 4096  # inputs; the more there are to sort, the less is padding


class TextClassifierBackend(Protocol):
    hardware: str
    arguments: dict[str, Any]
    batches: DynamicBatcher[TokenizedInput, list[float]]
    pads: bool  # false if only inputs of one length may share a batch

    async def close(self) -> None: ...


class TextClassifierEngine(Engine):
    def __init__(
        self,
        backend: TextClassifierBackend,
        inputs: TextInputEncoder,
        classes: tuple[str, ...],
        zero_shot: ZeroShotNliScorer | None,
    ) -> None:
        self._backend, self._inputs = backend, inputs
        self._classes, self._zero_shot = classes, zero_shot
        self.hardware, self.arguments = backend.hardware, backend.arguments
        self.window = max(1, _WINDOW // (len(classes) if zero_shot else 1))

    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        windows, is_cut, changes = self._inputs.encode_as_windows_or_truncated(
            request.question, request.sample
        )
        inputs = [each for window in windows for each in window]
        if not inputs[0].ids:
            return request.make_error_result(
                "refused", "its text is empty, so the model has no token to read"
            )
        logits = await asyncio.gather(*map(self._enqueue_for_logits, inputs))
        if self._zero_shot:
            scores = self._zero_shot.class_logits(logits)
        else:
            scores = [score for window in logits for score in window]
        return Generation(
            request.key,
            prompt_tokens=sum(len(each.ids) for each in inputs),
            scores=[
                {"label": name, "score": score}
                for name, score in zip(self._classes * len(windows), scores, strict=True)
            ],
            truncated=is_cut,
            changes=changes,
        )

    async def close(self) -> None:
        await self._backend.close()

    def _enqueue_for_logits(self, tokens: TokenizedInput) -> asyncio.Future[list[float]]:
        length = len(tokens.ids)
        return self._backend.batches.enqueue(
            tokens, length, () if self._backend.pads else (length,)
        )
