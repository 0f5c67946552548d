"""What every request passes first: its id, the key, the limits, the queue, and a watch for the client hanging up."""

import asyncio
import hmac
import ipaddress
import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.datastructures import Headers
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.server.options import Options
from sar_guard.server.request_origin import ID_HEADER, ID_IN_SCOPE, request_id

_OPEN = ("/health", "/ready")
_NEVER_QUEUED = (*_OPEN, "/metrics")
_BODY_SECONDS = 30
_HUNG_UP = 499
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Admission:
    def __init__(
        self, app: ASGIApp, options: Options, registry: CollectorRegistry, routes: Collection[str], returns_the_id: bool
    ) -> None:
        self._app, self._options, self._returns_the_id = app, options, returns_the_id
        self._routes = {label: pattern for pattern, label, _ in map(compile_path, routes)}
        self._slots = asyncio.Semaphore(options.max_concurrent)
        self._admitted = 0
        name = "sar_guard_http"
        self._replies = Counter(f"{name}_requests", "Requests.", ["route", "status"], registry=registry)
        self._seconds = Histogram(f"{name}_seconds", "Their time.", ["route"], buckets=_SECONDS, registry=registry)
        self._in_flight = Gauge(
            f"{name}_in_flight", "Requests running or queued.", registry=registry, multiprocess_mode="livesum"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        route = next((label for label, pattern in self._routes.items() if pattern.fullmatch(path)), "other")
        start, status = time.perf_counter(), _HUNG_UP
        scope[ID_IN_SCOPE] = named = request_id(Headers(scope=scope))

        async def send_and_note(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if self._returns_the_id:
                    message = {**message, "headers": [*message["headers"], (ID_HEADER.encode(), named.encode())]}
            await send(message)

        try:
            if route not in _OPEN:
                self._check_key(scope)
            await (self._app if route in _NEVER_QUEUED else self._admit)(scope, receive, send_and_note)
        except RequestError as error:
            await error.reply()(scope, receive, send_and_note)
        except Exception:
            status = 500
            raise
        finally:
            self._replies.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - start)

    def _check_key(self, scope: Scope) -> None:
        if key := self._options.api_key:
            if not hmac.compare_digest(bearer_of(scope).encode(), key.encode()):
                raise RequestError(401, "the API key is missing or wrong", {"www-authenticate": "Bearer"})
        elif _is_from_afar(scope):  # Another host than `serve` may listen anywhere.
            raise RequestError(403, "this service has no API key, so it answers on loopback only")

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        options, declared = self._options, Headers(scope=scope).get("content-length", "")
        if declared.isdecimal():
            self._check_size(int(declared[:20]))
        if self._admitted >= options.max_concurrent + options.max_queue:
            raise RequestError(429, "the service is overloaded; try again shortly", {"retry-after": "1"})
        self._admitted += 1
        self._in_flight.inc()
        try:
            if (body := await self._body(receive)) is not None:
                await self._until_hung_up(scope, body, receive, send)
        finally:
            self._admitted -= 1
            self._in_flight.dec()

    async def _body(self, receive: Receive) -> bytes | None:
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    self._check_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise RequestError(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
        return None

    def _check_size(self, size: int) -> None:
        if size > self._options.max_body:
            raise RequestError(413, f"the body is over the limit of {self._options.max_body:,} bytes")

    async def _until_hung_up(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        is_answered = False

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        async def send_and_note(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def serve() -> None:
            async with self._slots:
                await self._app(scope, replay, send_and_note)

        async def watch() -> None:
            if (await receive())["type"] == "http.disconnect" and not is_answered:
                serving.cancel()

        serving, watching = asyncio.create_task(serve()), asyncio.create_task(watch())
        try:
            await serving
        except asyncio.CancelledError:
            if not watching.done():
                raise
        finally:
            watching.cancel()


def bearer_of(scope: Scope) -> str:
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _is_from_afar(scope: Scope) -> bool:
    try:
        address = ipaddress.ip_address((scope.get("client") or [""])[0])
    except ValueError:  # A Unix socket.
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_loopback
