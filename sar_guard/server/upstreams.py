"""The servers that the service asks, and the key that each is sent."""

import os

from starlette.requests import Request

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.adapters.proxy.upstream import Pool, Upstream
from sar_guard.server.admission import bearer_of
from sar_guard.server.options import Options
from sar_guard.wire.link import FAILURES, StatusError

_READY_SECONDS = 2


class Upstreams:
    """A reroute target and a second opinion may be another party's, so each is sent its own key or none."""

    def __init__(self, options: Options) -> None:
        self._options, self._key = options, os.environ.get("OPENAI_API_KEY", "").strip()
        self._first = Pool(options.base_url, options.upstream_timeout) if options.base_url else None
        self.reroute = self._other(options.reroute_url, options.reroute_key, options.reroute_model)
        self.second_opinion = self._other(
            options.second_opinion_url, options.second_opinion_key, options.second_opinion_model
        )

    def first(self, request: Request) -> Upstream:
        """Where the operator has set neither key, the client's is meant for this server."""
        if self._first is None:
            raise RequestError(404, "this service only scores: it was started without --base-url")
        key = self._key or ("" if self._options.api_key else bearer_of(request.scope))
        return Upstream(self._first, key if key.isascii() and key.isprintable() else "")

    async def first_answers(self) -> bool:
        try:
            if self._first:
                await self._first.ask("models", None, self._key, _READY_SECONDS)
        except FAILURES as error:
            return isinstance(error, StatusError) and error.status_code < 500
        return True

    async def close(self) -> None:
        for pool in (self._first, *(other.pool for other in (self.reroute, self.second_opinion) if other)):
            if pool:
                await pool.close()

    def _other(self, url: str | None, key: str | None, model: str | None) -> Upstream | None:
        return Upstream(Pool(url, self._options.upstream_timeout), key or "", model) if url else None
