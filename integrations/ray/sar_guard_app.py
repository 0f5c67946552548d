"""The service on Ray Serve. `config.yaml` names `build`, and gives it the service's settings."""

from ray import serve

from sar_guard.server import ray_serve


@serve.deployment(
    max_ongoing_requests=64,
    max_queued_requests=256,
    graceful_shutdown_timeout_s=120,
    deployment_actors=ray_serve.deployment_actors(),
)
@serve.ingress()
class Guard:
    def __init__(self, settings):
        self.settings = settings

    def __serve_build_asgi_app__(self):
        return ray_serve.replica_app(self.settings)  # In the replica, which alone loads the models.


def build(settings):
    return Guard.bind(dict(settings))
