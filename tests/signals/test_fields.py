import json
import math
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from sar_guard import Abstain, Flag, UncertainAnswerError, calibrate, get_verdict, register_estimator
from sar_guard.testing import ScriptedSimilarity
from tests.support.apps import every_way, leaks, make_guard
from tests.support.traces import written
from tests.support.wire import FakeOpenAI


def verdict_of(answer, *samples, surprises=None, threshold=0.5, **keys):
    trace = {"question": "?", "answer": written(answer, surprises), "samples": [written(s, surprises) for s in samples]}
    return make_guard(threshold=threshold, samples=len(samples), similarity=unrelated).score(trace | keys)


def unrelated(pairs):
    return [0.0] * len(pairs)


def with_votes(agreeing, of, surprise=0.0):
    """The confidence of a value that so many samples have."""
    samples = [{"v": "x"}] * agreeing + [{"v": "y"}] * (of - agreeing)
    return verdict_of({"v": "x"}, *samples, surprises={"x": surprise}).confidence


def agreement(own, other, **keys):
    """Of ten samples, the share that would have to be the same for this confidence."""
    found = verdict_of({"v": own}, *[{"v": other}] * 10, **keys).fields["v"]
    [votes] = [votes for votes in range(11) if with_votes(votes, 10) == pytest.approx(found)]
    return votes / 10


class Item(BaseModel):
    product: str
    count: int


class Order(BaseModel):
    customer: str
    items: list[Item]
    speed: Literal["very fast", "fast"]


def order(count=2, customer="DRAFTWORD", speed="fast"):
    return {"customer": customer, "items": [{"product": "rug", "count": count}], "speed": speed}


def test_each_field_has_its_path_and_the_weakest_is_the_whole():
    verdict = verdict_of(order(), order(), order(3), order(4), order(5), order(6), surprises={"rug": 0.1})

    assert verdict.fields == pytest.approx(
        dict.fromkeys(("customer", "items", "speed"), with_votes(5, 5))
        | {"items[0].count": with_votes(1, 5), "items[0].product": with_votes(5, 5, 0.1)}
    )
    assert (verdict.kind, verdict.status, verdict.weak_fields) == ("structure", "uncertain", ["items[0].count"])
    assert verdict.confidence == pytest.approx(with_votes(1, 5))
    assert with_votes(1, 5) < with_votes(4, 5, 0.1) < with_votes(5, 5, 0.1) < with_votes(5, 5)


def test_free_text_may_agree_by_its_meaning_but_not_with_other_numbers():
    def found(own, other, alike):
        row = {"question": "?", "answer": written({"v": own}), "samples": [written({"v": other})] * 5}
        return make_guard(threshold=0.5, similarity=lambda pairs: [alike] * len(pairs)).score(row).status

    assert found("the parcel is late", "delivery was delayed", 1.0) == "confident"
    assert found("the parcel is late", "delivery was delayed", 0.0) == "uncertain"
    assert found("late by 2 days", "late by 3 days", 1.0) == "uncertain"


@pytest.mark.parametrize(("other", "weak"), [(order(), []), (order(3), ["items[0].count"])])
def test_a_structure_with_no_logprobs_is_judged_by_its_samples(other, weak):
    row = {"question": "?", "answer": {"text": json.dumps(order())}, "samples": [{"text": json.dumps(other)}] * 5}
    verdict = make_guard(threshold=0.5).score(row)
    assert (verdict.weak_fields, verdict.evidence) == (weak, ["samples"])


def test_braces_quotes_and_keys_do_not_count():
    forced = dict.fromkeys([*'{}[]":,', "customer", "items", "count"], 13.0)
    assert verdict_of(order(), order(), order(), surprises=forced).confidence == with_votes(2, 2)


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.text(max_size=4), _VALUES, max_size=4), _VALUES)
def test_key_order_and_layout_change_nothing(answer, other):
    sample = {**answer, "other": other}
    respelled = [json.dumps(each, sort_keys=True, indent=1, ensure_ascii=False) for each in (answer, sample)]

    assert verdict_of(answer, respelled[0], respelled[0]).confidence == with_votes(2, 2)
    assert verdict_of(answer, answer, sample).fields == verdict_of(respelled[0], *respelled).fields != {}


