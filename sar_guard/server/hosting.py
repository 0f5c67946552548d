"""Runs the service on uvicorn, in this process."""

import gc
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

START_ERRORS = (ImportError, OSError, TypeError, ValueError)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BACKLOG = 2048


def bound(host: str, port: int) -> socket.socket:
    """It does not listen yet. Made before the models load, it tells of a port in use at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    return listener


def listening(app: ASGIApp, listener: socket.socket) -> uvicorn.Server:
    """From here on a signal to stop lets the calls in flight finish. `run([listener])` answers them."""
    runner = uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none", backlog=_BACKLOG))
    for each in STOP_SIGNALS:  # uvicorn raises it again once the calls have finished.
        signal.signal(each, runner.handle_exit)
    gc.freeze()  # Or now and then a call waits while all that has been loaded is searched for garbage.
    listener.listen(_BACKLOG)
    return runner


def why_not_started(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot open {error.filename}: {error.strerror}"
    return str(error)
