"""The service as a replica of a Ray Serve deployment."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

from fastapi import FastAPI

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.core import extras
from sar_guard.server.app import build_app
from sar_guard.server.metrics_board import MetricsBoard, values_of
from sar_guard.server.metrics_page import MetricsPage
from sar_guard.server.options import checked_options
from sar_guard.telemetry.sinks import Sink

_BOARD = "sar_guard_metrics"
_SECONDS_BETWEEN_POSTS = 1
_SECONDS_FOR_AN_ANSWER = 10


def deployment_actors() -> list[Any]:
    """For `serve.deployment`: the actor that adds up the replicas' metrics."""
    extras.require("ray", "ray")
    import ray
    from ray.serve.config import DeploymentActorConfig

    return [DeploymentActorConfig(name=_BOARD, actor_class=ray.remote(MetricsBoard), actor_options={"num_cpus": 0})]


def replica_app(settings: Mapping[str, Any], *, sinks: Iterable[Sink] = ()) -> FastAPI:
    """As `create_app`, in a replica of a deployment that has `deployment_actors()`."""
    import ray

    options = checked_options(settings)
    if options.device == "auto" and not ray.get_gpu_ids():  # Ray leaves a node's GPUs in sight of such a replica.
        options = options.model_copy(update={"device": "cpu"})
    return build_app(options, _PageOfAllReplicas(), sinks, returns_the_id=False)  # Ray's proxy does that.


class _PageOfAllReplicas(MetricsPage):
    def __init__(self) -> None:
        super().__init__()
        self._replica, self._in_turn = uuid4().hex, asyncio.Lock()
        self._board: Any = None

    @asynccontextmanager
    async def kept_current(self) -> AsyncIterator[None]:
        posting = asyncio.create_task(self._post_for_ever())
        try:
            yield
        finally:
            posting.cancel()
            with suppress(RequestError):
                await self._tell_the_board("leave")

    async def render(self) -> bytes:
        return bytes(await self._tell_the_board("page"))

    async def _post_for_ever(self) -> None:
        while True:
            with suppress(RequestError):  # Ray starts another board, and the next post has all again.
                await self._tell_the_board("post")
            await asyncio.sleep(_SECONDS_BETWEEN_POSTS)

    async def _tell_the_board(self, method: str) -> Any:
        from ray import serve
        from ray.exceptions import RayError

        try:
            # In turn, or older values might overtake newer ones.
            async with asyncio.timeout(_SECONDS_FOR_AN_ANSWER), self._in_turn:
                self._board = self._board or await asyncio.to_thread(serve.get_deployment_actor, _BOARD)
                return await getattr(self._board, method).remote(self._replica, values_of(self.registry))
        except (RayError, TimeoutError, ValueError):
            self._board = None
            # This replica's own counts would look like a fall in the sum.
            raise RequestError(503, "the actor that adds up the replicas' metrics does not answer") from None
