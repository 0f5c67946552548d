"""Which score decides, and what follows from that for profiles, evaluations and a call's own settings."""

import random

import pytest
from langchain_core.exceptions import ModelError
from langchain_core.messages import AIMessage

from sar_guard import (
    Abstain,
    Clarify,
    Profile,
    Raise,
    SARGuard,
    Trim,
    UncertainAnswerError,
    calibrate,
    register_estimator,
    register_similarity,
)
from sar_guard.testing import ScriptedChatModel, ScriptedSimilarity
from tests.released.release import STORED
from tests.support.apps import ABSTENTION, guessing, make_guard
from tests.support.evaluating import evaluate, write
from tests.support.traces import generation, trace, written

register_similarity("for-plans", ScriptedSimilarity())

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def labelled(count, seed=0, calls=False, **keys):
    """Most tokens are certain, so `ln_pe` runs far higher than the default."""
    chance = random.Random(seed)

    def reply(city, surprise):
        called = {"tool_calls": [{"name": "visit", "args": {"city": city}}]} if calls else {}
        return written({"city": city}, {city: surprise}, **called)

    for number in range(count):
        correct = chance.random() > 0.3
        surprise = chance.uniform(0.05, 0.8) if correct else chance.uniform(0.6, 1.5)
        answer, *samples = (reply("Lima" if correct else f"Town{index}", surprise) for index in range(6))
        yield trace(*samples, answer=answer, id=f"{seed}-{calls}-{number}", correct=correct, **keys)


def log_of(guard, rows):
    return [guard.score(row).model_dump(mode="json") | {"correct": row["correct"]} for row in rows]


def error_among_those_that_pass(profile, rows):
    guard = SARGuard(profile=profile)
    passed = [row["correct"] for row in rows if guard.score(row).status == "confident"]
    assert len(passed) > 100
    return 1 - sum(passed) / len(passed)


@pytest.mark.parametrize("estimator", ["ln_pe", "sar_auto"])
def test_a_profile_from_structures_keeps_its_promise(estimator):
    profile = calibrate(labelled(300, schema=SCHEMA), max_error=0.15, estimator=estimator, similarity="for-plans")
    assert error_among_those_that_pass(profile, labelled(300, seed=1, schema=SCHEMA)) < 0.15


def test_a_profile_from_tool_calls_judges_them_and_keeps_its_promise():
    profile = calibrate(labelled(300, calls=True), max_error=0.15, similarity="for-plans")
    assert error_among_those_that_pass(profile, labelled(300, seed=1, calls=True)) < 0.15


@pytest.mark.parametrize("path", ["profile.json", "profile_of_structures.json"])
@pytest.mark.parametrize("answer", ['{"a": 1}', '{"a": "cut', '"scalar"'])
def test_a_profile_of_the_first_release_vouches_for_no_structure(path, answer, tmp_path, caplog):
    """Nothing in it says whether its threshold was found on the fields' score."""
    Profile.load(STORED / path).save(saved_again := tmp_path / "profile.json")
    guard = SARGuard(profile=saved_again, on_uncertain=Abstain())

    verdict = guard.score(next(labelled(1, schema=SCHEMA)))

    assert (verdict.status, verdict.action, verdict.p_correct) == ("failed", "abstain", None)
    assert "calibrate again" in verdict.reason
    assert "promise is void if" in caplog.text
    with pytest.raises(UncertainAnswerError, match="calibrate again"):
        guard.wrap(ScriptedChatModel(answer=answer)).invoke("?", response_format={"type": "json_object"})


def test_such_a_profile_still_holds_where_its_own_estimator_always_decided():
    register_estimator("own", lambda evidence: 0.0, needs=["samples"])
    profile = Profile.load(STORED / "profile_of_structures.json").model_copy(update={"estimator": "own"})
    assert SARGuard(profile=profile).score(next(labelled(1, schema=SCHEMA))).status == "confident"


@pytest.mark.parametrize("estimator", ["lexical_similarity", "answer_nll", "pe"])
def test_a_log_of_structures_is_calibrated_on_the_score_that_it_names(estimator):
    rows = list(labelled(200, schema=SCHEMA))
    log = log_of(SARGuard(estimator=estimator), rows)

    again = SARGuard(profile=calibrate(log, max_error=0.15)).score(rows[0])

    assert (again.estimator, again.confidence) == (log[0]["estimator"], log[0]["confidence"])


def test_a_log_of_every_kind_is_calibrated_on_the_estimator_that_scored_all_answers(caplog):
    rows = [*labelled(100), *labelled(100, seed=1, schema=SCHEMA), *labelled(30, calls=True)]
    from_log = calibrate(log_of(SARGuard(estimator="pe", tool_calls=True), rows), max_error=0.15)
    from_traces = calibrate(rows, max_error=0.15, estimator="pe")

    assert (from_log.estimator, from_log.measured["labels"]) == ("pe", 200)
    assert (from_log.threshold, from_log.measured) == (from_traces.threshold, from_traces.measured)
    assert caplog.text.count("30 answers call a tool") == 2


