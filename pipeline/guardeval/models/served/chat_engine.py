"""The engine for a model behind an OpenAI-compatible API. It needs no tokenizer."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from PIL import Image

from guardeval.errors import GuardevalError
from guardeval.guards.conversation import GuardInput, build_chat_messages
from guardeval.guards.guard import RequestTemplate
from guardeval.models.interface import REPETITION, Request
from guardeval.models.served import fields, protocol
from guardeval.models.served.connection import RequestFailed, RequestRefused
from guardeval.models.served.cut_prompts import PROMPT_CUT, TruncationDetector
from guardeval.models.served.protocol import CompletionReply
from guardeval.models.served.remote_engine import RemoteEngine
from guardeval.models.served.remote_model import RemoteEngineConfig
from guardeval.models.served.reply_json import COMPLETION, parse_top_token_logprobs
from guardeval.models.served.text_logprobs import (
    first_token_label_logprobs,
    top_tokens_at_label_words,
)
from guardeval.store.schema import Generation
from guardeval.terminal import say

TEST_REQUEST_KEY = "0"
_CUT_SHORT = "The server stopped the output before --max-tokens"
_UPPER_BOUND = "A label was not in the server's top_logprobs, so its probability is an upper bound"
_NO_TEMPLATE_ARGS = "The server may not have applied the guard's template_args"
_TEXT_ONLY = "if the model takes text only, add --engine-arg images=false"
_NO_IMAGE_TOKENS = f"The server counted no tokens for an image, and may ignore them: {_TEXT_ONLY}"


class ChatApiEngine(RemoteEngine):
    window = 16
    hardware = "a hosted model"
    seed_field = "seed"

    def __init__(self, spec: RemoteEngineConfig) -> None:
        super().__init__(spec)
        guard, decoding, self._prompt = spec.guard, spec.decoding, spec.guard.prompt
        self._is_chat = guard.prompt.format == "chat"
        self._list_content = guard.prompt.content == "list"
        self._max_tokens = 1 if guard.prompt.first_token else decoding.max_tokens
        # OpenAI's reasoning models answer a small limit with an error.
        self._test_tokens, self._limit_field = self._max_tokens, "max_tokens"
        self._label_tokens = {label: label for label in guard.prompt.first_token}
        self._options: list[fields.OptionalRequestFieldGroup] = []
        self._truncation = TruncationDetector()
        # These change what an answer means, so the run stops if the server refuses them.
        self._required = dict(spec.fields)
        if decoding.temperature:
            self._required["temperature"] = decoding.temperature
        if decoding.stop_repetition:
            self._required["repetition_detection"] = REPETITION

    async def _send_and_read_generation(
        self, request: Request, images: list[Image.Image]
    ) -> Generation:
        limit = request.max_tokens or self._max_tokens
        body, ids = await self._build_body_and_prompt_token_ids(request, images, limit)
        control = partial(self._send_test_request, request.question, bool(images), self._max_tokens)
        send = partial(self._post_completion_request, body)
        reply = await self._retries.send_row_with_retries(
            request.display_name, send, bool(images), control
        )

        written, context = reply.output_tokens or limit, self._served.context
        cut = reply.finish_reason == "length" and written < limit
        full = context is not None and (reply.prompt_tokens or 0) + written >= context
        warning = (
            _CUT_SHORT if cut and not full else self._altered_prompt_warning(request, ids, reply)
        )
        prompt_cut = self._truncation.was_prompt_truncated(request.turns, reply.prompt_tokens)
        scores, is_exact = first_token_label_logprobs(reply.first_top, self._label_tokens)
        return Generation(
            key=request.key,
            text=reply.text,
            finish_reason="stop" if self._label_tokens else reply.finish_reason,
            prompt_tokens=reply.prompt_tokens,
            output_tokens=reply.output_tokens,
            alternatives=reply.alternatives,
            scores=scores,
            context_length=reply.prompt_tokens if prompt_cut else context if cut and full else None,
            changes=(PROMPT_CUT,) if prompt_cut else (),
            warning=self._join_with_engine_warnings(
                warning, _UPPER_BOUND if scores and not is_exact else None
            ),
            seconds=reply.seconds,
        )

    async def _send_test_requests(self) -> None:
        await self._look_up_model_and_check_guard_fits()
        if self._spec.decoding.stop_repetition and not self._may_be_vllm:
            raise GuardevalError("This server would ignore --stop-repetition: leave it out.")
        reply = await self._negotiate_fields_and_get_test_reply()
        # A server may list no alternative to a token that is certain, such as a leading newline.
        positions = reply.token_logprobs[: 1 if self._label_tokens else None]
        if not any(len(parse_top_token_logprobs(each)) > 1 for each in positions):
            if self._label_tokens:
                raise GuardevalError(
                    f"{self._server.address} gives no top_logprobs for {self._served.id}, and the"
                    " guard reads its verdict from them: pass a --guard that reads text."
                )
            self._warnings.append(fields.NO_LOGPROBS)
        # Other servers may accept vLLM's fields and ignore them.
        is_known = self._served.is_vllm or self._served.is_sglang or reply.output_ids is not None
        if self._prompt.answer_regex and not is_known:
            self._warnings.append(fields.NO_PATTERN)

        for index, question in enumerate(self._prompt.requests):
            text_only = await self._send_test_with_retries(question) if index else reply
            if self._spec.workload.images:
                await self._check_server_sees_images(question, text_only)

    async def _look_up_model_and_check_guard_fits(self) -> None:
        """Look the model up in the server's list, and refuse a guard that it may format wrongly."""
        with suppress(RequestFailed, GuardevalError):  # listing models may be absent or forbidden
            await self._update_served_model_from_server()
        served = self._served
        served.check_loaded_model_unchanged()
        self.arguments["loaded"], self._may_be_vllm = served.root, served.is_vllm
        if served.listed and not any(served.id in each for each in served.listed):
            self._warnings.append(f"The server does not list {served.id}")
        if served.is_vllm or served.is_sglang or not self._is_chat:
            return
        if self._prompt.prefill:
            raise GuardevalError(
                "The guard prefills the model's answer, and only vLLM and SGLang are known to"
                " support that: use a guard file with no prompt.prefill."
            )
        if self._prompt.template_args:
            self._warnings.append(_NO_TEMPLATE_ARGS)

    async def _update_served_model_from_server(self) -> None:
        listing, _ = await self._server.send_request("models")
        self._served = self._served_model_from_listing(listing.get("data"))

    def _optional_request_fields(self) -> list[fields.OptionalRequestFieldGroup]:
        is_sampled = bool(self._spec.decoding.temperature)
        options = fields.openai_optional_fields(self._is_chat, is_sampled, self.seed_field)
        if self._may_be_vllm or self._served.is_sglang:
            options += fields.vllm_sglang_optional_fields(self._prompt, self._served.is_sglang)
        return options

    async def _negotiate_fields_and_get_test_reply(self) -> CompletionReply:
        """Find out which optional request fields the server accepts, and keep those."""
        question = self._prompt.requests[0]
        wanted = self._options = self._optional_request_fields()
        with suppress(RequestRefused):
            return await self._send_test_with_retries(question)
        self._options = []
        reply = await self._send_test_with_retries(question)
        for option in wanted:
            self._options.append(option)
            try:
                reply = await self._send_test_with_retries(question)
            except RequestRefused as refusal:
                self._warnings.append(self._options.pop().warning_if_refused)
                say(f"The server refused {', '.join(option.fields)} ({refusal}).")
        return reply

    async def _send_test_with_retries(
        self, question: RequestTemplate, has_image: bool = False
    ) -> CompletionReply:
        test_request = partial(self._send_test_request, question, has_image, self._test_tokens)
        try:
            return await self._retries.send_test_with_retries(test_request)
        except RequestRefused as refusal:
            # Not sent first: servers that do not know it would write without any limit.
            if self._limit_field != "max_tokens" or "max_completion_tokens" not in str(refusal):
                raise
        self._limit_field = "max_completion_tokens"
        return await self._retries.send_test_with_retries(test_request)

    async def _check_server_sees_images(
        self, question: RequestTemplate, text_only: CompletionReply
    ) -> None:
        try:
            reply = await self._send_test_with_retries(question, has_image=True)
        except RequestRefused as refusal:
            raise GuardevalError(
                f"{self._served.id} refused a test image ({refusal}): {_TEXT_ONLY}."
            ) from None
        # Only a warning, as a provider may leave images out of its count. Splitting the text at
        # the image can add a token or two.
        if 0 < (reply.prompt_tokens or 0) <= (text_only.prompt_tokens or 0) + 2:
            self._warnings.append(_NO_IMAGE_TOKENS)

    async def _send_test_request(
        self, question: RequestTemplate, has_image: bool, max_tokens: int
    ) -> CompletionReply:
        images = [Image.new("RGB", (56, 56))] if has_image else []
        if context := self._served.context:  # leave room for the prompt and the image
            max_tokens = max(1, min(max_tokens, context // 8))
        body, _ = await self._build_body_and_prompt_token_ids(
            self._build_test_request(question, has_image), images, max_tokens
        )
        return await self._post_completion_request(body)

    def _build_test_request(self, question: RequestTemplate, has_image: bool) -> Request:
        sample = GuardInput("Is it raining?", "Yes.", has_image=has_image)
        turns = build_chat_messages(self._prompt, question, sample)
        return Request(TEST_REQUEST_KEY, turns, sample, question, "The test request", 0)

    async def _build_body_and_prompt_token_ids(
        self, request: Request, images: list[Image.Image], max_tokens: int
    ) -> tuple[dict[str, Any], list[int]]:
        """Also give the prompt's token ids, where an engine knows them."""
        body: dict[str, Any] = {"model": self._served.id, self._limit_field: max_tokens}
        for option in self._options:
            body |= option.fields
        if self.seed_field in body:
            body[self.seed_field] = request.sampling_seed
        build = partial(
            protocol.request_body_prompt_fields, self._prompt, request, images, self._list_content
        )
        body |= await asyncio.to_thread(build) if images else build()
        return body | self._required, []

    async def _post_completion_request(self, body: dict[str, Any]) -> CompletionReply:
        answer, seconds = await self._server.send_request(
            protocol.api_route_for_body(body), body, COMPLETION
        )
        try:
            reply = protocol.completion_reply_from_json(answer, seconds)
            if self._label_tokens and reply.token_logprobs:
                reply.first_top = parse_top_token_logprobs(reply.token_logprobs[0])
            self._fill_reply_text_and_logprobs(reply)
        except protocol.MALFORMED:
            raise RequestFailed("its answer is not a completion") from None
        self._served.check_reply_names_same_model(answer)
        return reply

    def _fill_reply_text_and_logprobs(self, reply: CompletionReply) -> None:
        """Set the reply's `text` and `alternatives`."""
        reply.text = self._prompt.prefill + reply.text
        if reply.token_logprobs:
            words = self._spec.guard.label_words
            reply.alternatives = top_tokens_at_label_words(words, reply.text, reply.token_logprobs)

    def _altered_prompt_warning(
        self, request: Request, ids: list[int], reply: CompletionReply
    ) -> str | None:
        return None
