"""MODEL as a Hub id, against a stand-in Hub on loopback."""

import hashlib
import json
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

FIND = """
import sys
from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
try:
    found = open_or_download_checkpoint(sys.argv[1])
except GuardevalError as error:
    sys.exit(str(error))
names = sorted(path.name for path in found.folder.iterdir())
print(found.revision, found.content_hash(True), *names)
"""
DOWNLOAD = """
from guardeval.benchmarks.sources.hub import download_file
print(download_file("a/model", "model.safetensors", "main").read_text())
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        state = self.server.state
        state["asked"] += 1
        files = {"config.json": b"{}", "model.safetensors": state["weights"], "onnx/a.json": b""}
        files |= state["more_files"]
        commit = hashlib.sha1(state["weights"]).hexdigest()
        address = f"http://127.0.0.1:{self.server.server_port}"
        if state["hangs"]:
            state["hangs"].wait()
        elif self.path == "/token":
            storage = {"X-Xet-Cas-Url": address, "X-Xet-Access-Token": "any"}
            self.reply(200, b"{}", storage | {"X-Xet-Token-Expiration": int(time.time()) + 3600})
        elif "/reconstructions/" in self.path:
            state["xet_asked"] = True
            self.reply(state["xet"], b"", {})
        elif self.command == "GET" and state["limited"] and state["limited"][0] in self.path:
            state["limited"].pop(0)
            self.reply(429, b"", {"RateLimit": '"api";r=0;t=1'})
        elif "a/model" not in self.path:
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif found := re.search(r"/resolve/\w+/(.+)", self.path):
            content = files[found[1]]
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
            if state["xet"] and found[1].endswith("safetensors"):
                headers |= {"X-Xet-Hash": "c" * 64, "X-Xet-Refresh-Route": f"{address}/token"}
            gate = (403, b"", {"X-Error-Code": "GatedRepo"})
            self.reply(*(gate if state["gated"] else (200, content, headers)))
        elif "/tree/" in self.path:
            tree = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(body),
                    "oid": hashlib.sha1(body).hexdigest(),
                }
                for name, body in files.items()
            ]
            self.reply(200, json.dumps(tree).encode(), {})
        else:
            self.reply(200, json.dumps({"id": "a/model", "sha": commit}).encode(), {})

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.state = {"weights": b"one", "gated": False, "hangs": None, "asked": 0}
    server.state |= {"xet": None, "limited": [], "more_files": {}}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_HUB_DISABLE_XET"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_MAX_ATTEMPTS", "0")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    yield server.state
    server.shutdown()


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def find(model="a/model"):
    done = run(FIND, model)
    return done.stdout.split() or done.stderr.splitlines()[-1]


def test_new_weights_under_the_same_name_are_fetched_and_have_another_identity(hub):
    before = find()
    hub["weights"] = b"two"
    after = find()
    assert before[2:] == after[2:] == ["config.json", "model.safetensors"]
    assert before[0] != after[0]
    assert before[1] != after[1]


def test_a_repository_with_an_adapter_in_a_subfolder_is_not_taken_for_its_base(hub):
    hub["more_files"] = {"lora_adapter/adapter_config.json": b"{}"}
    assert "a/model has a LoRA adapter in lora_adapter/" in find()


@pytest.mark.slow
def test_a_cached_model_needs_no_hub(hub, monkeypatch):
    online = find()
    hub["hangs"] = threading.Event()
    assert find() == online
    hub["hangs"].set()
    hub["asked"] = 0
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert find() == online
    assert "run once where there is a network" in find("a/other")
    assert hub["asked"] == 0


def test_a_cache_that_another_program_left_partial_is_completed(hub, tmp_path):
    whole = find()
    for path in [*tmp_path.glob("**/trees/*"), *tmp_path.glob("**/model.safetensors")]:
        path.unlink()
    assert find() == whole


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "status", "printed"), [(FIND, 503, "model.safetensors"), (DOWNLOAD, 429, "one")]
)
def test_a_download_over_xet_is_tried_again_after_the_named_wait(hub, script, status, printed):
    hub |= {"xet": status, "limited": ["model.safetensors"]}
    done = run(script, "a/model")
    assert printed in done.stdout.split(), done.stderr
    assert hub["xet_asked"]
    assert "Waiting 2.0s" in done.stderr


def test_a_rate_limited_listing_is_tried_again_after_the_named_wait(hub):
    hub["limited"] = ["/revision/"]
    done = run(FIND, "a/model")
    assert "model.safetensors" in done.stdout, done.stderr
    assert "trying again in 2 s" in done.stderr


def test_a_mistyped_model_and_a_gated_one_get_their_fix(hub):
    assert "check the spelling" in find("a/modle")
    hub["gated"] = True
    assert "accept its terms" in find()
