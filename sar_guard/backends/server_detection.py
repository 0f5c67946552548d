"""Finds out, once for each endpoint, which server a model's URL leads to, and whether it scales its values."""

import math
import time

from sar_guard.backends import chat_completions
from sar_guard.backends.client import Client
from sar_guard.backends.endpoints import Caller, Endpoint, Endpoints
from sar_guard.backends.json_client import JsonClient
from sar_guard.backends.reply import Reply, entries_in
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER, by_fingerprint, by_listing
from sar_guard.core.waiting import Deadline, OutOfTimeError, Steps

_QUICK_PROBES = 3
PROBE_PAUSE_SECONDS = 10.0
_NEARLY_GREEDY = {
    "messages": [{"role": "user", "content": "Say any one word."}],
    **{"temperature": 0.01, "max_tokens": 1, "logprobs": True},
}
_BELOW_ANY_RAW_ALTERNATIVE = -40.0


def endpoint_of(client: Client, endpoints: Endpoints) -> Endpoint:
    endpoint = endpoints.at(client.address(), client.model_name() or "")
    endpoint.server = endpoint.server or client.known_server()
    return endpoint


def caller_of(client: Client, endpoints: Endpoints) -> Caller:
    return endpoints.caller(client.address(), client.model_name() or "", hash(tuple(client.secrets())))


def detect(client: Client, draft: Reply | None, endpoint: Endpoint, deadline: Deadline) -> Steps[Server]:
    """Most servers sign their replies, and then no request is needed."""
    if endpoint.server is None and draft is not None:
        endpoint.server = by_fingerprint(draft.fingerprint)
    if endpoint.server is None:
        yield from endpoint.probing.holding(lambda: _probe(client, endpoint, deadline), deadline)
    return endpoint.server or OTHER


def scales(client: Client, server: Server, endpoint: Endpoint, deadline: Deadline) -> Steps[bool]:
    if endpoint.scales is None and server.has_a_flag_for_scaling and isinstance(client, JsonClient):
        yield from endpoint.probing.holding(lambda: _probe_scale(client, server, endpoint, deadline), deadline)
    return server.scales if endpoint.scales is None else endpoint.scales


def _probe_scale(client: JsonClient, server: Server, endpoint: Endpoint, deadline: Deadline) -> Steps[None]:
    """Scaled by so low a temperature, the likeliest token takes nearly all, and the others next to nothing."""
    for alternatives in (5, 1):  # A server may allow few.
        if endpoint.scales is None:
            endpoint.scales = yield from _ask_nearly_greedily(client, server, alternatives, deadline)


def _ask_nearly_greedily(
    client: JsonClient, server: Server, alternatives: int, deadline: Deadline
) -> Steps[bool | None]:
    body = {"model": client.model_name(), **_NEARLY_GREEDY, "top_logprobs": alternatives}
    try:
        own = Deadline(chat_completions.probe_seconds(deadline), "a probe").start()
        first = entries_in((yield from client.post("chat/completions", body, own))["choices"][0]["logprobs"])[0]
        values = [each["logprob"] for each in first.get("top_logprobs") or [first]]
        takes_all = sum(map(math.exp, values)) > 0.999
    except OutOfTimeError:
        return None
    except Exception as error:
        fault = client.read_fault(error)
        may_pass = fault.passing or (fault.status is not None and (fault.outage or alternatives > 1))
        return None if may_pass else server.scales
    return takes_all and min(values) < _BELOW_ANY_RAW_ALTERNATIVE if len(values) > 1 else server.scales or takes_all


def _probe(client: Client, endpoint: Endpoint, deadline: Deadline) -> Steps[None]:
    if endpoint.server or time.monotonic() < endpoint.next_probe:  # Another call may have asked meanwhile.
        return
    try:
        endpoint.server = by_listing((yield from client.list_models(deadline)), client.model_name() or "")
    except OutOfTimeError:
        raise
    except Exception as error:
        if not client.read_fault(error).outage:
            endpoint.server = OTHER
        # An outage says nothing of the kind of server, so a later call asks again.
        endpoint.failed_probes += 1
        if endpoint.failed_probes >= _QUICK_PROBES:
            endpoint.next_probe = time.monotonic() + PROBE_PAUSE_SECONDS
