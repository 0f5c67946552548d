import pytest

from tests.telemetry.collector import collecting


@pytest.fixture
def collector(monkeypatch):
    with collecting(monkeypatch) as collector:
        yield collector


@pytest.fixture
def tracers():
    """Without one of its own, Langfuse would set the global provider for every later test."""
    from opentelemetry.sdk.trace import TracerProvider

    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def langfuse(collector, tracers):
    from langfuse import Langfuse
    from langfuse._client.resource_manager import LangfuseResourceManager

    yield Langfuse(base_url=collector.url, tracer_provider=tracers, media_upload_thread_count=1)
    collector.is_open.set()
    LangfuseResourceManager.reset()
    tracers.shutdown()


@pytest.fixture
def langsmith(collector):
    from langsmith import Client

    client = Client(api_url=collector.url, api_key="ls-test")
    yield client
    collector.is_open.set()
    client.flush()
    client.cleanup()
