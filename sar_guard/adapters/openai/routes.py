"""Which requests of a guarded client are judged, which go as they are, and which are refused."""

import re

from sar_guard.wire.chat_request import UnfitRequestError

_GUARDED = re.compile(r"/(chat/completions|responses)$")
_STORED_REPLIES = re.compile(r"/(?:chat/completions|responses)(?:/[^/]*)?$")
# The client and the servers gain routes all the time, so one that is not named here is taken to generate text.
_GENERATE_NO_TEXT = re.compile(
    r"/(?:embeddings|moderations|rerank|score|classify|pooling|tokenize|detokenize|input_tokens|count_tokens"
    r"|audio/speech|cancel|load_lora_adapter|unload_lora_adapter)$"
    r"|/(?:images|videos|files|uploads|vector_stores|fine_tuning|organization)(?:/|$)"
)

# Websockets do not go through the HTTP client. With this for their address none opens, and the error quotes it.
NO_WEBSOCKETS = "sar-guard://cannot-judge-a-websocket/use-the-client-that-is-not-guarded"


def guarded_route(method: str, path: str) -> str | None:
    """None for a request that brings no text of a model's."""
    if method == "GET" and _STORED_REPLIES.search(path):
        raise UnfitRequestError("a stored reply may be one that sar-guard withheld; use the client that is not guarded")
    if method != "POST" or _GENERATE_NO_TEXT.search(path):
        return None
    if found := _GUARDED.search(path):
        return found[1]
    raise UnfitRequestError(
        f"sar-guard cannot judge the answers of {path:.200}; use chat.completions or responses,"
        " or the client that is not guarded"
    )
