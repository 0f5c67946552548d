"""The service on Ray Serve. `config.yaml` names `build`, and gives it the service's settings."""

from ray import serve


@serve.deployment(max_ongoing_requests=64, max_queued_requests=256, graceful_shutdown_timeout_s=120)
@serve.ingress()
class Guard:
    def __init__(self, settings):
        self.settings = settings

    def __serve_build_asgi_app__(self):
        from sar_guard.server import create_app  # In the replica, which alone needs the models.

        return create_app(self.settings)


def build(settings):
    return Guard.bind(dict(settings))
