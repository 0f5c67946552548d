"""Answers one request on a guarded route."""

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sar_guard.adapters.proxy.chat_request import check_it_names_no_server, refusing_the_unfit
from sar_guard.adapters.proxy.http_replies import RequestError, json_reply, upstream_failure
from sar_guard.adapters.proxy.upstream import Upstream
from sar_guard.backends.chat_completions import Json
from sar_guard.core.waiting import arun
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.policy.actions import UncertainAnswerError
from sar_guard.wire.dialects import BY_ROUTE, Dialect
from sar_guard.wire.drafts import NoAnswerError
from sar_guard.wire.exchange import Exchange, Opening, headers_of
from sar_guard.wire.link import FAILURES, StatusError


async def guarded_reply(route: str, engine: Engine, upstream: Upstream, body: Json, around: ChainContext) -> Response:
    check_it_names_no_server(body)
    with refusing_the_unfit():
        exchange = Exchange(engine, upstream, dialect := BY_ROUTE[route](body, upstream.base_url), around)
    opening = None
    try:
        opening = await arun(exchange.open())
    except NoAnswerError as error:
        return upstream_failure(error.cause, upstream.key, exchange.unfit_to_relay(error))
    except UncertainAnswerError as error:
        # Clients do not retry this status. Asking until a guess slips through would undo the guard.
        told = {"error": _as_json(error), "sar": error.verdict.model_dump(mode="json")}
        return json_reply(told, 422, headers_of(error.verdict))
    except FAILURES as error:
        # Its status is about the service's request, not the client's, and its words may hold the target's key.
        what = f"replied {error}" if isinstance(error, StatusError) else "did not answer"
        raise RequestError(502, f"the answer was withheld, and the reroute target {what}") from None
    finally:
        if not opening or not opening.goes_on:
            await arun(exchange.close())
    if opening.goes_on:
        return _EventStream(opening, exchange, dialect)
    return Response(opening.content, headers=opening.headers)


def _as_json(error: UncertainAnswerError) -> Json:
    return {"message": str(error), "type": "uncertain_answer", "param": None, "code": error.verdict.status}


class _EventStream(Response):
    """Starlette's own would listen for a hang-up too, and leave the exchange open when it is cancelled."""

    def __init__(self, opening: Opening, exchange: Exchange, dialect: Dialect) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(opening.headers)
        self._first, self._exchange, self._dialect = opening.content, exchange, dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        piece: bytes | None = self._first
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while piece is not None:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                piece = await arun(self._exchange.more())
        except UncertainAnswerError as error:
            await send(
                {"type": "http.response.body", "body": self._dialect.failure(_as_json(error)), "more_body": True}
            )
        finally:
            await arun(self._exchange.close())
        await send({"type": "http.response.body"})
