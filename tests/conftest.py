import os

import pytest
from hypothesis import settings

from tests.support import servers

os.environ["LANGSMITH_TRACING"] = "false"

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
