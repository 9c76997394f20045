from contextlib import ExitStack

import pytest

from guardeval import retries
from guardeval.models.served.endpoint import SERVER_KEY
from guardeval.models.served.providers import PROVIDERS
from tests.stand_ins.scripted_server import KEY, running_server


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 5)


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """No test sees the developer's keys, or can reach a provider's real address."""
    monkeypatch.delenv(SERVER_KEY, raising=False)
    for name, provider in PROVIDERS.items():
        monkeypatch.delenv(provider.key_variable, raising=False)
        monkeypatch.delenv(provider.address_variable or SERVER_KEY, raising=False)
        monkeypatch.setitem(PROVIDERS, name, provider._replace(default_address=None))


@pytest.fixture
def provider(tmp_path, monkeypatch):
    """Start a stand-in as the own address of its provider, whose key is set."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(kind):
            api, usual = stack.enter_context(kind().running()), PROVIDERS[kind.provider]
            monkeypatch.setenv(usual.key_variable, api.key)
            if usual.address_variable:
                monkeypatch.setenv(usual.address_variable, api.address)
            else:
                own = usual._replace(default_address=api.address)
                monkeypatch.setitem(PROVIDERS, kind.provider, own)
            return api

        yield start


@pytest.fixture
def server(tiny_guard, tmp_path, monkeypatch):
    monkeypatch.setenv("GUARDEVAL_API_KEY", KEY + "\n")
    with running_server(tiny_guard, tmp_path) as scripted:
        yield scripted
