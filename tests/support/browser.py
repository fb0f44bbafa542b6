"""Headless Chromium, driven over its DevTools pipe, so that tests press real keys and see script errors.

with open_page(path) as page:
    page.press("ArrowRight")
    assert page.text("#name") == "plan"
"""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
# The protocol is on file descriptors 3 and 4.
_WITH_PIPE = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
_PATIENCE_SECONDS = 60


def find_chromium():
    if found := os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None):
        return found
    return pytest.skip("needs Chromium, on PATH or in $CHROMIUM")


@contextmanager
def open_page(path, width=1500, height=900, dark=False):
    """The page of a local file. The test fails if its script throws, or if it asks for any other file."""
    command = [*_WITH_PIPE, find_chromium(), *_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as process,
    ):
        try:
            page, address = Page(process), Path(path).resolve().as_uri()
            page.load(address, width, height, dark)
            yield page
            assert not page.seen("Runtime.exceptionThrown")
            requests = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
            assert [url for url in requests if not url.startswith("data:")] == [address]
        finally:
            process.terminate()


class Page:
    def __init__(self, process):
        self._process, self._unread, self._events, self._calls, self._session = process, b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def load(self, address, width, height, dark):
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self._events.clear()
        self.call("Page.navigate", url=address)
        while not self.seen("Page.loadEventFired"):
            self._events.append(self._receive())

    def evaluate(self, script):
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(n => n.textContent)"
        )

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def press(self, key):
        for type in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=type, key=key)

    def click(self, selector):
        node = f"document.querySelector({json.dumps(selector)})"
        box = self.evaluate(
            f"{node}.scrollIntoView({{block: 'nearest'}}); {node}.getBoundingClientRect().toJSON()"
        )
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for type in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **middle)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def call(self, method, **parameters):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._calls:
            self._events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0], "Chromium is silent"
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
