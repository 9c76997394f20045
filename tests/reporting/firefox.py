"""Drives an installed Firefox over WebDriver BiDi, as Playwright can drive only its own build."""

import itertools
import json
import re
import subprocess
import time
from contextlib import contextmanager

from websockets.sync.client import connect

_OFFLINE = {"network.dns.disabled": True, "network.manage-offline-status": False}


class Tab:
    def __init__(self, socket, downloads):
        self._downloads = downloads
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self._context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=120))).get("id") != number:
            self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def visit(self, address, width=1280):
        size = {"width": width, "height": 720}
        for url in ("about:blank", address):
            self.call("browsingContext.navigate", context=self._context, url=url, wait="complete")
            self.call("browsingContext.setViewport", context=self._context, viewport=size)

    def evaluate(self, expression):
        done = self.call(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])

    def expect(self, expression, value=True):
        deadline = time.monotonic() + 30
        while (found := self.evaluate(expression)) != value and time.monotonic() < deadline:
            time.sleep(0.05)
        assert found == value, expression

    def point_at(self, selector, click=False):
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f'{element}.scrollIntoView({{block: "center"}})')
        box = self.evaluate(f"{element}.getClientRects()[0]")
        x, y = round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)
        steps = [{"type": "pointerMove", "x": x, "y": y}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") if click]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self.call("input.performActions", context=self._context, actions=[mouse])

    def click(self, selector):
        self.point_at(selector, click=True)

    def download(self, selector):
        """Click, and wait for the one file that this saves."""
        self.click(selector)
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            files = list(self._downloads.iterdir())
            if len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size:
                return files[0]
            time.sleep(0.1)
        raise TimeoutError("Firefox saved no file")


@contextmanager
def firefox_tab(program, profile):
    """Start Firefox with a profile of its own. It listens on loopback, and resolves no name."""
    downloads = profile / "downloads"
    downloads.mkdir()
    chosen = _OFFLINE | {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    preferences = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in chosen.items())
    (profile / "user.js").write_text("\n".join(preferences))
    command = [program, "--headless", "--no-remote", "--profile", profile]
    with (profile / "log").open("w") as log:
        process = subprocess.Popen([*command, "--remote-debugging-port=0"], stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not (found := re.search(r"ws://127\.0\.0\.1:\d+\b", (profile / "log").read_text())):
            assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.1)
        with connect(f"{found[0]}/session", proxy=None) as socket:
            yield Tab(socket, downloads)
    finally:
        process.terminate()
        process.wait()
