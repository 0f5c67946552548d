"""The service's routes."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from sar_guard.adapters.proxy import chat_request
from sar_guard.adapters.proxy.exchange import Exchange
from sar_guard.adapters.proxy.http_replies import RequestError, headers_of, json_object, json_reply
from sar_guard.backends.http_client import HttpClient
from sar_guard.backends.http_link import FAILURES, Link, StatusError
from sar_guard.core.errors import describe_invalid
from sar_guard.core.records import Trace
from sar_guard.core.waiting import Deadline, arun
from sar_guard.guard import SARGuard, engine_of
from sar_guard.server import unguarded
from sar_guard.server.admission import Admission, bearer_of
from sar_guard.server.metrics_page import MetricsPage
from sar_guard.server.options import Options, checked_options
from sar_guard.server.similarity_service import PairService
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.prometheus import PrometheusSink
from sar_guard.telemetry.reporter import Reporter

_READY_SECONDS = 2


def create_app(settings: Mapping[str, Any] | None = None) -> FastAPI:
    """The service as an ASGI app, with its models loaded.

    Args:
        settings: The keys of the TOML file of `sar-guard serve`. `SAR_GUARD_*` variables fill in those left out.

    Raises:
        ValueError, TypeError: A setting is wrong.
        OSError: A model, the profile or the log cannot be opened.
    """
    options, metrics = checked_options(settings or {}), MetricsPage()
    service = Service(options, options.guard(PrometheusSink(metrics.registry)), metrics)
    app = FastAPI(title="sar-guard", lifespan=service.lifespan, openapi_url=None, redirect_slashes=False)
    routes: dict[str, tuple[str, Callable[[Request], Awaitable[Response]]]] = {
        "/v1/chat/completions": ("POST", service.chat),
        "/v1/models": ("GET", service.models),
        "/v1/models/{id:path}": ("GET", service.model),
        "/v1/embeddings": ("POST", service.embeddings),
        **dict.fromkeys(unguarded.GENERATING_ROUTES, ("POST", unguarded.refuse_to_generate)),
        "/v1/score": ("POST", service.score),
        "/predict": ("POST", service.predict),
        "/stance": ("POST", service.stance),
        "/tokenize": ("POST", service.tokenize),
        "/info": ("GET", service.info),
        "/health": ("GET", service.health),
        "/ready": ("GET", service.ready),
        "/metrics": ("GET", service.metrics),
    }
    for path, (method, endpoint) in routes.items():
        app.add_route(path, endpoint, [method])
    for kind in (RequestError, HTTPException):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(Admission, options=options, registry=metrics.registry, routes=routes.keys())
    return app


class _AfterTheReply(Reporter):
    def send(self, *report: Any) -> None:
        asyncio.get_running_loop().call_soon(super().send, *report)


class Service:
    def __init__(self, options: Options, guard: SARGuard, metrics: MetricsPage) -> None:
        self._options, self._guard, self._metrics = options, guard, metrics
        engine = engine_of(guard)
        reporter = _AfterTheReply(engine.reporter.sinks, engine.settings.profile, in_shadow=False)
        self._engine = replace(engine, reporter=reporter)
        self._server = Link(options.base_url, options.upstream_timeout) if options.base_url else None
        self._upstream_key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._pairs = PairService(self._engine.models.similarity, engine.settings.timeout, options.max_body)
        self._stances = PairService(self._engine.models.stance, engine.settings.timeout, options.max_body)
        self._probe: asyncio.Task[bool] | None = None
        guard.warm_up()
        if self._server is None:
            self._engine.models.similarity()

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        yield
        if self._server:
            await self._server.close()
        await asyncio.to_thread(self._guard.close)

    async def chat(self, request: Request) -> Response:
        upstream, body, options = self._upstream(), json_object(await request.body()), self._options
        asked = body.pop("sar", None)
        own = chat_request.own_settings(
            asked,
            self._engine,
            allow_overrides=options.allow_overrides,
            max_samples=options.max_samples,
        )
        chat_request.check(body)
        client = HttpClient(upstream, self._key_for(request), body)
        return await Exchange(self._engine.for_call(own, Origin()), client, chat_request.named_documents(asked)).reply()

    async def models(self, request: Request) -> Response:
        return await unguarded.passed_on(self._upstream(), "models", None, self._key_for(request))

    async def model(self, request: Request) -> Response:
        path = unguarded.path_of_model(request.path_params["id"])
        return await unguarded.passed_on(self._upstream(), path, None, self._key_for(request))

    async def embeddings(self, request: Request) -> Response:
        body = json_object(await request.body())
        return await unguarded.passed_on(self._upstream(), "embeddings", body, self._key_for(request))

    async def score(self, request: Request) -> Response:
        body, most = json_object(await request.body()), self._options.max_samples
        if isinstance(samples := body.get("samples"), list) and len(samples) > most:
            raise RequestError(422, f"the trace has {len(samples)} samples, over the limit of {most}")
        try:
            trace = Trace.model_validate(body)
        except ValidationError as error:
            raise RequestError(422, describe_invalid(error)) from None
        engine, deadline = replace(self._engine, origin=Origin()), Deadline(self._engine.settings.timeout, "scoring")
        verdict = (await arun(engine.judge_trace(trace, deadline.start()))).verdict
        await arun(engine.report(verdict))
        return json_reply(verdict.model_dump(mode="json"), headers=headers_of(verdict))

    async def predict(self, request: Request) -> Response:
        return json_reply(await self._pairs.predict(json_object(await request.body())))

    async def stance(self, request: Request) -> Response:
        body = json_object(await request.body())
        return json_reply(await self._stances.predict({"inputs": body.get("inputs"), "truncate": True}))

    async def tokenize(self, request: Request) -> Response:
        return json_reply(await self._pairs.tokenize(json_object(await request.body())))

    async def info(self, _: Request) -> Response:
        return json_reply(await self._pairs.info(stance=self._engine.models.stance.name))

    async def health(self, _: Request) -> Response:
        return json_reply({"status": "ok"})

    async def ready(self, _: Request) -> Response:
        if self._probe is None or self._probe.done():  # This route needs no key, so its callers share one probe.
            self._probe = asyncio.create_task(self._upstream_answers())
        if not await asyncio.shield(self._probe):
            raise RequestError(503, "the upstream server does not answer")
        return json_reply({"status": "ready"})

    async def metrics(self, _: Request) -> Response:
        return Response(await asyncio.to_thread(self._metrics.render), media_type=CONTENT_TYPE_LATEST)

    async def _upstream_answers(self) -> bool:
        try:
            if self._server:
                await self._server.ask("models", None, self._upstream_key, _READY_SECONDS)
        except FAILURES as error:
            return isinstance(error, StatusError) and error.status_code < 500
        return True

    def _upstream(self) -> Link:
        if self._server is None:
            raise RequestError(404, "this service only scores: it was started without --base-url")
        return self._server

    def _key_for(self, request: Request) -> str:
        """Where the operator has set neither key, the client's is meant for the upstream server."""
        key = self._upstream_key or ("" if self._options.api_key else bearer_of(request.scope))
        return key if key.isascii() and key.isprintable() else ""


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RequestError(error.status_code, error.detail, error.headers)
    assert isinstance(error, RequestError)
    return error.reply()
