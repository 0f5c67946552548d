"""Finds out, once for each endpoint, which server a model's URL leads to."""

import time

from sar_guard.backends.client import Client
from sar_guard.backends.endpoints import Endpoint, Endpoints
from sar_guard.backends.reply import Reply
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER, by_fingerprint, by_listing
from sar_guard.core.waiting import Deadline, OutOfTimeError, Steps

_QUICK_PROBES = 3
PROBE_PAUSE_SECONDS = 10.0


def endpoint_of(client: Client, endpoints: Endpoints) -> Endpoint:
    endpoint = endpoints.at(client.address(), client.model_name() or "")
    endpoint.server = endpoint.server or client.known_server()
    return endpoint


def detect(client: Client, draft: Reply | None, endpoint: Endpoint, deadline: Deadline) -> Steps[Server]:
    """Most servers sign their replies, and then no request is needed."""
    if endpoint.server is None and draft is not None:
        endpoint.server = by_fingerprint(draft.fingerprint)
    if endpoint.server is None:
        yield from endpoint.probing.enter(deadline)
        try:
            yield from _probe(client, endpoint, deadline)
        finally:
            endpoint.probing.leave()
    return endpoint.server or OTHER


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
