"""A package that scoring lacks is named in the verdict."""

import sys
from importlib import import_module

import pytest

from sar_guard import BackgroundSink, OpenTelemetrySink, SARGuard
from tests.support.traces import generation, trace


def verdict_of(work, answer="in Paris", **settings):
    guard = SARGuard(similarity=lambda pairs: work(), **settings)
    with guard:
        return guard.score(trace(generation("in Lyon"), generation("in Nice")) | {"answer": generation(answer)})


def with_advice():
    try:
        import_module("absent_helper")
    except ImportError as error:
        raise ImportError("Could not start. Try: the manual") from error


def by_hand():
    raise ModuleNotFoundError("No module named 'absent_helper'")


@pytest.mark.parametrize("work", [lambda: import_module("absent_helper.part"), with_advice, by_hand])
@pytest.mark.parametrize("answer", ["in Paris", "a", "No module is named so"])
def test_the_package_is_named_also_in_a_log_without_texts(work, answer):
    records = []
    verdict = verdict_of(work, answer, sinks=[BackgroundSink(records.append)])

    assert verdict.reason == records[0].reason == "the package 'absent_helper' is missing, or cannot be imported"


@pytest.mark.parametrize(
    ("module", "extra"),
    [("jinja2", "evaluation"), ("jsonpath", "evaluation"), ("aiohttp", "serving"), ("prometheus_client", "telemetry")],
)
def test_one_of_ours_comes_with_its_extra(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    reason = verdict_of(lambda: import_module(module), "the client has 2 paths").reason

    assert f"'{module}'" in reason
    assert f"pip install 'sar-guard[{extra}]'" in reason


def test_so_does_a_part_that_asks_for_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert "pip install 'sar-guard[telemetry]'" in verdict_of(OpenTelemetrySink).reason


@pytest.mark.parametrize(
    ("answer", "module"),
    [("Use Zorblib", "zorblib"), ("xq", "plugin_xq"), ("It is Zorb", "libzorb3"), ("Use jinja2", "jinja2")],
)
def test_a_package_that_the_answer_names_is_not(answer, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert verdict_of(lambda: import_module(module), answer).reason == "ModuleNotFoundError"
