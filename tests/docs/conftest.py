import pytest

from tests.docs.replay import replaying


@pytest.fixture
def replayed(request):
    with replaying(store=request.config.getoption("--store-replies")):
        yield