@given(st.text(alphabet='{}[]":,\\ a1-e.tru', max_size=30))
def test_any_junk_in_a_sample_is_only_disagreement(junk):
    assert verdict_of({"key": "value"}, "{" + junk, "[" + junk).confidence == with_votes(0, 2)


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        (1, 1.0, 1),
        (1000, 1001, 0),
        (10**20, 10**20 + 1, 0),
        (-5, 5, 0),
        (1, True, 0),
        (1, "1", 0),
        (None, "", 0),
        (True, False, 0),
        ("The Hague", "the hague.", 1),
        ("Paris", "Paris, France", 0.5),
        ("New York", "New Delhi", 0),
        ("Room 4", "Room 4 5", 0),
        ("paid", "not paid", 0),
        ("red green blue black white", "red green blue black grey", 0.8),
    ],
)
def test_values_are_compared_as_values(own, other, expected):
    assert agreement(own, other) == pytest.approx(expected)


def test_an_enum_agrees_wholly_or_not_at_all():
    schema = {"properties": {"v": {"$ref": "#/$defs/S"}}, "$defs": {"S": {"enum": ["fast", "very fast"]}}}
    assert (agreement("fast", "very fast"), agreement("fast", "very fast", schema=schema)) == pytest.approx((0.5, 0))


def test_what_a_grammar_forces_within_a_value_does_not_count():
    schema = {"properties": {"a": {"enum": ["in stock", "sold out"]}, "b": {"const": "v1"}, "c": {"type": "boolean"}}}
    same = {"a": "in stock", "b": "v1", "c": True}

    verdict = verdict_of(same, same, same, surprises={"in": 0.1, "stock": 9, "v1": 9, "true": 9}, schema=schema)

    surprises = {"a": 0.1, "b": 0.0, "c": math.log(2)}
    assert verdict.fields == pytest.approx({name: with_votes(2, 2, each) for name, each in surprises.items()})


def test_what_the_answer_leaves_out_is_a_weak_field():
    fuller = {"tags": ["x", "y"], "note": "late", "none": None}
    assert verdict_of({"tags": ["x"]}, *[fuller] * 5).weak_fields == ["note", "tags"]


def test_items_are_matched_and_one_that_moved_agrees_by_half():
    assert verdict_of(["x", "y"], ["y", "x"], ["y", "x"]).fields["[0]"] == pytest.approx(with_votes(1, 2))
    assert verdict_of(["w", "x", "y"], *[["x", "y"]] * 5).weak_fields == ["[0]"]


def test_a_sample_that_was_cut_off_supports_what_it_reached():
    cut = '{"a": "x", "b": "y'
    assert verdict_of({"a": "x", "b": "y"}, *[cut] * 5).weak_fields == ["b"]


def test_what_cannot_be_read_fails():
    verdict = verdict_of(*["[" * 99 + "]" * 99] * 3)
    assert (verdict.status, "nested over 64" in verdict.reason) == ("failed", True)


def server_of(method, answer, *samples):
    def reply(value):
        return {"name": "Order", "arguments": value} if method == "function_calling" else json.dumps(value)

    return FakeOpenAI(reply(answer), list(map(reply, samples)), logprob=-0.01)


@every_way
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_the_error_names_the_weak_fields_and_no_value(method, call):
    llm = server_of(method, order(), order(3, speed="very fast"), order(4, speed="very fast")).model()
    guard = make_guard(threshold=0.5, on_uncertain=Abstain())

    for app in (
        guard.wrap(llm).with_structured_output(Order, method=method),
        guard.wrap(llm.with_structured_output(Order, method=method)),
    ):
        with pytest.raises(UncertainAnswerError, match=r"weak fields: items\[0\].count, speed") as raised:
            call(app, "Two rugs")
        assert not leaks([raised.value.verdict, str(raised.value)])


