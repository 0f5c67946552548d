"""A real LiteLLM gateway, from the launch files of `integrations/litellm`.

It is slow to start, so one serves a whole test process, in front and behind at once. Mark its tests with `ON_LITELLM`.
"""

import atexit
import json
import os
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pytest

from tests.support import servers

FOLDER = servers.ROOT.parent / "integrations/litellm"
KEY = "sk-the-key-of-the-gateway-in-the-tests"
GUARDS_KEY = "the-guards-key"
ON_LITELLM = [pytest.mark.servers, pytest.mark.xdist_group("litellm")]


@contextmanager
def in_front_of(proxy_url):
    """The gateway's base URL. It takes `KEY`, and its model `guarded` is the model `smol` of that proxy."""
    with _leading(SAR_GUARD_URL=proxy_url) as url:
        yield url


@contextmanager
def behind(small_url, large_url=None):
    """The gateway's base URL, for a proxy's. It takes `KEY`, and has the models `small` and `large`."""
    with _leading(SMALL_URL=small_url, LARGE_URL=large_url) as url:
        yield url


@contextmanager
def _leading(**urls):
    url, switches = _gateway()
    try:
        for name, to in urls.items():
            switches[name].lead_to(to and urlsplit(to).port)
        yield url
    finally:
        for name in urls:
            switches[name].lead_to(None)


@cache
def _gateway():
    stack = ExitStack()
    atexit.register(stack.close)
    folder, port = Path(stack.enter_context(TemporaryDirectory())), servers.free_port()
    for name in ("in_front.yaml", "behind.yaml", "sar_guard_callback.py"):
        (folder / name).write_text((FOLDER / name).read_text())
    (folder / "both.yaml").write_text(json.dumps({"include": ["behind.yaml", "in_front.yaml"]}))
    switches = {name: _Switch() for name in ("SAR_GUARD_URL", "SMALL_URL", "LARGE_URL")}
    variables = {name: f"http://127.0.0.1:{switch.port}/v1" for name, switch in switches.items()}
    variables |= {"LITELLM_MASTER_KEY": KEY, "SAR_GUARD_API_KEY": GUARDS_KEY}
    variables["PATH"] = f"{servers.ROOT}/litellm/bin{os.pathsep}{os.environ['PATH']}"
    command, url = [FOLDER / "serve", folder / "both.yaml", "--port", str(port)], f"http://127.0.0.1:{port}"
    needs = servers.ROOT / "litellm/installed"
    stack.enter_context(servers._serve(command, variables, f"{url}/health/liveliness", folder, needs))
    return f"{url}/v1", switches


class _Switch:
    """A fixed port for the gateway, that leads to the port of whichever server a test has started."""

    def __init__(self):
        self._listener, self._to, self._open = socket.create_server(("127.0.0.1", 0)), None, []
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def lead_to(self, port):
        self._to, before, self._open = port, self._open, []
        _hang_up(*before)

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            far = socket.socket()
            if not self._to or far.connect_ex(("127.0.0.1", self._to)):
                _hang_up(near, far)
                continue
            self._open += [near, far]
            for ends in ((near, far), (far, near)):
                threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    _hang_up(source, sink)


def _hang_up(*connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()
