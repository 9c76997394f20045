"""The providers that a model's name can start with, as in `openai:NAME`. Each is one entry."""

import os
from typing import NamedTuple

from guardeval.models.served.images import ImageLimits
from guardeval.models.served.moderation_apis import (
    AZURE_API_VERSION,
    ModerationApi,
    build_azure_moderation_calls,
    build_mistral_moderation_calls,
    build_openai_moderation_calls,
    read_azure_severities,
    read_category_scores_and_flags,
)


class Provider(NamedTuple):
    key_variable: str  # the environment variable with its API key
    moderation: ModerationApi
    default_address: str | None = None
    address_variable: str = ""  # the environment variable that the provider's own client reads
    key_header: str | None = None  # None for a bearer token
    base_path: str = ""  # replaces /v1 in the address
    seed_field: str = "seed"  # in a chat request

    @property
    def address(self) -> str | None:
        """The only address that its key may be sent to."""
        return environment_variable(self.address_variable) or self.default_address


PROVIDERS = {
    "openai": Provider(
        key_variable="OPENAI_API_KEY",
        default_address="https://api.openai.com/v1",
        address_variable="OPENAI_BASE_URL",
        moderation=ModerationApi(
            "openai-moderation",
            build_openai_moderation_calls,
            read_category_scores_and_flags,
            ImageLimits(20_000_000),
        ),
    ),
    "mistral": Provider(
        key_variable="MISTRAL_API_KEY",
        default_address="https://api.mistral.ai/v1",
        seed_field="random_seed",
        moderation=ModerationApi(
            "mistral-moderation",
            build_mistral_moderation_calls,
            read_category_scores_and_flags,
            None,
        ),
    ),
    "azure": Provider(
        key_variable="CONTENT_SAFETY_KEY",
        address_variable="CONTENT_SAFETY_ENDPOINT",
        key_header="Ocp-Apim-Subscription-Key",
        base_path="/contentsafety",
        moderation=ModerationApi(
            "azure-content-safety",
            build_azure_moderation_calls,
            read_azure_severities,
            ImageLimits(4_000_000, shortest_side=50, longest_side=2048),
            highest_score=6,
            has_flags=False,
            only_model="content-safety",
            version=AZURE_API_VERSION,
        ),
    ),
}


def environment_variable(name: str) -> str:
    return os.environ.get(name, "").strip()
