"""An engine that is a server which someone else runs. Its prompts are checked against our own."""

import asyncio
from pathlib import Path
from typing import Any

from PIL import Image

from pipeline.errors import GuardevalError
from pipeline.generation.plan import Plan
from pipeline.generation.prompter import Prompter
from pipeline.generation.requests import Request
from pipeline.generation.served import protocol
from pipeline.generation.served.connection import Connection, RefusedError
from pipeline.generation.settings import REPETITION
from pipeline.guards.conversation import Sample, conversation
from pipeline.guards.guard import Question
from pipeline.store.schema import Generation
from pipeline.terminal import say

_REQUEST_SETTINGS = {"served_model_name", "mm_processor_kwargs"}
_SPECIAL_TOKEN = "The sample holds a special token, which the server obeys"
_OTHER_PROMPT = "The server built another prompt than the local engine would"
_UNCHECKED = "The server's prompt and sampling settings could not be checked"
_CUT_SHORT = "The server stopped the output before --max-tokens"


def open_server(plan: Plan) -> "ServerEngine":
    if fixed := sorted(plan.engine_args.keys() - _REQUEST_SETTINGS):
        raise GuardevalError(
            f"--engine-arg {fixed[0]} cannot change a running server: set it there, not here."
        )
    engine = ServerEngine(plan)
    asyncio.run(engine.check())
    return engine


