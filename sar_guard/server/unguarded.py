"""OpenAI's other routes. Those that generate no text are passed on, and those that do are refused."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from sar_guard.adapters.proxy.chat_request import check_it_names_no_server
from sar_guard.adapters.proxy.exchange import upstream_failure
from sar_guard.adapters.proxy.http_replies import RequestError, json_reply
from sar_guard.backends.faults import JunkReplyError
from sar_guard.backends.http_link import FAILURES, Link

GENERATING_ROUTES = ("/v1/responses", "/v1/completions", "/v1/messages")

_LONGEST_ID = 512
# A gateway on the way may decode the path, more than once too, and then resolve its dots.
_LEAVES_ITS_FOLDER = re.compile(r"%|(?:^|[/\\])\s*\.[.\s]*(?:$|[/\\;?#])")


async def passed_on(upstream: Link, path: str, body: Mapping[str, Any] | None, key: str) -> Response:
    check_it_names_no_server(body or {})
    try:
        return json_reply(await upstream.ask(path, body, key))
    except JunkReplyError:
        raise RequestError(502, "the upstream server's reply is not JSON") from None
    except FAILURES as error:
        return upstream_failure(error, key)


def path_of_model(model: str) -> str:
    """The id is one segment, whatever it holds."""
    if not model.strip("/") or len(model) > _LONGEST_ID or not model.isprintable() or _LEAVES_ITS_FOLDER.search(model):
        raise RequestError(
            404, f"a model's id has 1 to {_LONGEST_ID} printable characters, with no % and no . or .. between slashes"
        )
    return f"models/{quote(model, safe='')}"


async def refuse_to_generate(_: Request) -> NoReturn:
    raise RequestError(
        400,
        "sar-guard cannot judge this route's answers, so it does not serve them;"
        " set your client to use chat completions, POST /v1/chat/completions",
    )
