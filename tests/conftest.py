import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support import servers

os.environ["LANGSMITH_TRACING"] = "false"
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // int(workers))))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def llama_cpp(tmp_path_factory):
    """The base URL of a real llama.cpp, with its default of four slots."""
    with servers.llama_cpp(tmp_path_factory.mktemp("llama")) as server:
        yield server.url


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with servers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server.url


@pytest.fixture
def llm_cache():
    from langchain_core.caches import InMemoryCache
    from langchain_core.globals import set_llm_cache

    cache = InMemoryCache()
    set_llm_cache(cache)
    yield cache
    set_llm_cache(None)


@pytest.fixture
def hosted():
    """Hosts ASGI apps until the test ends, and gives their URLs."""
    from tests.support.service import hosting

    with ExitStack() as stack:
        yield lambda app: stack.enter_context(hosting(app))


@pytest.fixture
def upstream(hosted):
    from tests.support.service import FakeUpstream

    fake = FakeUpstream()
    fake.url = hosted(fake.app) + "/v1"
    return fake


@pytest.fixture
def service(hosted, upstream, monkeypatch):
    """Starts the service in front of `upstream`, with a scripted similarity, and gives its URL."""
    from sar_guard import register_similarity
    from sar_guard.server import create_app
    from sar_guard.testing import ScriptedSimilarity

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    register_similarity("scripted", ScriptedSimilarity())
    defaults = {"base_url": upstream.url, "similarity": "scripted", "threshold": 0.5}
    return lambda **settings: hosted(create_app(defaults | settings))
