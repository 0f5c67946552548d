import json
import subprocess
import sys
import threading

import pytest
from langchain_core.messages import HumanMessage

from sar_guard import Abstain, BackgroundSink, Raise, get_verdict
from sar_guard.guard import engine_of
from sar_guard.telemetry.backlog import dropped_by_queue
from tests.support.apps import DRAFT, PROMPT, every_way, guessing, make_guard, sample_calls, sure
from tests.support.wire import FakeOpenAI


def shadow(records, share=1.0, action=None, **settings):
    sinks = [BackgroundSink(records.append, texts=True)]
    return make_guard(shadow=share, threshold=0.6, on_uncertain=action or Abstain(), sinks=sinks, **settings)


def held(free):
    return guessing(samples=lambda messages: ["other"] if free.wait(60) else [])


@every_way
@pytest.mark.parametrize("way_in", ["model", "chain", "callback"])
@pytest.mark.parametrize(("action", "name"), [(Abstain(), "abstain"), (Raise(), "raise")])
def test_the_answer_comes_before_any_sample_and_the_record_says_what_would_have_happened(call, way_in, action, name):
    records, free = [], threading.Event()
    llm, config = held(free), {"tags": ["beta"]}
    with shadow(records, action=action) as guard:
        if way_in == "callback":
            message = call(llm, "Capital?", config | {"callbacks": [guard.callback(llm)]})
        else:
            message = (
                call(guard.wrap(PROMPT | llm), {"question": "Capital?"}, config)
                if way_in == "chain"
                else call(guard.wrap(llm), "Capital?", config)
            )
            assert (get_verdict(message).status, get_verdict(message).action) == ("skipped", "pass")
        assert (message.text, records) == (DRAFT, [])
        free.set()
    [record] = records

    assert (record.status, record.action, record.shadow, record.tags) == ("uncertain", name, True, ["beta"])
    assert (record.question, record.answer) == ("Capital?", DRAFT)


def test_a_stream_is_not_held_back():
    with shadow([]) as guard:
        assert len(list(guard.wrap(guessing()).stream("Capital?"))) > 3


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0, 0), (0.3, 20, 105)])
def test_only_the_chosen_share_is_sampled(share, least, most):
    records, llm = [], sure()
    with shadow(records, share) as guard:
        guard.wrap(llm).batch(["Capital?"] * 200)

    assert least <= len(records) == len(sample_calls(llm)) <= most


def test_a_full_queue_drops_and_counts(monkeypatch):
    monkeypatch.setattr("sar_guard.telemetry.shadow._QUEUE_SIZE", 2)
    records, free, before = [], threading.Event(), dropped_by_queue["shadow"]
    with shadow(records) as guard:
        reasons = [get_verdict(guard.wrap(held(free)).invoke("Capital?")).reason for _ in range(10)]
        free.set()

    assert (
        4 <= reasons.count("shadow mode: the queue is full") == dropped_by_queue["shadow"] - before == 10 - len(records)
    )


def test_what_the_app_changes_afterwards_is_not_judged():
    records, history = [], [HumanMessage("Capital?")]
    with shadow(records) as guard, engine_of(guard).shadow.backlog._changed:  # Holds the queue's threads back.
        message = guard.wrap(sure()).invoke(history)
        history[0].content = message.content = "changed"

    assert (records[0].question, records[0].answer) == ("Capital?", "It is Paris")


def test_a_failure_changes_no_answer_and_is_recorded():
    records, fake = [], FakeOpenAI(sample_fault=lambda body: (400, "no"))
    with shadow(records, server="vllm") as guard:
        assert guard.wrap(fake.model()).invoke("Capital?").text == "Paris"
        assert guard.wrap(PROMPT | (lambda _: "no model"), model=sure()).invoke({"question": "Q"}) == "no model"

    assert [(record.status, record.action) for record in records] == [("failed", "abstain")] * 2


@pytest.mark.parametrize("thread", ["main", "late"])
def test_the_queue_is_flushed_at_exit(tmp_path, thread):
    code = """if True:
        import sys, threading, time
        from sar_guard import JsonLinesSink, SARGuard
        from sar_guard.testing import ScriptedChatModel
        llm = ScriptedChatModel(answer="Paris", samples=lambda _: time.sleep(0.1) or ["Paris"])
        app = SARGuard(estimator="pe", shadow=1, sinks=[JsonLinesSink(sys.argv[1])]).wrap(llm)
        ask = lambda: [app.invoke("Capital?") for _ in range(20)]
        ask() if sys.argv[2] == "main" else threading.Timer(0.3, ask).start()
    """
    subprocess.run([sys.executable, "-c", code, tmp_path / "log", thread], check=True)
    assert [json.loads(line)["status"] for line in (tmp_path / "log").read_text().splitlines()] == ["scored"] * 20


@pytest.mark.parametrize(
    ("settings", "said"), [({"shadow": 0.1}, "needs sinks"), ({"shadow": 10, "sinks": [print]}, "0 to 1")]
)
def test_bad_settings(settings, said):
    with pytest.raises(ValueError, match=said):
        make_guard(**settings)


@every_way
def test_a_live_guard_inside_keeps_its_verdict(call):
    with shadow([]) as guard:
        verdict = get_verdict(call(guard.wrap(make_guard(threshold=0.6).wrap(guessing())), "Capital?"))
    assert (verdict.status, verdict.action) == ("uncertain", "flag")


def test_failures_are_logged_in_the_same_share():
    records = []
    with shadow(records, 0) as guard, pytest.raises(ZeroDivisionError):
        guard.wrap(sure(lambda _: 1 / 0)).invoke("Capital?")
    assert records == []


def test_small_talk_is_logged_with_its_kind_and_draws_no_samples():
    records, llm = [], sure("You're welcome!")
    with shadow(records) as guard:
        guard.wrap(llm).invoke("Thanks!")

    assert ([(record.status, record.kind) for record in records], sample_calls(llm)) == (
        [("skipped", "small_talk")],
        [],
    )
