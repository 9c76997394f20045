"""Whether a name stands for a hosted or served model, and of which kind."""

from pathlib import Path
from typing import NamedTuple

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from guardeval.errors import GuardevalError
from guardeval.models.interface import Model
from guardeval.models.served.chat_model import ChatApiModel
from guardeval.models.served.model import SelfHostedServerModel
from guardeval.models.served.moderation import ModerationModel
from guardeval.models.served.moderation_apis import ModerationApi
from guardeval.models.served.providers import PROVIDERS
from guardeval.models.setup import EngineOptions

_ANY_PROVIDER = "api"


class HostedModelName(NamedTuple):
    provider: str | None  # None after `api:`
    model: str  # its name at the server
    moderation: ModerationApi | None  # None for a chat model


def is_hosted(name: str) -> bool:
    """Tell whether the name is PROVIDER:NAME, which no Hub id is."""
    prefix, colon, _ = name.partition(":")
    return bool(colon) and prefix.lower() in (*PROVIDERS, _ANY_PROVIDER)


def parse_hosted_name(name: str) -> HostedModelName:
    prefix, _, model = name.partition(":")
    provider = prefix.lower()
    if not model:
        raise GuardevalError(f"{name} names no model: put its name after the colon.")
    if provider == _ANY_PROVIDER:
        return HostedModelName(None, model, None)
    api = PROVIDERS[provider].moderation
    if api.only_model not in (None, model):
        raise GuardevalError(
            f"There is no model {provider}:{model}: name {provider}:{api.only_model}, or for a chat"
            f" model, api:{model} with --server."
        )
    return HostedModelName(
        provider, model, api if api.only_model or "moderation" in model else None
    )


def remote_model_or_none(name: str, guard: str | None, setup: EngineOptions) -> Model | None:
    if is_hosted(name):
        provider, model, moderation = parse_hosted_name(name)
        if moderation:
            return ModerationModel(provider, model, moderation, guard, setup)
        return ChatApiModel(provider, model, guard, setup)
    if not setup.server:
        return None
    if _looks_like_folder_or_hub_id(name):
        return SelfHostedServerModel(name, guard, setup)
    return ChatApiModel(None, name, guard, setup)


def _looks_like_folder_or_hub_id(name: str) -> bool:
    if "/" in name or Path(name).expanduser().is_dir():
        return True
    try:  # a few old Hub ids have no owner
        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    except HFValidationError:
        return False
