"""One guessing model on a real server, caught through every way in."""

import pytest

from sar_guard.server import create_app
from tests.support import litellm, servers
from tests.support.every_way import Guarded, Model, Way, chat, langchain, pydantic_ai

pytestmark = [*litellm.ON_LITELLM, pytest.mark.models]

QUESTION = "Who was Napoleon's dentist? Give only the name."
ASKED = {"temperature": 0, "seed": 0, "max_tokens": 8}


def test_a_guess_gets_one_verdict(hosted, tmp_path):
    def service(**settings):
        return hosted(create_app(settings))

    def verdict_through(app):
        seen = app.ask(QUESTION)
        assert seen.text == "I don't know."
        return seen.verdict

    # With one slot, no request's numbers depend on what shares its batch.
    with servers.llama_cpp(tmp_path, "--parallel", "1", "--no-cache-prompt") as server:
        model, settings = Model(server.url, "smol", ASKED), {"threshold": 0.5, "on_uncertain": "abstain"}
        ways = [Way(langchain), Way(chat), Way(pydantic_ai), Way(chat, is_proxied=True)]
        apps = [Guarded(way, model, tmp_path / way.name, service, **settings) for way in ways]
        first, *others = map(verdict_through, apps)
        with litellm.in_front_of(apps[-1].model.url) as gateway:
            apps[-1].model = Model(gateway, "guarded", ASKED, key=litellm.KEY)
            others.append(verdict_through(apps[-1]))

    assert (first.status, first.action, first.server) == ("uncertain", "abstain", "llama.cpp")
    for verdict in others:
        assert (verdict.status, verdict.kind, verdict.evidence) == (first.status, first.kind, first.evidence)
        assert verdict.confidence == pytest.approx(first.confidence, abs=1e-4)
