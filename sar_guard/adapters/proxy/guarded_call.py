"""Answers one request on a guarded route."""

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sar_guard.adapters.proxy.chat_request import check_it_names_no_server, refusing_the_unfit
from sar_guard.adapters.proxy.http_replies import RequestError, upstream_failure
from sar_guard.adapters.proxy.upstream import Upstream
from sar_guard.backends.chat_completions import Json
from sar_guard.core.waiting import arun
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.wire.dialects import BY_ROUTE
from sar_guard.wire.drafts import NoAnswerError
from sar_guard.wire.exchange import Exchange, Opening
from sar_guard.wire.link import FAILURES, StatusError


async def guarded_reply(route: str, engine: Engine, upstream: Upstream, body: Json, around: ChainContext) -> Response:
    check_it_names_no_server(body)
    with refusing_the_unfit():
        exchange = Exchange(engine, upstream, BY_ROUTE[route](body, upstream.base_url), around)
    opening = None
    try:
        opening = await arun(exchange.open())
    except NoAnswerError as error:
        return upstream_failure(error.cause, upstream.key, exchange.unfit_to_relay(error))
    except FAILURES as error:
        # Its status is about the service's request, not the client's, and its words may hold the target's key.
        what = f"replied {error}" if isinstance(error, StatusError) else "did not answer"
        raise RequestError(502, f"the answer was withheld, and the reroute target {what}") from None
    finally:
        if not opening or not opening.goes_on:
            await arun(exchange.close())
    return _EventStream(opening, exchange) if opening.goes_on else Response(opening.content, headers=opening.headers)


class _EventStream(Response):
    """Starlette's own would listen for a hang-up too, and leave the exchange open when it is cancelled."""

    def __init__(self, opening: Opening, exchange: Exchange) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(opening.headers)
        self._first, self._exchange = opening.content, exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        piece: bytes | None = self._first
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while piece is not None:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                piece = await arun(self._exchange.more())
        finally:
            await arun(self._exchange.close())
        await send({"type": "http.response.body"})
