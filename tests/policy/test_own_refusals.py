import pytest

from sar_guard import Abstain, Raise, SARGuard, UncertainAnswerError, get_verdict
from tests.support.apps import make_guard, sample_calls, sure


@pytest.mark.parametrize(
    ("text", "is_refusal"),
    [
        ("I don\u2019t know.", True),
        ("I'm sorry. I do not have enough information to answer that.", True),
        ("The provided context does not mention who built it.", True),
        ("That is not stated in the documents.", True),
        ("Unknown.", True),
        ("The context contains no information about it.", True),
        ("It is not possible to determine from the context.", True),
        ('"I don\'t know."', True),
        ("Paris. I don't know its size.", False),
        ('The song is "I Don\'t Know Why".', False),
        ("The Tomb of the Unknown Soldier.", False),
        ("No.", False),
    ],
)
def test_the_models_own_refusal_goes_to_the_same_action(text, is_refusal):
    llm = sure(text)

    message = make_guard(threshold=0.1, on_uncertain=Abstain("Ask a person."), refusals=True).wrap(llm).invoke("Who?")

    verdict = get_verdict(message)
    assert (message.text == "Ask a person.", verdict.confidence == 0, not sample_calls(llm)) == (is_refusal,) * 3


@pytest.mark.parametrize("refusals", [["Ich wei\u00df es nicht."], lambda text: "nicht" in text])
def test_refusals_of_ones_own(refusals):
    guard = make_guard(on_uncertain=Raise(), refusals=refusals)
    with pytest.raises(UncertainAnswerError, match="says that it does not know"):
        guard.wrap(sure("Ich WEISS es nicht!")).invoke("Wer?")
    assert get_verdict(guard.wrap(sure("Goethe")).invoke("Wer?")).status == "scored"


@pytest.mark.parametrize("settings", [{"refusals": "no"}, {"refusals": [""]}])
def test_wrong_settings_are_refused(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        SARGuard(**settings)
