"""Passes on a request whose route generates no text."""

import re
from urllib.parse import quote

from starlette.responses import Response

from sar_guard.adapters.proxy.chat_request import check_it_names_no_server
from sar_guard.adapters.proxy.http_replies import RequestError, json_object, upstream_failure
from sar_guard.adapters.proxy.upstream import Upstream
from sar_guard.server.routes import NOT_ALWAYS_JSON
from sar_guard.wire.link import FAILURES, StatusError

_VERSION = "/v1"
_JSON = "application/json"
_LONGEST_ID = 512
_OPENS_AS_JSON = re.compile(rb"\s*[{\[]")
# A gateway on the way may decode the path, more than once too, and then resolve its dots.
_LEAVES_ITS_FOLDER = re.compile(r"%|(?:^|[/\\])\s*\.[.\s]*(?:$|[/\\;?#])")


async def passed_on(upstream: Upstream, route: str, body: bytes | None = None) -> Response:
    """Both bodies go as they are: embeddings are long, and would be slow to read and write again."""
    if body is not None:
        check_it_names_no_server(json_object(body))
    method, url = "GET" if body is None else "POST", _url_of(route, upstream.base_url)
    try:
        status, content_type, content = await upstream.pool.relay(method, url, body, _JSON, upstream.key)
    except FAILURES as error:
        if isinstance(error, StatusError) and error.status_code < 400:
            raise RequestError(502, "the upstream server's reply is a redirect, which is not followed") from None
        return upstream_failure(error, upstream.key)
    if route in NOT_ALWAYS_JSON and content_type.isascii() and content_type.isprintable():
        return Response(content, status, {"content-type": content_type})
    if not _OPENS_AS_JSON.match(content):
        raise RequestError(502, "the upstream server's reply is not JSON")
    return Response(content, status, media_type=_JSON)


def route_of_model(model: str) -> str:
    """The id is one segment, whatever it holds."""
    if not model.strip("/") or len(model) > _LONGEST_ID or not model.isprintable() or _LEAVES_ITS_FOLDER.search(model):
        raise RequestError(
            404, f"a model's id has 1 to {_LONGEST_ID} printable characters, with no % and no . or .. between slashes"
        )
    return f"{_VERSION}/models/{quote(model, safe='')}"


def _url_of(route: str, base_url: str) -> str:
    """The base URL stands for `/v1`. Other routes are beside that."""
    if route.startswith(f"{_VERSION}/"):
        return base_url + route.removeprefix(_VERSION)
    return base_url.removesuffix(_VERSION) + route
