import os
import re
import ssl
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from tests.support import servers

os.environ["LANGSMITH_TRACING"] = "false"
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // int(workers))))
# Each new HTTP client would read the certificates again, which takes longer than most tests.
ssl.create_default_context = cache(ssl.create_default_context)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--store-replies", action="store_true", help="keep what real models say in the docs' tests")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share something slow to start run on one worker, so that it starts once."""
    for item in items:
        names = {*item.fixturenames, *(mark.name for mark in item.iter_markers())}
        if "servers" in names:  # A parameter may name the server.
            names |= set(re.findall(r"\w+", item.name.partition("[")[2]))
        if group := next((name for name in ("vllm", "ollama", "ray", "browser") if name in names), None):
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def llama_cpp(tmp_path_factory):
    """The base URL of a real llama.cpp, with its default of four slots."""
    with servers.llama_cpp(tmp_path_factory.mktemp("llama")) as server:
        yield server.url


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with servers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server.url


@pytest.fixture(scope="session")
def vllm(tmp_path_factory):
    if url := os.environ.get("SAR_GUARD_TEST_VLLM_URL"):  # One that `scripts/vllm/serve` has started.
        yield url
        return
    with servers.vllm(tmp_path_factory.mktemp("vllm")) as server:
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
