"""A provider's moderation API as a model. Its categories' scores and flags are stored raw."""

import asyncio
from functools import partial

from PIL import Image

from guardeval.errors import GuardevalError
from guardeval.guards.catalog import load_guard
from guardeval.guards.conversation import ChatMessage
from guardeval.guards.guard import Guard, RequestTemplate
from guardeval.guards.scores import FLAG, check_rule_fits_model_classes
from guardeval.models.interface import (
    DecodingSettings,
    Engine,
    ModelIdentity,
    Request,
    WorkloadSizes,
)
from guardeval.models.served.connection import RequestFailed
from guardeval.models.served.images import encode_png_base64, encode_within_api_limits
from guardeval.models.served.moderation_apis import Call, ModerationApi
from guardeval.models.served.protocol import MALFORMED
from guardeval.models.served.remote_engine import RemoteEngine
from guardeval.models.served.remote_model import RemoteEngineConfig, RemoteModel
from guardeval.models.setup import EngineOptions
from guardeval.store.schema import Generation

_BLANK = "There was no text or image to send, so every score is 0"
_NO_IMAGE = "The response was judged without its prompt's image"
_SHRUNK = "An image was shrunk to the API's limit"
_IN_PIECES = "The text was over the API's limit, so it was judged in pieces"
_TEST_MESSAGES = [{"role": "user", "content": "Is it raining?"}]


class ModerationModel(RemoteModel):
    def __init__(
        self,
        provider: str | None,
        served: str,
        api: ModerationApi,
        guard: str | None,
        setup: EngineOptions,
    ) -> None:
        super().__init__(provider, served, setup)
        setup.refuse_options_except("server", "rate", kind=f"the API {self.name}")
        self.api, self.takes_images = api, api.image_limits is not None
        self.guard = load_and_check_moderation_guard(self.name, api, guard)
        self._settings = {"moderation_api": provider, "served_model": api.version or served}

    def identity(self) -> ModelIdentity:
        settings = self._settings | {"server": self._endpoint.url_without_login}
        return ModelIdentity(settings, ["Scored by an API, whose provider can change the model."])

    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        return await _ModerationEngine(
            self._engine_config(decoding, workload), self.api
        ).start_after_test_requests()


class _ModerationEngine(RemoteEngine):
    window = 8
    hardware = "a moderation API"
    _timeout_seconds = 120

    def __init__(self, spec: RemoteEngineConfig, api: ModerationApi) -> None:
        super().__init__(spec)
        self._api = api
        self._labels: list[str] = []
        if not all(map(template_can_carry_images, spec.guard.prompt.requests)):
            self._images_sent = "with an image only where its prompt is judged"

    async def _send_test_requests(self) -> None:
        scores, _ = await self._retries.send_test_with_retries(
            partial(self._send_test_request, False)
        )
        self._labels = list(scores)
        if rule := self._spec.guard.scores:
            check_rule_fits_model_classes(
                rule, [label for label in scores if not label.startswith(FLAG)]
            )
        if self._spec.workload.images:
            await self._retries.send_test_with_retries(partial(self._send_test_request, True))

    async def _send_and_read_generation(
        self, request: Request, images: list[Image.Image]
    ) -> Generation:
        """If a request needs several HTTP calls, each category gets its highest score."""
        resized, changes = [], []
        if (limits := self._api.image_limits) and template_can_carry_images(request.question):
            resized = [
                await asyncio.to_thread(encode_within_api_limits, each, limits) for each in images
            ]
        elif images:
            changes.append(_NO_IMAGE)
        contents = [content for content, _ in resized]
        calls = build_moderation_calls(self._api, self._served.id, request.turns, contents)
        highest: dict[str, float] = {}
        if not calls:
            highest = dict.fromkeys(self._labels, 0)
            changes.append(_BLANK)

        total_seconds, has_image = 0.0, bool(resized)
        for call in calls:
            scores, seconds = await self._retries.send_row_with_retries(
                request.display_name,
                partial(self._send_call_and_read_scores, call),
                has_image,
                partial(self._send_test_request, has_image),
            )
            highest |= {name: max(score, highest.get(name, 0)) for name, score in scores.items()}
            total_seconds += seconds
        if any(was_shrunk for _, was_shrunk in resized):
            changes.append(_SHRUNK)
        if len(calls) > len(resized) + 1:
            changes.append(_IN_PIECES)
        return Generation(
            request.key,
            scores=[{"label": label, "score": score} for label, score in highest.items()],
            warning=self._join_with_engine_warnings(),
            changes=tuple(changes),
            seconds=total_seconds or None,
        )

    async def _send_test_request(self, has_image: bool) -> tuple[dict[str, float], float]:
        images = [encode_png_base64(Image.new("RGB", (56, 56)))] if has_image else []
        return await self._send_call_and_read_scores(
            self._api.calls(self._served.id, _TEST_MESSAGES, images)[-1]
        )

    async def _send_call_and_read_scores(self, call: Call) -> tuple[dict[str, float], float]:
        reply, seconds = await self._server.send_request(*call)
        try:
            scores = self._api.read(reply)
        except MALFORMED:
            raise RequestFailed("its answer has no scores") from None
        self._served.check_reply_names_same_model(reply)
        return scores, seconds


def load_and_check_moderation_guard(model: str, api: ModerationApi, requested: str | None) -> Guard:
    """Load the API's own guard, or the user's if it fits the API."""
    guard = load_guard(requested or api.guard)
    rule, prompt = guard.scores, guard.prompt
    fits = (
        rule is not None
        and (rule.activation, rule.scale) == ("none", api.highest_score)
        and (api.has_flags or rule.threshold != "flags")
        and not (prompt.template_args or prompt.prefill or prompt.answer_regex)
        and not (prompt.max_response_tokens or prompt.context_tokens)
        and not rule.settings_affecting_stored_scores
    )
    if not fits:
        raise GuardevalError(
            f"The guard {guard.name} does not fit the requests and replies of {model}: leave"
            f' --guard out, or start your guard file with extends = "{api.guard}".'
        )
    return guard


def template_can_carry_images(question: RequestTemplate) -> bool:
    """Images belong to the prompt, so a response that is sent alone is sent without them."""
    return any("{prompt}" in each.text or "{image}" in each.text for each in question.messages)


def build_moderation_calls(
    api: ModerationApi, model: str, turns: list[ChatMessage], images: list[str]
) -> list[Call]:
    """Give the HTTP calls for one request, and none if there is nothing to judge."""
    texts = [(turn.role, "".join(filter(None, turn.parts))) for turn in turns]
    messages = [{"role": role, "content": text} for role, text in texts if text.strip()]
    return api.calls(model, messages, images) if images or texts[-1][1].strip() else []