def live_verdict(server, prompt="Two rugs", response_format=Order, **settings):
    return get_verdict(make_guard(**settings).wrap(server.model()).invoke(prompt, response_format=response_format))


def test_a_key_that_the_model_made_up_is_not_named():
    prices = {"prices": {"DRAFTWORD": 1}}
    schema = {"type": "object", "properties": {"prices": {"additionalProperties": {"type": "integer"}}}}
    by_schema = {"type": "json_schema", "json_schema": {"name": "p", "schema": schema}}

    for prompt, response_format in (("DRAFTWORD costs 1", by_schema), ("JSON with prices", {"type": "json_object"})):
        assert list(live_verdict(server_of("json", prices, prices), prompt, response_format).fields) == ["prices.#1"]


@pytest.mark.parametrize(("estimator", "samples"), [("sar", 5), ("lexical_similarity", 5), ("answer_nll", 0)])
def test_a_named_estimator_decides_a_structure_and_has_no_fields(estimator, samples):
    verdict = live_verdict(server_of("json", order(), order()), estimator=estimator)

    assert (verdict.estimator, list(verdict.scores), verdict.samples) == (estimator, [estimator], samples)
    assert (verdict.kind, verdict.fields) == ("structure", {})
    assert any("a schema forces tokens" in warning for warning in verdict.warnings)


def test_early_stopping_keeps_the_weak_fields():
    verdict = live_verdict(server_of("json", order(), order(3)), adaptive=True, threshold=0.7)
    assert (verdict.samples >= 2, verdict.weak_fields[0]) == (True, "items[0].count")


def test_an_estimator_of_ones_own_or_of_a_profile_still_decides():
    register_estimator("always_sure", lambda _: 0.0, needs=["samples"])
    rows = [{"confidence": n / 100, "estimator": "pe", "correct": n > 30} for n in range(100)]
    server = server_of("json", order(), order(3))

    own = live_verdict(server, estimator="always_sure", threshold=0.5, on_uncertain=Flag())
    profiled = live_verdict(server, profile=calibrate(rows, coverage=0.5), similarity=None)

    assert [(each.estimator, each.status) for each in (own, profiled)] == [
        ("always_sure", "confident"),
        ("pe", "confident"),
    ]
    assert own.fields == profiled.fields == {}


def test_a_log_of_the_default_can_be_calibrated_for_structures():
    rows = [{"confidence": n / 100, "estimator": "sar_auto", "correct": n > 30} for n in range(100)]
    profile = calibrate(rows, coverage=0.5, similarity=ScriptedSimilarity())

    verdict = live_verdict(server_of("json", order(), order(3)), profile=profile)

    assert (verdict.estimator, verdict.weak_fields, verdict.p_correct < 0.5) == ("sar_auto", ["items[0].count"], True)


@pytest.mark.parametrize(
    ("own", "other", "share"),
    [("Roberts", "Robert", 0.5), ("a.b@x.com", "b@x.com", 0.5), ("2020-01-02", "2020-02-01", 0)],
)
def test_names_that_differ_a_little_do_not_agree_in_full(own, other, share):
    assert agreement(own, other) == pytest.approx(share)


def test_values_behind_a_nan_are_read():
    assert "c" in verdict_of('{"b": NaN, "c": "Lyon"}', *['{"b": NaN, "c": "Nice"}'] * 5).weak_fields


def test_a_stored_trace_with_a_schema_is_judged_as_the_live_call_is():
    trace = {"question": "?", "answer": written(order()), "samples": [written(order(3))] * 5}
    guard = make_guard(threshold=0.5)
    assert guard.score(trace | {"schema": Order.model_json_schema()}).weak_fields == ["items[0].count"]
    assert guard.score(trace).weak_fields == ["items[0].count"]
