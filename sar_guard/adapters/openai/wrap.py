"""What `SARGuard.wrap` does with a client of the `openai` package."""

from typing import Any

from openai import OpenAI

from sar_guard.adapters.openai import _private
from sar_guard.adapters.openai.guarding import Guarding, guarding
from sar_guard.adapters.openai.routes import NO_WEBSOCKETS
from sar_guard.adapters.openai.target import ClientTarget
from sar_guard.engine.engine import Engine
from sar_guard.engine.served_promise import check_reroutes
from sar_guard.policy.actions import Reroute


def wrap_client(engine: Engine, client: Any) -> Any:
    policy = engine.settings.policy
    if policy.can_review:
        raise ValueError("Review() pauses a LangChain agent, so it needs guard.middleware()")
    if isinstance(_private.http_client_of(client), Guarding):
        raise ValueError("this client is guarded already; for several thresholds, give one guard bands=")
    check_reroutes(engine.settings, engine.target_of)
    engine.check_second_opinion()
    for target in (engine.target_of(action) for action in policy.named_actions if isinstance(action, Reroute)):
        if isinstance(target, ClientTarget) and isinstance(client, OpenAI):
            target.check_for_threads()
    return _guarded_copy(engine, client, _private.http_client_of(client))


def _guarded_copy(engine: Engine, client: Any, http: Any, **changes: Any) -> Any:
    copy = type(client).copy(client, http_client=guarding(http, engine), **changes)
    if not engine.shadow:
        copy.websocket_base_url = NO_WEBSOCKETS

    def with_options(*, http_client: Any = None, **changes: Any) -> Any:
        """The client's own would leave the guard behind with the old `http_client`."""
        return _guarded_copy(engine, copy, http_client or http, **changes)

    copy.copy = copy.with_options = with_options
    return copy
