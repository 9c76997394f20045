"""Where requests go, and which key may go with them."""

import re
from contextlib import suppress
from dataclasses import dataclass

import httpx2

from guardeval.errors import GuardevalError
from guardeval.models.served.providers import PROVIDERS, Provider, environment_variable

SERVER_KEY = "GUARDEVAL_API_KEY"  # the only key that goes to whichever server is named


@dataclass(frozen=True)
class Endpoint:
    url: httpx2.URL  # the base of every route, with any user name and password
    key_variable: str = SERVER_KEY  # its name: the key is read when a connection opens
    key_header: str | None = None  # None for a bearer token

    @property
    def url_without_login(self) -> str:
        """The URL in one spelling and with no login, so that it can be shown and stored."""
        host = "127.0.0.1" if self.url.host == "localhost" else self.url.host
        return str(self.url.copy_with(userinfo=b"", host=host))

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", self.url.host))

    def may_be_same_self_hosted_server(self, address: str) -> bool:
        """Tell whether both look self-hosted: plain HTTP with a port, and the same path."""
        urls = self.url, parse_base_url(address)
        return all(url.scheme == "http" and url.port and url.path == self.url.path for url in urls)

    def api_key(self) -> str:
        key = environment_variable(self.key_variable)
        if not (key.isascii() and key.isprintable()):
            raise GuardevalError(
                f"{self.key_variable} contains a character that no API key has: set it again."
            )
        if not key and self.key_variable != SERVER_KEY:
            raise GuardevalError(
                f"{self.url_without_login} needs a key: put it in {self.key_variable}."
            )
        return key


def find_endpoint(server: str | None, provider: Provider | None = None) -> Endpoint:
    """Give --server if there is one, and else the provider's own address."""
    if server:
        url = parse_base_url(server)
        key_variable = (
            SERVER_KEY if environment_variable(SERVER_KEY) else _api_key_variable_for_url(url)
        )
    elif provider is None:
        raise GuardevalError("The model has no address: add --server URL.")
    elif provider.address:
        url = parse_base_url(provider.address, provider.address_variable)
        key_variable = provider.key_variable
    else:
        raise GuardevalError(
            f"The API has no address: set {provider.address_variable} to your resource's endpoint."
        )
    if provider and provider.base_path:
        root = url.path.removesuffix("/v1").removesuffix(provider.base_path)
        url = url.copy_with(path=root + provider.base_path)
    return Endpoint(url, key_variable, provider.key_header if provider else None)


def parse_base_url(address: str, source: str = "--server") -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(address.strip())
        if url.scheme in ("http", "https") and url.host:
            path = re.sub("(/chat)?(/completions|/moderations)?$", "", url.path.rstrip("/"))
            return url.copy_with(path=path or "/v1", query=None, fragment=None)
    raise GuardevalError(f"{source} is not an address: write it as http://HOST:PORT.")


def _api_key_variable_for_url(url: httpx2.URL) -> str:
    """A provider's key goes only to its own scheme, host and port."""
    for provider in PROVIDERS.values():
        if provider.address and environment_variable(provider.key_variable):
            with suppress(GuardevalError):
                own = parse_base_url(provider.address)
                if (own.scheme, own.netloc) == (url.scheme, url.netloc):
                    return provider.key_variable
    return SERVER_KEY
