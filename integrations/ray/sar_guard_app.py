"""The service on Ray Serve. `config.yaml` names `build`, and gives it the service's settings."""

import os

import ray
from ray import serve


@serve.deployment(max_ongoing_requests=64, max_queued_requests=256, graceful_shutdown_timeout_s=120)
@serve.ingress()
class Guard:
    def __init__(self, settings):
        self.settings = settings

    def __serve_build_asgi_app__(self):
        from sar_guard.server import create_app  # In the replica, which alone needs the models.

        # Ray leaves a node's GPUs in sight of a replica that was given none.
        device = self.settings.get("device") or os.environ.get("SAR_GUARD_DEVICE") or "auto"
        if device == "auto" and not ray.get_gpu_ids():
            return create_app(self.settings | {"device": "cpu"})
        return create_app(self.settings)


def build(settings):
    return Guard.bind(dict(settings))
