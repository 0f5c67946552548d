"""The service as an ASGI app."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.server import routes
from sar_guard.server.admission import Admission
from sar_guard.server.metrics_page import MetricsPage
from sar_guard.server.options import Options, checked_options
from sar_guard.server.service import Service
from sar_guard.telemetry.sinks import Sink

_Endpoint = Callable[[Request], Awaitable[Response]]
_POST, _GET, _ANY = ["POST"], ["GET"], ["GET", "POST", "DELETE"]


def create_app(settings: Mapping[str, Any] | None = None, *, sinks: Iterable[Sink] = ()) -> FastAPI:
    """Return the service of `sar-guard serve` as an ASGI app, with its models loaded.

    Use it to run the proxy under another ASGI host, or with sinks of your own. Without an API key it refuses clients
    beyond loopback. It needs the `serving` extra; see `docs/guides/proxy.md`.

    Args:
        settings: The flags of `sar-guard serve` as keys, such as `{"base_url": ..., "threshold": 0.5}`. `SAR_GUARD_*`
            variables fill in those that are left out. `port` and `workers` are left to the ASGI host.
        sinks: Further sinks, such as a log with `redact`.

    Raises:
        ValueError: A setting is wrong.
        TypeError: A setting has the wrong type.
        OSError: A model, the profile or the log cannot be opened.
    """
    return build_app(checked_options(settings or {}), MetricsPage(), sinks)


def build_app(options: Options, metrics: MetricsPage, sinks: Iterable[Sink], *, returns_the_id: bool = True) -> FastAPI:
    service = Service(options, metrics, sinks)
    app = FastAPI(title="sar-guard", lifespan=service.lifespan, openapi_url=None, redirect_slashes=False)
    table = _table(service)
    for path, (methods, endpoint) in table.items():
        app.add_route(path, endpoint, methods)
    for kind in (RequestError, HTTPException):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(
        Admission, options=options, registry=metrics.registry, routes=table.keys(), returns_the_id=returns_the_id
    )
    return app


def _table(service: Service) -> dict[str, tuple[list[str], _Endpoint]]:
    return {
        **{path: (_POST, partial(service.guarded, route)) for path, route in routes.GUARDED.items()},
        **{path: (_POST, partial(service.passed_on, path)) for path in routes.PASSED_ON},
        "/v1/models": (_GET, partial(service.passed_on, "/v1/models")),
        "/v1/models/{id:path}": (_GET, service.model),
        "/v1/score": (_POST, service.score),
        "/predict": (_POST, service.predict),
        "/stance": (_POST, service.stance),
        "/tokenize": (_POST, service.tokenize),
        "/info": (_GET, service.info),
        "/health": (_GET, service.health),
        "/ready": (_GET, service.ready),
        "/metrics": (_GET, service.metrics),
        **{path: (_ANY, partial(_refuse, reason)) for path, reason in routes.REFUSED.items()},
    }


async def _refuse(reason: str, _: Request) -> NoReturn:
    raise RequestError(400, reason)


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = routes.UNKNOWN if error.status_code == 404 else error.detail
        error = RequestError(error.status_code, message, error.headers)
    assert isinstance(error, RequestError)
    return error.reply()
