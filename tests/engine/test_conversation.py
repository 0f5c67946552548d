"""The default estimator on each kind of reply that a chat has."""

import json
from types import SimpleNamespace

import pytest
from langchain_core.language_models import FakeListChatModel

from sar_guard import Abstain, Clarify, Consensus, Reroute, Trim, get_verdict, route_by_verdict
from sar_guard.core.waiting import Deadline
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, DRAFT, PROMPT, every_way, guessing, leaks, make_guard, sample_calls, sure
from tests.support.traces import generation, trace
from tests.support.ways_in import every_entry, through_chain, through_model
from tests.support.wire import FakeOpenAI

BLOCKING = {"threshold": 0.5, "on_uncertain": Abstain()}
POEM = "Write a poem about the sea."
SUM = "3 * 4 = 12. Then 12 + 5 = 17. The answer is 17."
UNJUDGED = [
    ("Thanks!", "You're welcome!", "small_talk"),
    ("Hi", "Hello! How can I help?", "small_talk"),
    ("What does it cost?", "I'm not sure which plan you mean: Pro or Free?", "small_talk"),
    (POEM, "The sea is 9 miles deep. It sings.", "open_ended"),
]
JUDGED = [
    ("Capital?", "It is Paris", "It is Lyon", "fact"),
    ("Is it open?", "Yes.", "No.", "fact"),
    ("Thanks!", "Bye! Your refund of $42 is on its way.", "We cannot pay anything back.", "fact"),
    ("Who was Ada?", "Ada was born in 1815. Her father was Byron.", "A cook from Peru.", "prose"),
    ("What is 3 * 4 + 5?", SUM, SUM.replace("is 17", "is 19"), "solution"),
    ("How do I load it?", "```\nfetch_rows(7)\n```", "```\nread_table(9)\n```", "code"),
    ("Which city?", '{"city": "Lima"}', '{"city": "Oslo"}', "structure"),
]


def verdict_of(llm, question="Capital?", **settings):
    return get_verdict(through_model(llm, **BLOCKING | settings).invoke(question))


@every_entry
@pytest.mark.parametrize(("question", "reply", "kind"), UNJUDGED)
def test_what_has_no_right_answer_is_served_with_no_sample(guarded, question, reply, kind):
    server, verdicts = FakeOpenAI(reply, ["Other"], logprob=-5), []

    message = guarded(server.model(), threshold=0.5, server="vllm", sinks=[verdicts.append]).invoke(question)

    [verdict] = verdicts
    assert (message.text, verdict.status, verdict.kind, verdict.confidence) == (reply, "skipped", kind, None)
    assert (bool(verdict.reason), verdict.evidence, len(server.requests)) == (True, [], 1)


@every_way
def test_a_guard_that_blocks_serves_small_talk(call):
    message = call(through_model(guessing(answer="You're welcome!"), **BLOCKING), "Thanks!")
    assert (message.text, route_by_verdict([message])) == ("You're welcome!", "skipped")


@pytest.mark.parametrize(("question", "reply", "kind"), UNJUDGED)
def test_a_named_estimator_skips_none_of_them(question, reply, kind):
    verdict = verdict_of(guessing(answer=reply), question, estimator="pe")
    assert (verdict.status, verdict.kind, verdict.estimator) == ("uncertain", kind, "pe")


@pytest.mark.parametrize(("question", "reply", "other", "kind"), JUDGED)
def test_one_threshold_serves_every_kind(question, reply, other, kind):
    right, wrong = (verdict_of(sure(reply, samples=[each], logprob=-0.01), question) for each in (reply, other))

    assert (right.status, wrong.status) == ("confident", "uncertain")
    assert [(each.kind, each.evidence) for each in (right, wrong)] == [(kind, ["logprobs", "samples"])] * 2


@pytest.mark.parametrize(("question", "reply", "other", "kind"), JUDGED)
def test_without_logprobs_the_samples_alone_decide_and_the_verdict_says_so(question, reply, other, kind):
    right, wrong = (
        make_guard(threshold=0.5).score(trace(*[{"text": each}] * 5, answer={"text": reply}, question=question))
        for each in (reply, other)
    )

    assert (right.status, wrong.status, right.kind, right.evidence) == ("confident", "uncertain", kind, ["samples"])
    assert "from the samples alone" in right.warnings[0]


