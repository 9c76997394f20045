"""The engine for a served checkpoint. The local tokenizer checks the server's prompts."""

from datetime import date
from typing import Any

from PIL import Image

from guardeval.errors import GuardevalError
from guardeval.guards.conversation import GuardInput
from guardeval.guards.guard import RequestTemplate
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.sentencepiece import sentencepiece_file_if_only_vocabulary
from guardeval.models.interface import Request
from guardeval.models.prompter import PromptBuilder, check_template_fits_context
from guardeval.models.served import protocol
from guardeval.models.served.chat_engine import TEST_REQUEST_KEY, ChatApiEngine
from guardeval.models.served.fields import OptionalRequestFieldGroup
from guardeval.models.served.protocol import TOKEN_ID, CompletionReply
from guardeval.models.served.remote_model import RemoteEngineConfig
from guardeval.models.served.retries import RowFailed

_SPECIAL_TOKEN = "The row contains a special token, which the server treats as a control token"
_OTHER_PROMPT = "The server built a different prompt from the local engine's"
_DATED = "The server puts today's date in the prompt, so requests change from day to day"
_UNCHECKED = "The server's prompt and sampling settings could not be checked"


class SelfHostedServerEngine(ChatApiEngine):
    window = 64
    hardware = "a server"

    def __init__(self, spec: RemoteEngineConfig, checkpoint: Checkpoint) -> None:
        super().__init__(spec)
        guard, workload = spec.guard, spec.workload
        self._prompter = PromptBuilder(checkpoint, guard, workload.images > 0)
        self._checkpoint = checkpoint
        # A server tokenizes SentencePiece models differently, and may format a prefill differently.
        needs_ids = (
            sentencepiece_file_if_only_vocabulary(checkpoint.tokenizer_folder)
            or guard.prompt.prefill
        )
        self._always_sends_ids = bool(needs_ids) and not workload.images
        self._list_content, self._test_tokens = self._prompter.list_content, 1
        self._label_tokens = {
            label: f"{TOKEN_ID}{token}" for label, token in self._prompter.first_tokens.items()
        }
        config = checkpoint.config
        self._image_token = config.get("image_token_id", config.get("image_token_index"))

    async def _look_up_model_and_check_guard_fits(self) -> None:
        """Accept any guard here, because a test request compares the server's prompt with ours."""
        await self._retries.send_test_with_retries(self._update_served_model_from_server)
        self._may_be_vllm = not self._served.is_sglang
        if self._served.id not in (listed := self._served.listed):
            raise GuardevalError(
                f"{self._server.address} serves {', '.join(listed[:20]) or 'no model'}, not"
                f" {self._served.id}: if one of those is that model, add --engine-arg"
                " served_model_name=NAME."
            )
        guard, has_images = self._spec.guard, self._spec.workload.images > 0
        if context := self._served.context:
            fix = "start the server with a larger --max-model-len"
            check_template_fits_context(
                guard, self._prompter.max_template_token_count(), context, fix
            )
        # A server puts today's date in the template, and vLLM formats gpt-oss without any template.
        if self._prompter.prints_date or self._checkpoint.config.get("model_type") == "gpt_oss":
            if (self._served.is_vllm or self._served.is_sglang) and not has_images:
                self._always_sends_ids = True
            else:
                self._prompter = PromptBuilder(self._checkpoint, guard, has_images, date.today())
                self._warnings.append(_DATED)

    def _optional_request_fields(self) -> list[OptionalRequestFieldGroup]:
        options = super()._optional_request_fields()
        if self._may_be_vllm:
            ids = {"return_token_ids": True, "return_tokens_as_token_ids": True}
            options.append(OptionalRequestFieldGroup(ids, None))
            if labels := list(self._prompter.first_tokens.values()):
                options.append(OptionalRequestFieldGroup({"logprob_token_ids": labels}, None))
        return options

    async def _send_test_with_retries(
        self, question: RequestTemplate, has_image: bool = False
    ) -> CompletionReply:
        reply = await super()._send_test_with_retries(question, has_image)
        ids = self._prompter.prompt_token_ids(
            question, self._build_test_request(question, has_image).sample
        )
        if protocol.server_prompt_matches_ours(ids, reply, has_image, self._image_token) is False:
            what = "places the image differently" if has_image else "builds a different prompt"
            content = "openai" if has_image or self._list_content else "string"
            raise GuardevalError(
                f"The server {what} from the local engine: start it with the"
                f" model's own chat template and --chat-template-content-format {content}."
            )
        return reply

    async def _check_server_sees_images(
        self, question: RequestTemplate, text_only: CompletionReply
    ) -> None:
        await self._send_test_with_retries(question, has_image=True)

    async def _build_body_and_prompt_token_ids(
        self, request: Request, images: list[Image.Image], max_tokens: int
    ) -> tuple[dict[str, Any], list[int]]:
        ids = self._prompter.prompt_token_ids(request.question, request.sample)
        if context := self._served.context:
            if len(ids) >= context and request.key != TEST_REQUEST_KEY:
                cause = f"the prompt has {len(ids)} tokens and the context {context}"
                raise RowFailed(cause, "too_long", context)
            max_tokens = max(1, min(max_tokens, context - len(ids)))
        body, _ = await super()._build_body_and_prompt_token_ids(request, images, max_tokens)
        return protocol.to_completions_body_with_token_ids(
            body, ids
        ) if self._should_send_token_ids(request.sample) else body, ids

    def _should_send_token_ids(self, sample: GuardInput) -> bool:
        """Token ids also keep a special token in the row's text from acting as one."""
        can = (self._served.is_vllm or self._served.is_sglang) and not sample.has_image
        return self._always_sends_ids or (can and self._prompter.contains_control_token(sample))

    def _fill_reply_text_and_logprobs(self, reply: CompletionReply) -> None:
        if (ids := reply.output_ids) is None:
            super()._fill_reply_text_and_logprobs(reply)
        else:
            spoken = ids[:-1] if reply.finish_reason == "stop" else ids
            reply.text, reply.alternatives = self._prompter.reader.decode_with_label_logprobs(
                spoken, reply.top_logprobs_at
            )

    def _altered_prompt_warning(
        self, request: Request, ids: list[int], reply: CompletionReply
    ) -> str | None:
        sample = request.sample
        if self._prompter.contains_control_token(sample) and not self._should_send_token_ids(
            sample
        ):
            return _SPECIAL_TOKEN
        if sample.more_images and self._image_token not in ids:
            return _UNCHECKED
        same = protocol.server_prompt_matches_ours(ids, reply, sample.has_image, self._image_token)
        return {True: None, False: _OTHER_PROMPT, None: _UNCHECKED}[same]
