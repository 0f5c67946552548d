"""What the service does on each of its routes."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from sar_guard.adapters.proxy import chat_request
from sar_guard.adapters.proxy.guarded_call import guarded_reply
from sar_guard.adapters.proxy.http_replies import RequestError, json_object, json_reply
from sar_guard.core.errors import describe_invalid
from sar_guard.core.records import Trace
from sar_guard.core.waiting import Deadline, arun
from sar_guard.guard import engine_of
from sar_guard.server import unguarded
from sar_guard.server.guard_setup import guard_for
from sar_guard.server.metrics_page import MetricsPage
from sar_guard.server.options import Options
from sar_guard.server.proxy_reporter import ProxyReporter
from sar_guard.server.request_origin import origin_of
from sar_guard.server.similarity_service import PairService
from sar_guard.server.upstreams import Upstreams
from sar_guard.telemetry.prometheus import PrometheusSink
from sar_guard.telemetry.sinks import Sink
from sar_guard.wire.exchange import headers_of


class Service:
    def __init__(self, options: Options, metrics: MetricsPage, sinks: Iterable[Sink]) -> None:
        self._options, self._metrics, self._upstreams = options, metrics, Upstreams(options)
        self._guard = guard_for(options, self._upstreams, [PrometheusSink(metrics.registry), *sinks])
        engine = engine_of(self._guard)
        reporter = ProxyReporter(engine.reporter.sinks, engine.settings.profile, in_shadow=engine.shadow is not None)
        self._engine = replace(engine, reporter=reporter)
        self._pairs = PairService(engine.models.similarity, engine.settings.timeout, options.max_body)
        self._stances = PairService(engine.models.stance, engine.settings.timeout, options.max_body)
        self._probe: asyncio.Task[bool] | None = None
        self._guard.warm_up()
        if not options.base_url:
            engine.models.similarity()

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        async with self._metrics.kept_current():
            yield
            # Shadow mode's queue still needs this loop and its connections.
            await asyncio.to_thread(self._guard.close)
            await self._upstreams.close()

    async def guarded(self, route: str, request: Request) -> Response:
        upstream, body, options = self._upstreams.first(request), json_object(await request.body()), self._options
        asked = body.pop("sar", None)
        own = chat_request.own_settings(
            asked, self._engine, allow_overrides=options.allow_overrides, max_samples=options.max_samples
        )
        engine = self._engine.for_call(own, origin_of(request, body))
        return await guarded_reply(route, engine, upstream, body, chat_request.named_documents(asked))

    async def passed_on(self, route: str, request: Request) -> Response:
        body = await request.body() if request.method == "POST" else None
        return await unguarded.passed_on(self._upstreams.first(request), route, body)

    async def model(self, request: Request) -> Response:
        return await self.passed_on(unguarded.route_of_model(request.path_params["id"]), request)

    async def score(self, request: Request) -> Response:
        body, most = json_object(await request.body()), self._options.max_samples
        if isinstance(samples := body.get("samples"), list) and len(samples) > most:
            raise RequestError(422, f"the trace has {len(samples)} samples, over the limit of {most}")
        try:
            trace = Trace.model_validate(body)
        except ValidationError as error:
            raise RequestError(422, describe_invalid(error)) from None
        engine = replace(self._engine, shadow=None, origin=origin_of(request, {}))
        verdict = (await arun(engine.judge_trace(trace, Deadline(engine.settings.timeout, "scoring").start()))).verdict
        await arun(engine.report(verdict))
        return json_reply(verdict.model_dump(mode="json"), headers=headers_of(verdict))

    async def predict(self, request: Request) -> Response:
        return json_reply(await self._pairs.predict(json_object(await request.body())))

    async def stance(self, request: Request) -> Response:
        body = json_object(await request.body())
        return json_reply(await self._stances.predict({"inputs": body.get("inputs"), "truncate": True}))

    async def tokenize(self, request: Request) -> Response:
        """The similarity service's protocol has `inputs`. vLLM and llama.cpp have this route too, with other keys."""
        if "inputs" not in (body := json_object(await request.body())) and self._options.base_url:
            return await self.passed_on("/tokenize", request)
        return json_reply(await self._pairs.tokenize(body))

    async def info(self, _: Request) -> Response:
        return json_reply(await self._pairs.info(stance=self._engine.models.stance.name))

    async def health(self, _: Request) -> Response:
        return json_reply({"status": "ok"})

    async def ready(self, _: Request) -> Response:
        if self._probe is None or self._probe.done():  # This route needs no key, so its callers share one probe.
            self._probe = asyncio.create_task(self._upstreams.first_answers())
        if not await asyncio.shield(self._probe):
            raise RequestError(503, "the upstream server does not answer")
        return json_reply({"status": "ready"})

    async def metrics(self, _: Request) -> Response:
        return Response(await self._metrics.render(), media_type=CONTENT_TYPE_LATEST)
