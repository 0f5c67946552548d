"""Finds out, once for each endpoint, which server a model's URL leads to."""

from langchain_core.messages import BaseMessage

from sar_guard.sampling.call import ModelCall
from sar_guard.sampling.clients.kinds import client_of
from sar_guard.sampling.endpoints import Endpoint, Endpoints
from sar_guard.sampling.faults import read_fault
from sar_guard.sampling.servers.base import Server
from sar_guard.sampling.servers.kinds import OTHER, by_fingerprint, by_listing
from sar_guard.waiting import Deadline, OutOfTimeError, Steps

_MOST_PROBES = 3


def endpoint_of(call: ModelCall, endpoints: Endpoints) -> Endpoint:
    client = client_of(call.model)
    endpoint = endpoints.at(client.url(call.model) or type(call.model).__name__, _model_name(call))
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
    if endpoint.server is None:  # Else another call found out meanwhile.
        endpoint.probes += 1
        try:
            endpoint.server = by_listing((yield from client.list_models(call, deadline)), _model_name(call))
        except OutOfTimeError:
            raise
        except Exception as error:
            if read_fault(error, client.secrets(call.model)).outage and endpoint.probes < _MOST_PROBES:
                return  # The next call asks again.
            endpoint.server = OTHER


def _model_name(call: ModelCall) -> str:
    name = call.setting("model", "model_name")
    return name if isinstance(name, str) else ""