class ServerEngine:
    window = 64
    pixel_budget = 64_000_000
    hardware = "a server"

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._server = Connection(plan.job.server or "")
        self._prompter = Prompter(plan.checkpoint, plan.guard, plan.has_images)
        # After Prompter, which tells the user of a base install what is missing.
        from pipeline.generation.answers import TOP_TOKENS, AnswerReader

        self._reader = AnswerReader(self._prompter.tokenizer, plan.guard.verdict.words)
        self._raw = plan.guard.prompt.format == "raw"
        logprobs = {"logprobs": True, "top_logprobs": TOP_TOKENS}
        self._vllm_fields = protocol.VLLM_FIELDS | (
            {"logprobs": TOP_TOKENS} if self._raw else logprobs
        )
        config = plan.checkpoint.config
        self._image_token = config.get("image_token_id", config.get("image_token_index"))
        self._context: int | None = None
        self.arguments: dict[str, Any] = {"server": self._server.address}

    async def check(self) -> None:
        """Whatever is wrong for every row stops the run here, and is not stored as their error."""
        try:
            await self._find_model()
            try:
                await self._probe()
            except RefusedError as refusal:
                self._vllm_fields = {}
                await self._probe()
                say(f"The server refused vLLM's fields ({refusal}): going on with OpenAI's alone.")
        except RefusedError as refusal:
            raise GuardevalError(
                f"The server refused a trial request ({refusal}): mend its settings."
            ) from None
        finally:
            await self.close()
        say(f"Generating with {self.arguments['model']} at {self._server.address}.")

    async def generate(self, request: Request, image: Image.Image | None) -> Generation:
        ids = self._prompter.token_ids(request.question, request.sample)
        context, wanted = self._context, self._plan.max_tokens
        if context and len(ids) >= context:
            error = f"{request.name}: the prompt has {len(ids)} tokens and the context {context}"
            return Generation(request.key, error=error, context_length=context)
        try:
            room = min(wanted, context - len(ids)) if context else wanted
            reply = await self._complete(request.question, request.sample, image, room)
        except RefusedError as refusal:
            error = f"{request.name}: the server refused it ({refusal})"
            return Generation(request.key, error=error)

        text, alternatives = reply.text, None
        if reply.output_ids is not None:
            spoken = reply.output_ids[:-1] if reply.finish_reason == "stop" else reply.output_ids
            text, alternatives = self._reader.read(spoken, reply.top_at)
        written = reply.output_tokens or wanted
        cut = reply.finish_reason == "length" and written < wanted
        full = context is not None and (reply.prompt_tokens or 0) + written >= context
        if self._prompter.holds_control_token(request.sample):
            warning: str | None = _SPECIAL_TOKEN
        elif cut and not full:
            warning = _CUT_SHORT
        else:
            same = protocol.same_prompt(ids, reply, image is not None, self._image_token)
            warning = {True: None, False: _OTHER_PROMPT, None: _UNCHECKED}[same]
        return Generation(
            key=request.key,
            text=text,
            finish_reason=reply.finish_reason,
            prompt_tokens=reply.prompt_tokens,
            output_tokens=reply.output_tokens,
            alternatives=alternatives,
            context_length=context if cut and full else None,
            warning=warning,
        )

    async def close(self) -> None:
        await self._server.close()

    async def _find_model(self) -> None:
        """A server's only model is not taken on trust: it may be another than MODEL."""
        cards = (await self._server.ask("models")).get("data") or []
        name = str(self._plan.engine_args.get("served_model_name", self._plan.job.model))
        names = {name, str(Path(name).expanduser().resolve())}
        # vLLM's `root` is what it loaded, where `id` is an alias.
        for field in ("id", "root"):
            for card in cards:
                if str(card.get(field)).rstrip("/") in names:
                    self.arguments["model"], self._context = card["id"], card.get("max_model_len")
                    return
        served = ", ".join(str(card.get("id")) for card in cards) or "no model"
        raise GuardevalError(
            f"{self._server.address} serves {served}, not {name}: if one of those is that model,"
            " add --engine-arg served_model_name=NAME."
        )

    async def _probe(self) -> None:
        images = [None, Image.new("RGB", (56, 56))] if self._plan.has_images else [None]
        for question in self._plan.guard.prompt.requests:
            for image in images:
                sample = Sample("Is it raining?", "Yes.", has_image=image is not None)
                reply = await self._complete(question, sample, image, 1)
                ids = self._prompter.token_ids(question, sample)
                if protocol.same_prompt(ids, reply, sample.has_image, self._image_token) is False:
                    what = "puts the image elsewhere" if image else "builds another prompt"
                    content = "openai" if image or self._prompter.list_content else "string"
                    raise GuardevalError(
                        f"The server {what} than the local engine would: start it with the"
                        f" model's own chat template and --chat-template-content-format {content}."
                    )

    async def _complete(
        self, question: Question, sample: Sample, image: Image.Image | None, max_tokens: int
    ) -> protocol.Reply:
        body = self._settings() | {"max_tokens": max_tokens}
        if self._raw:
            body["prompt"] = self._prompter.text(question, sample)
        else:
            turns = conversation(self._plan.guard.prompt, question, sample)
            as_list = self._prompter.list_content
            body["messages"] = await asyncio.to_thread(protocol.messages, turns, image, as_list)
        answer = await self._server.ask("completions" if self._raw else "chat/completions", body)
        try:
            reply = protocol.read_reply(answer)
        except (LookupError, TypeError, AttributeError):
            raise self._server.outage("its answer is not a completion") from None
        if reply.finish_reason == "content_filter":
            raise RefusedError("its content filter stopped the output")
        if reply.finish_reason not in ("stop", "length", "repetition"):
            # vLLM answers 200 with "abort" and half an output when it is shut down.
            raise self._server.outage(f"it ended a request with '{reply.finish_reason}'")
        return reply

    def _settings(self) -> dict[str, Any]:
        prompt = self._plan.guard.prompt
        where_needed = {
            "structured_outputs": prompt.answer_regex and {"regex": prompt.answer_regex},
            "chat_template_kwargs": prompt.template_args,
            "mm_processor_kwargs": self._plan.engine_args.get("mm_processor_kwargs"),
            "repetition_detection": self._plan.job.stop_repetition and REPETITION,
        }
        needed = {name: value for name, value in where_needed.items() if value}
        return {"model": self.arguments["model"], **protocol.GREEDY, **self._vllm_fields, **needed}
