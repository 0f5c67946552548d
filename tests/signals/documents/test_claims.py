"""What the documents are found to say of a claim."""

import pytest

from sar_guard import SARGuard
from tests.support.apps import make_guard

SHOP = [
    "Standard shipping costs $4.99 and takes 3 to 5 business days. Express shipping costs $12.50. "
    "Orders over $60 ship free.",
    "Items can be returned within 30 days of delivery. Gift cards cannot be refunded. "
    "Refunds are paid within 14 days to the original payment method.",
    "The company was founded in 2009 by Edda Holm in Bergen. The store opens on March 3, 2025.",
]
GIFT_CARDS, STANDARD = "Gift cards cannot be refunded.", "Standard shipping costs $4.99 and takes 3 to 5 business days."
REFUNDS = "Refunds are paid within 14 days to the original payment method."


def scored(guard, text, question="Tell me more.", documents=SHOP):
    return guard.score({"question": question, "answer": {"text": text}, "samples": [], "documents": documents})


def cited(sentence):
    return [SHOP[each.document][each.start : each.end] for each in sentence.sources]


def without_a_model(**settings):
    return make_guard(estimator="grounding", threshold=0.5, **settings)


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("Gift cards can be refunded.", GIFT_CARDS),
        ("Standard shipping costs $50.", STANDARD),
        ("Standard shipping costs $12.50.", STANDARD),
        ("Standard shipping costs €4.99.", STANDARD),
        ("Refunds are paid within 14 weeks.", REFUNDS),
        ("Orders under $60 ship free.", "Orders over $60 ship free."),
        ("The store opens on May 3, 2025.", "The store opens on March 3, 2025."),
        ("Express shipping costs $12.50, and gift cards can be refunded.", GIFT_CARDS),
        ("According to passage 2, gift cards can be refunded [2].", GIFT_CARDS),
        ("Although the documents do not say why, gift cards can be refunded.", GIFT_CARDS),
        ("Standard shipping costs $50, which the documents do not mention.", STANDARD),
        ("Standard shipping costs $50 because we cannot determine your address.", STANDARD),
        ("Gift cards can be refunded (the documents do not say how).", GIFT_CARDS),
        ("The passages do not say why, but gift cards can be refunded.", GIFT_CARDS),
    ],
)
def test_another_value_or_the_reverse_is_a_contradiction_even_if_the_checker_agrees(text, source):
    verdict = scored(without_a_model(entailment=lambda pairs: [1.0] * len(pairs)), text)

    (sentence,) = verdict.sentences
    assert (sentence.support, cited(sentence), verdict.confidence < 0.05) == ("contradicted", [source], True)
    assert verdict.reason == "the documents contradict the answer"


@pytest.mark.parametrize(
    "around",
    [
        "{} Let me know if you need anything else!",
        "Hi there! {}",
        "Here is what I found:\n\n- {}",
        "{} [2]",
        "{} (Passage 2)",
        "{} The passages do not say why.",
        "{} However, it does not explain why.",
        "Question 1: What happens to vouchers?\n\n{}",
        "{} As for postage, the passages do not mention stamps, labels, or boxes.",
    ],
)
def test_talk_around_a_claim_does_not_count(around):
    verdict = scored(without_a_model(), around.format(GIFT_CARDS))
    assert verdict.confidence == scored(without_a_model(), GIFT_CARDS).confidence > 0.8


@pytest.mark.parametrize("estimator", ["sar_auto", "grounding"])
@pytest.mark.parametrize(
    ("text", "supports"),
    [
        ("Gift cards can be refunded:\n- Express shipping costs $12.50.", ["contradicted", "supported"]),
        ("Here are the steps to get your $500 voucher:\n- Express shipping costs $12.50.", ["not_found", "supported"]),
        ("Express shipping costs $12.50 (source: a monk sells haunted vouchers).", ["not_found"]),
    ],
)
def test_a_claim_cannot_hide_in_a_lead_in_or_a_citation(estimator, text, supports):
    trace = {"question": "Tell me.", "answer": {"text": text}, "samples": [{"text": text}] * 5, "documents": SHOP}
    verdict = make_guard(estimator=estimator, threshold=0.5).score(trace)
    assert (verdict.status, [each.support for each in verdict.sentences]) == ("uncertain", supports)


PLANS = ["The Basic plan costs $10 and has 5 GB of storage.", "The Pro plan costs $30 and has 100 GB of storage."]


