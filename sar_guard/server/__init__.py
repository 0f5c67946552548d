"""The HTTP service. `create_app` makes it, for `sar-guard serve` or any other ASGI host."""

from sar_guard.core import extras

extras.require("serving")

from sar_guard.server.app import create_app  # noqa: E402

__all__ = ["create_app"]
