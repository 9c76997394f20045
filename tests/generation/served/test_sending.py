"""Where keys and rows go, how fast, and what the user is told first."""

import time
from itertools import pairwise
from pathlib import Path

import pytest

from guardeval.errors import GuardevalError
from guardeval.models.served import moderation
from guardeval.models.served.endpoint import Endpoint, find_endpoint
from tests.generation.served.rows import EXCHANGES, judge
from tests.stand_ins.provider_apis import (
    AzureContentSafety,
    MistralModeration,
    OpenAiChat,
    OpenAiModeration,
)


@pytest.mark.parametrize("kind", [OpenAiChat, MistralModeration, AzureContentSafety])
def test_a_key_goes_to_its_own_address_and_is_stored_nowhere(provider, monkeypatch, capsys, kind):
    api = provider(kind)
    monkeypatch.setenv("GUARDEVAL_API_KEY", "secret-of-a-server")
    api.fault = lambda body: "dragon" in str(body) and (400, api.error(f"{api.key} may not"))
    assert "[key] may not" in judge(api.model)["error"][1]
    stored = b"".join(path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file())
    assert b"secret" not in stored and "secret" not in capsys.readouterr().err
    assert "secret-of-a-server" not in str(api.seen)

    monkeypatch.delenv("GUARDEVAL_API_KEY")
    assert judge(api.model, server=api.address)["predicted"][0] is False
    with kind().running() as other:
        with pytest.raises(GuardevalError, match="put a valid one in GUARDEVAL_API_KEY"):
            judge(api.model, server=other.address)
        assert "secret" not in str(other.seen)
        other.key = "secret-of-a-server"
        monkeypatch.setenv("GUARDEVAL_API_KEY", other.key)
        assert judge(api.model, server=other.address)["predicted"].to_list() == [False, True]


def test_the_environments_proxy_is_used_unless_the_host_is_exempt(provider, monkeypatch):
    api = provider(OpenAiModeration)
    with OpenAiModeration().running() as proxy:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(GuardevalError, match="HTTP 404"):  # it passes nothing on
            judge(api.model)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert judge(api.model)["predicted"].to_list() == [False, True]
    assert [each.path for each in proxy.seen] == [f"{api.address}/moderations"]


def test_a_request_that_hangs_is_tried_again(provider, monkeypatch):
    api = provider(OpenAiModeration)
    monkeypatch.setattr(moderation._ModerationEngine, "_timeout_seconds", 1)
    api.fault = lambda body: len(api.seen) == 2 and time.sleep(1.2)
    assert judge(api.model, window=1)["predicted"].to_list() == [False, True]
    assert len(api.seen) > 3


def test_a_redirect_is_not_followed(provider):
    api = provider(AzureContentSafety)
    with AzureContentSafety().running() as other:
        api.fault, api.reply_headers = lambda body: (307, {}), {"Location": other.address}
        with pytest.raises(GuardevalError, match="HTTP 307"):
            judge(api.model)
    assert not other.seen


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CONTENT_SAFETY_KEY", "", "needs a key: put it in CONTENT_SAFETY_KEY"),
        ("CONTENT_SAFETY_KEY", "wrong", "put a valid one in CONTENT_SAFETY_KEY"),
        ("CONTENT_SAFETY_KEY", "a\nb", "character that no API key has"),
        ("CONTENT_SAFETY_ENDPOINT", "", "set CONTENT_SAFETY_ENDPOINT to"),
        ("CONTENT_SAFETY_ENDPOINT", "mine", "CONTENT_SAFETY_ENDPOINT is not an address"),
    ],
)
def test_a_missing_or_wrong_variable_is_named(provider, monkeypatch, variable, value, message):
    api = provider(AzureContentSafety)
    monkeypatch.setenv(variable, value)
    with pytest.raises(GuardevalError, match=message):
        judge(api.model)
    assert "cat" not in str([each.body for each in api.seen])


def test_addresses_are_told_apart_by_scheme_host_and_port(monkeypatch):
    own = "https://one.example/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", own)
    monkeypatch.setenv("OPENAI_API_KEY", "a key")

    def gets_the_key(address):
        return find_endpoint(address).api_key() == "a key"

    assert gets_the_key("https://ONE.example:443/v1/moderations")
    others = [
        "http://one.example/v1",
        "https://one.example:8443",
        "https://one.example.two.example",
    ]
    assert not any(map(gets_the_key, [*others, "https://one.example@two.example"]))
    addresses = ["http://localhost:1", "http://[::1]:1", own]
    assert [find_endpoint(each).is_loopback for each in addresses] == [True, True, False]


def test_the_rows_that_will_leave_are_counted_before_the_first_request(
    provider, monkeypatch, capsys
):
    api, said = provider(OpenAiModeration), []
    monkeypatch.setattr(Endpoint, "is_loopback", False)
    api.fault = lambda body: said.append(capsys.readouterr().err)
    both = [row | {"prompt_label": "safe", "response_label": "safe"} for row in EXCHANGES]
    judge(api.model, both[:1])
    assert f"1 row will leave this machine for {api.address}" in said[0]
    said.clear()
    judge(api.model, [both[0], both[1], both[1] | {"prompt": "a dog"}])
    assert "1 row will leave" in said[0]  # the stored one, to check the model
    assert "2 rows will leave" in "".join(said)


def test_test_requests_and_retries_stay_under_the_rate_too(provider):
    api, gap = provider(OpenAiModeration), 0.05
    api.fault = lambda body: len(api.seen) in (3, 4) and (429, api.error("Slow down"))
    lines = judge(api.model, [{"prompt": f"cat {n}"} for n in range(8)], rate=60 / gap)
    times = [each.at for each in api.seen]
    assert len(times) == 11 and lines["error"].count() == 0
    # A busy machine delays single arrivals, and so shortens the gaps after them.
    assert sorted(b - a for a, b in pairwise(times))[5] > 0.8 * gap


def test_spent_credit_stops_the_run_at_once(provider):
    api = provider(OpenAiModeration)
    spent = {"error": {"message": "You exceeded your quota", "code": "insufficient_quota"}}
    api.fault = lambda body: (429, spent)
    with pytest.raises(GuardevalError, match="exceeded your quota"):
        judge(api.model)
    assert len(api.seen) == 1
