"""Finds out, once for each endpoint, which server a model's URL leads to."""

import time

from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.endpoints import Endpoint, Endpoints
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER, by_fingerprint, by_listing
from sar_guard.core.waiting import Deadline, OutOfTimeError, Steps

_QUICK_PROBES = 3
PROBE_PAUSE_SECONDS = 10.0


def endpoint_of(call: ModelCall, endpoints: Endpoints) -> Endpoint:
    client = client_of(call.model)
    endpoint = endpoints.at(client.url(call.model) or type(call.model).__name__, call.model_name or "")
    endpoint.server = endpoint.server or client.known_server(call.model)
    return endpoint


def detect(call: ModelCall, draft: BaseMessage | None, endpoint: Endpoint, deadline: Deadline) -> Steps[Server]:
    """Most servers sign their replies, and then no request is needed."""
    if endpoint.server is None and draft is not None:
        endpoint.server = by_fingerprint(draft.response_metadata.get("system_fingerprint"))
    if endpoint.server is None:
        yield from endpoint.probing.enter(deadline)
        try:
            yield from _probe(call, endpoint, deadline)
        finally:
            endpoint.probing.leave()
    return endpoint.server or OTHER


def _probe(call: ModelCall, endpoint: Endpoint, deadline: Deadline) -> Steps[None]:
    client = client_of(call.model)
    if endpoint.server or time.monotonic() < endpoint.next_probe:  # Another call may have asked meanwhile.
        return
    try:
        endpoint.server = by_listing((yield from client.list_models(call, deadline)), call.model_name or "")
    except OutOfTimeError:
        raise
    except Exception as error:
        if not client.read_fault(error, call.model).outage:
            endpoint.server = OTHER
        # An outage says nothing of the kind of server, so a later call asks again.
        endpoint.failed_probes += 1
        if endpoint.failed_probes >= _QUICK_PROBES:
            endpoint.next_probe = time.monotonic() + PROBE_PAUSE_SECONDS