@pytest.mark.parametrize(("question", "reply", "other", "kind"), JUDGED)
def test_with_no_samples_the_logprobs_alone_decide(question, reply, other, kind):
    easy, hard = (sure(reply, samples=[other], logprob=logprob) for logprob in (-0.001, -5))

    verdicts = [verdict_of(llm, question, samples=0) for llm in (easy, hard)]

    assert [each.status for each in verdicts] == ["confident", "uncertain"]
    assert all("logprobs" in each.evidence and "samples" not in each.evidence for each in verdicts)
    assert sample_calls(easy) == []


@every_way
def test_a_live_model_with_no_logprobs_is_judged_and_with_no_samples_either_it_fails(call):
    llm = FakeListChatModel(responses=["Paris"])
    verdicts = [get_verdict(call(through_model(llm, samples=count, **BLOCKING), "Capital?")) for count in (5, 0)]
    assert [each.status for each in verdicts] == ["confident", "failed"]


def test_samples_that_agree_do_not_save_a_hard_word():
    assert verdict_of(sure("Paris", logprob=-3)).status == "uncertain"


def test_a_solution_is_judged_by_its_result_however_the_samples_get_there():
    llm = sure(SUM, samples=["Five plus a dozen: 5 + 12 = 17.0\n#### 17.0"])
    assert verdict_of(llm, "What is 3 * 4 + 5?").status == "confident"


def test_sentences_leave_out_what_claims_nothing():
    message = through_model(sure("Thanks for asking! It opens at 9. Have a nice day!")).invoke("When?")
    assert [message.text[each.start : each.end] for each in get_verdict(message).sentences] == ["It opens at 9."]


@pytest.mark.parametrize("reply", [ABSTENTION, "Thanks for asking! I don't know."])
def test_a_refusal_is_sent_on_unless_that_is_off_or_an_estimator_is_named(reply):
    def served(**settings):
        return through_model(sure(reply), threshold=0.3, on_uncertain=Reroute(sure("Rome")), **settings).invoke("Who?")

    assert [served().text, served(estimator="pe", refusals=True).text] == ["Rome"] * 2
    assert [served(refusals=False).text, served(estimator="pe").text] == [reply] * 2


def test_a_refusal_of_ones_own_is_not_skipped_as_small_talk():
    llm = sure("Have a nice day!")
    assert [verdict_of(llm, "Bye!", refusals=each).status for each in (["nice day"], ["no idea"])] == [
        "uncertain",
        "skipped",
    ]


def test_samples_that_do_not_know_support_nothing():
    assert verdict_of(sure(samples=[ABSTENTION])).status == "uncertain"


@pytest.mark.parametrize(
    ("said", "statuses"),
    [(True, ["uncertain", "uncertain"]), (False, ["skipped", "skipped"]), (None, ["skipped", "uncertain"])],
)
def test_when_overrules_the_kind(said, statuses):
    models = [guessing(answer="Hello! How can I help you today?"), guessing()]

    assert [verdict_of(llm, when=lambda trace: said).status for llm in models] == statuses
    assert [bool(sample_calls(llm)) for llm in models] == [status != "skipped" for status in statuses]


@pytest.mark.parametrize("estimator", ["sar_auto", "sar"])
def test_when_sees_the_reply_and_no_sample_is_drawn_before_it(estimator):
    server, seen = FakeOpenAI(), []

    verdict_of(server.model(), estimator=estimator, server="vllm", when=lambda trace: seen.append(trace) or False)
    make_guard(estimator=estimator, when=seen.append).score(trace(question="Capital?"))

    assert [(each.question, each.answer.text, each.samples) for each in seen] == [("Capital?", "Paris", [])] * 2
    assert server.sample_requests == []


def last_line(text):
    return text.rpartition("\n")[2]


@pytest.mark.parametrize("estimator", ["sar_auto", "lexical_similarity"])
def test_answer_narrows_the_reply_and_its_samples(estimator):
    llm = sure(
        "Maybe Lyon or Nice.\nParis",
        samples=["Rome has 7 hills.\nParis", "Ask a Dane about that.\nParis", "It lies on two rivers.\nParis"],
    )

    message = through_model(llm, estimator=estimator, answer=last_line, **BLOCKING).invoke("Capital?")

    assert (message.text, verdict_of(llm, estimator=estimator).status) == (llm.answer, "uncertain")
    assert [message.text[each.start : each.end] for each in get_verdict(message).sentences] == ["Paris"] * (
        estimator == "sar_auto"
    )


def test_an_answer_that_is_not_in_the_text_is_judged_by_the_samples():
    verdict = verdict_of(sure("paris"), answer=str.upper)
    assert (verdict.status, verdict.evidence, verdict.sentences) == ("confident", ["samples"], [])


def quoting(given):
    raise RuntimeError(repr(given))


