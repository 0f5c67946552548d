"""The routes of the upstream server that the service knows. It passes on no other."""

from collections.abc import Mapping

GUARDED = {"/v1/chat/completions": "chat/completions", "/v1/responses": "responses"}

# These generate no text. Each takes a JSON object by POST. Those without /v1 are vLLM's and llama.cpp's.
PASSED_ON = (
    "/v1/embeddings",
    "/v1/rerank",
    "/v1/moderations",
    "/v1/responses/input_tokens",
    "/v1/messages/count_tokens",
    "/v1/images/generations",
    "/v1/audio/speech",
    "/v2/rerank",
    "/rerank",
    "/score",
    "/classify",
    "/pooling",
    "/detokenize",
)
NOT_ALWAYS_JSON = ("/v1/audio/speech", "/v1/images/generations")

_UNJUDGED = "sar-guard cannot judge this route's answers, so it does not serve them"
_USE_ANOTHER = f"{_UNJUDGED}; set your client to use chat completions, POST /v1/chat/completions, or POST /v1/responses"
_MAY_BE_A_DRAFT = "sar-guard serves no stored reply, since that may be one which it withheld"

# Refused like any unknown route, but with the reason, as clients are likely to try them.
REFUSED: Mapping[str, str] = {
    "/v1/completions": _USE_ANOTHER,
    "/v1/messages": _USE_ANOTHER,
    "/v1/responses/compact": _UNJUDGED,
    "/v1/batches": _USE_ANOTHER,
    "/v1/audio/transcriptions": _UNJUDGED,
    "/v1/audio/translations": _UNJUDGED,
    "/v1/responses/{id}": _MAY_BE_A_DRAFT,
    "/v1/chat/completions/{id}": _MAY_BE_A_DRAFT,
}
UNKNOWN = "Not Found: sar-guard passes on only the routes that it knows to generate no text"