def test_naming_the_default_too_does_not_count_served_calls_against_another_estimator(tmp_path):
    rows = [*labelled(40), *labelled(40, calls=True)]
    path, both = write(tmp_path / "t.jsonl", rows), ["--estimator", "pe", "--estimator", "sar_auto"]

    alone, beside = (evaluate(tmp_path, path, *flags)[1]["sets"][0]["estimators"]["pe"] for flags in (both[:2], both))

    assert alone["auroc"] == beside["auroc"]
    assert calibrate(rows, coverage=0.4, estimator=["pe", "sar_auto"], similarity="for-plans").measured["labels"] == 40


def test_json_is_a_refusal_only_where_it_wraps_one():
    guard = make_guard(threshold=0.5, refusals=["I don't know"])
    assert guard.score(trace(*['{"song": "I don\'t know", "year": 1980}'] * 5)).status == "confident"
    assert guard.score(trace(*['{"a": "I don\'t know"}'] * 5)).status == "uncertain"


def test_eval_reports_each_estimators_own_score_of_a_structure(tmp_path):
    def evaluated(**keys):
        flags = ["--estimator", "pe", "--estimator", "ln_pe"]
        return evaluate(tmp_path, write(tmp_path / "t.jsonl", labelled(20, **keys)), *flags)[1]["sets"][0]

    plain, structured = evaluated(), evaluated(schema=SCHEMA)

    assert [row["scores"] for row in structured["answers"]] == [row["scores"] for row in plain["answers"]]
    assert {row["estimator"] for row in structured["answers"]} == {"pe"}


def test_an_estimator_that_is_only_reported_does_not_move_the_one_that_decides():
    row = next(labelled(1, schema=SCHEMA))
    alone, beside = (SARGuard(estimator=["lexical_similarity", *more]).score(row) for more in ([], ["pe"]))
    assert (alone.estimator, alone.confidence) == (beside.estimator, beside.confidence)


@pytest.mark.parametrize(
    ("settings", "estimator", "complaint"),
    [
        ({"on_uncertain": Clarify()}, "answer_nll", "needs samples"),
        ({"on_uncertain": Trim()}, "pe", "needs the default estimator"),
        ({"on_uncertain": Abstain(), "stream_sentences": True}, "pe", "stream_sentences"),
    ],
)
def test_a_call_is_refused_what_the_constructor_would_be(settings, estimator, complaint):
    guarded = make_guard(threshold=0.5, **settings).wrap(guessing())
    with pytest.raises(ValueError, match=complaint):
        guarded.invoke("?", {"configurable": {"sar_estimator": estimator}})


@pytest.mark.parametrize("tool_calls", [False, {"pay": 0.8}, {"visit": None, "*": 0.8}])
def test_a_stored_call_to_a_tool_with_no_threshold_is_skipped(tool_calls):
    verdict = SARGuard(estimator="pe", threshold=0.9, tool_calls=tool_calls).score(next(labelled(1, calls=True)))
    assert (verdict.status, verdict.action, verdict.id) == ("skipped", "pass", "0-True-0")


def test_a_stored_call_that_stands_for_the_answer_is_a_structure():
    row = next(labelled(1, calls=True, answer_tools=["visit"]))
    assert list(make_guard().score(row).fields) == ["city"]


@pytest.mark.parametrize("tool_calls", [False, True])
def test_samples_that_agree_on_a_tool_call_do_not_vouch_for_prose(tool_calls):
    call = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "capital"}, "id": "1"}])
    guard = make_guard(threshold=0.5, on_uncertain=Abstain(), tool_calls=tool_calls)
    assert guard.wrap(ScriptedChatModel(answer="Lyon", samples=[call])).invoke("Capital?").text == ABSTENTION


def test_a_stored_trace_needs_no_samples_where_a_live_call_draws_none():
    verdict = SARGuard(estimator="answer_nll").score({"question": "?", "answer": generation("Lima"), "samples": []})
    assert (verdict.status, verdict.score) == ("scored", 0.1)


def raise_it(answer):
    raise UncertainAnswerError(answer.verdict)


@pytest.mark.parametrize("action", [Raise(), raise_it])
def test_under_langchain_a_withheld_answer_is_a_model_error(action):
    with pytest.raises(UncertainAnswerError) as raised:
        make_guard(threshold=0.5, on_uncertain=action).wrap(guessing()).invoke("?")
    assert isinstance(raised.value, ModelError)