@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize(
    "settings", [{"when": quoting}, {"answer": quoting}, {"answer": lambda text: None}, {"answer": len}]
)
def test_a_function_that_fails_withholds_the_answer_and_is_not_quoted(guarded, settings):
    message = guarded(sure(DRAFT), **BLOCKING | settings).invoke("Capital?")

    assert (message.text, get_verdict(message).status, leaks(message)) == (ABSTENTION, "failed", False)
    assert f"the {next(iter(settings))} function" in get_verdict(message).reason


@every_way
def test_what_answer_leaves_out_of_a_weak_reply_is_not_served_by_trim(call):
    llm = sure("I think of DRAFTWORD, founded in 1871.\nDRAFTWORD", samples=["Paris"])
    assert not leaks(call(through_model(llm, threshold=0.5, on_uncertain=Trim(), answer=last_line), "Capital?"))


@pytest.mark.parametrize("name", ["when", "answer"])
def test_each_must_be_a_plain_function(name):
    async def later(_):
        return None

    for wrong in (later, "always"):
        with pytest.raises(TypeError, match=f"{name} must be a plain function"):
            make_guard(**{name: wrong})


def test_clarify_and_consensus_work_on_samples_without_logprobs():
    def served(action, *samples):
        return through_model(FakeOpenAI("Oregon", samples).model(), threshold=0.5, on_uncertain=action).invoke("Where?")

    assert served(Clarify("Which?"), "Maine", "Maine", "Maine", "Maine", "Oregon").text == "Which?\n- Maine\n- Oregon"
    assert served(Consensus(), "Maine").text == "Maine"
    assert served(Consensus(), "Maine", "Ohio", "Utah", "Iowa", "Texas").text == ABSTENTION


@pytest.mark.parametrize("sample", [ABSTENTION, "Hello! How can I help?"])
def test_a_consensus_that_claims_nothing_is_not_served(sample):
    llm = sure("Oregon", samples=[sample])
    assert (
        through_model(llm, threshold=0.5, on_uncertain=Consensus(otherwise=Abstain("No."))).invoke("Where?").text
        == "No."
    )


def test_an_explanation_has_the_tokens_and_the_samples():
    explanation = verdict_of(sure(samples=["It is Paris"] * 4 + ["Lyon"]), threshold=0.01, explain=True).explanation

    assert [token.text for token in explanation.tokens] == ["It", " is", " Paris"]
    assert [(each.text, each.count) for each in explanation.samples] == [("It is Paris", 4), ("Lyon", 1)]


@pytest.mark.parametrize(("limit", "has_room"), [(None, True), (100, False)])
def test_samples_get_room_for_the_answers_reasoning(limit, has_room):
    verdict_of(llm := sure(f"<think>{'hm ' * 700}</think> Paris"), max_sample_tokens=limit)
    assert (sample_calls(llm)[0]["max_tokens"] > 1000) == has_room


def test_a_guess_that_was_made_while_thinking_counts():
    def thinking(first):
        return ScriptedChatModel(
            answer="<think>It is Paris, surely. </think> Paris", logprob=lambda token: first * ("Paris," in token)
        )

    assert [verdict_of(thinking(first)).status for first in (-0.01, -5.0)] == ["confident", "uncertain"]


@pytest.mark.parametrize(("timeout", "has_grown"), [(None, True), (60, False)])
def test_the_time_allowed_grows_with_a_slow_answer_unless_it_was_set(timeout, has_grown, monkeypatch):
    clock, allowed = SimpleNamespace(now=0.0), []
    monkeypatch.setattr("sar_guard.engine.live_call.time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(
        "sar_guard.engine.live_call.Deadline", lambda seconds, what: allowed.append(seconds) or Deadline(seconds, what)
    )

    def slowly(messages):
        clock.now += 100
        return "Paris"

    assert verdict_of(sure(slowly), timeout=timeout).status == "confident"
    assert (allowed[-1] > 500) == has_grown


def test_in_a_chain_the_request_is_read_from_the_last_user_turn():
    chain = make_guard(**BLOCKING).wrap((lambda topic: f"Write a poem about {topic}.") | guessing())
    asked = make_guard(**BLOCKING).wrap(PROMPT | guessing())

    assert get_verdict(chain.invoke("the sea")).kind == "open_ended"
    assert get_verdict(asked.invoke({"question": "Who wrote the poem?"})).status == "uncertain"


def test_a_verdict_keeps_its_kind_and_evidence_in_json():
    stored = json.loads(make_guard().score(trace(generation("Paris"), "Paris")).model_dump_json())
    assert (stored["kind"], stored["evidence"]) == ("fact", ["logprobs", "samples"])
