import pytest

from tests.support.service import FakeUpstream


@pytest.fixture
def large(hosted):
    """A second server, whose answers begin with "Large"."""
    fake = FakeUpstream(opening="Large")
    fake.url = hosted(fake.app) + "/v1"
    return fake
