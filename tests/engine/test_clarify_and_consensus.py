import pytest
from langchain_core.messages import AIMessage

from sar_guard import Abstain, Clarify, Consensus, Flag, Raise, Review, SARGuard, UncertainAnswerError, get_verdict
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, every_way, leaks


def guarded(action, answer, samples, logprob=-0.05, **settings):
    guard = SARGuard(estimator="sar_plus", threshold=0.7, on_uncertain=action, **settings)
    return guard.wrap(ScriptedChatModel(answer=answer, samples=samples, logprob=logprob))


@every_way
def test_clarify_offers_each_answer_once_and_the_commonest_first(call):
    samples = ["Maine", "It is in Oregon.", "maine.", "In Maine", "Texas"]

    message = call(guarded(Clarify("Which?"), "Oregon", samples), "Where is Portland?")

    assert (message.text, get_verdict(message).action) == ("Which?\n- Maine\n- Oregon", "clarify")


@pytest.mark.parametrize(
    "samples", [["A1", "B2", "C3", "D4", "E5"], ["Maine"], ["Oregon", "Maine", "Maine", "Ohio", "Utah"], [""]]
)
def test_clarify_abstains_unless_the_samples_split_between_a_few(samples):
    message = guarded(Clarify(), "Oregon", samples).invoke("Where is Portland?")
    assert (message.text, get_verdict(message).action) == (ABSTENTION, "abstain")


@every_way
def test_consensus_replaces_an_outlier_and_has_its_own_verdict(call):
    seen = []
    message = call(guarded(Consensus(), "DRAFTWORD", ["Paris"], sinks=[seen.append]), "Capital?")

    verdict = get_verdict(message)
    assert (message.text, verdict.status, verdict.action) == ("Paris", "confident", "consensus")
    assert (seen, verdict.previous.status, leaks(message)) == ([verdict.previous], "uncertain", False)


CUT = AIMessage("Paris is", response_metadata={"finish_reason": "length"})


@pytest.mark.parametrize(
    ("samples", "logprob"), [(["Paris", "Rome", "Oslo"], -0.05), (["Paris"], -2.0), ([CUT], -0.05)]
)
def test_a_consensus_that_is_thin_unsure_or_cut_off_is_not_served(samples, logprob):
    assert guarded(Consensus(otherwise=Flag()), "Lyon", samples, logprob).invoke("Capital?").text == "Lyon"
    with pytest.raises(UncertainAnswerError):
        guarded(Consensus(otherwise=Raise()), "Lyon", samples, logprob).invoke("Capital?")


@pytest.mark.parametrize(
    "build",
    [
        lambda: Clarify(most=1),
        lambda: Consensus(otherwise=Review()),
        lambda: Consensus(otherwise=Abstain),
        lambda: SARGuard(threshold=0.5, on_uncertain=Consensus(), estimator="answer_nll"),
    ],
)
def test_what_cannot_work_is_refused(build):
    with pytest.raises((TypeError, ValueError), match=r"Clarify|otherwise|needs samples"):
        build()