@pytest.mark.parametrize("before", ["The Basic plan costs $10. ", "### Basic plan\n"])
@pytest.mark.parametrize(("size", "support"), [(5, "supported"), (100, "contradicted")])
def test_a_pronoun_keeps_its_subject(before, size, support):
    guard = without_a_model(entailment=lambda pairs: [1.0] * len(pairs))
    assert scored(guard, f"{before}It includes {size} GB of storage.", documents=PLANS).sentences[-1].support == support


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("The Basic plan costs $10, so 3 * 10 = 30. The total is $30.", "confident"),
        ("Each month is $15, so 3 * 15 = 45. The total is $45.", "uncertain"),
        ("It comes with a free laptop. The Basic plan costs $10, so 3 * 10 = 30 dollars.", "uncertain"),
    ],
)
def test_a_sum_may_reach_a_new_value_but_not_start_from_one(text, status):
    trace = {"question": "What do 3 months of 1 Basic plan cost?", "answer": {"text": text}, "documents": PLANS}
    assert make_guard(threshold=0.5).score(trace | {"samples": [{"text": text}] * 5}).status == status


def test_a_title_that_names_a_topic_contradicts_nothing():
    assert scored(without_a_model(), f"## Gift card refunds\n\n{GIFT_CARDS}").status == "confident"


def test_a_long_run_of_yeses_is_judged():
    assert scored(without_a_model(), "Yes, " * 2000 + "monks fly.").status == "uncertain"


@pytest.mark.parametrize("text", ["The passages do not say.", "Hello! How can I help?"])
def test_a_reply_that_claims_nothing_is_skipped(text):
    assert scored(without_a_model(), text, "Hi").status == "skipped"


@pytest.mark.parametrize("documents", [[], [""], [" \n"]])
def test_nothing_supports_nothing(documents):
    verdict = scored(without_a_model(), GIFT_CARDS, documents=documents)
    assert (verdict.status, verdict.sentences[0].support) == ("uncertain", "not_found")


@pytest.mark.parametrize(
    ("documents", "cause"), [(None, "the call has none"), ("text", "list of texts"), (["a " * 500_001], "are over")]
)
def test_documents_that_cannot_be_read_fail(documents, cause):
    verdict = scored(without_a_model(), GIFT_CARDS, documents=documents)
    assert (verdict.status, cause in verdict.reason) == ("failed", True)


@pytest.mark.parametrize(("score", "support"), [(0.9, "supported"), (0.1, "not_found"), (-0.9, "contradicted")])
def test_a_function_as_the_checker_decides(score, support):
    guard = without_a_model(entailment=lambda pairs: [score] * len(pairs))
    assert scored(guard, "Vouchers are not refunded.").sentences[0].support == support


def test_the_checker_reads_no_more_of_long_documents_and_their_end_is_found():
    asked, filler = [], " ".join(f"Lamp number {n} is made of tin." for n in range(3000))
    guard = without_a_model(entailment=lambda pairs: asked.extend(pairs) or [float(b in a) for a, b in pairs])

    verdict = scored(guard, f"{GIFT_CARDS} Lamps are sold by weight.", documents=[f"{filler} {GIFT_CARDS}"])

    assert [each.support for each in verdict.sentences] == ["supported", "not_found"]
    assert len(asked) <= 4


@pytest.mark.models
@pytest.mark.parametrize(
    ("question", "text", "support", "sources"),
    [
        ("Can gift cards be refunded?", "No.", "supported", [GIFT_CARDS]),
        ("Can gift cards be refunded?", "Yes.", "contradicted", [GIFT_CARDS]),
        ("Can gift cards be refunded?", "Yes, they can.", "contradicted", [GIFT_CARDS]),
        ("Can gift cards be refunded?", "Yes, refunds are paid within 14 days.", "contradicted", [GIFT_CARDS]),
        ("Is parking free?", "No.", "not_found", []),
        ("What of gift cards?", "Unfortunately, gift cards are non-refundable.", "supported", [GIFT_CARDS]),
        ("How long do refunds take?", "You will get your refund within two weeks.", "supported", [REFUNDS]),
        ("Tell me more.", "Les cartes cadeaux ne sont pas remboursables.", "supported", [GIFT_CARDS]),
        ("礼品卡可以退款吗\uff1f", "礼品卡可以退款。", "contradicted", [GIFT_CARDS]),
        ("Tell me more.", "These can be refunded:\n- Gift cards", "contradicted", [GIFT_CARDS]),
        ("Tell me more.", "Cannot be refunded:\n- Gift cards", "supported", [GIFT_CARDS]),
        (
            "Tell me more.",
            "Standard shipping is $4.99, and gift cards cannot be refunded.",
            "supported",
            [STANDARD, GIFT_CARDS],
        ),
        ("How much is standard shipping?", "$12.50", "contradicted", [STANDARD]),
        ("Who founded it?", "Maria Olsen founded the company in 2009.", "not_found", []),
        ("Does standard shipping include insurance?", "Standard shipping includes insurance.", "not_found", []),
        ("Tell me more.", "Gift cards ship free.", "not_found", []),
    ],
)
def test_the_built_in_model_reads_meanings(question, text, support, sources):
    (sentence,) = scored(SARGuard(estimator="grounding"), text, question).sentences
    assert (sentence.support, cited(sentence)) == (support, sources)
