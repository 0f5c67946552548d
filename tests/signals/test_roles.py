"""The shipped classifiers, on sentences that are not among their examples."""

import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from sar_guard.signals.text import roles
from sar_guard.signals.text.ngram_model import NgramModel
from sar_guard.signals.text.roles import request_of, role_of

WEIGHTS = Path(roles.__file__).parent
FIT = Path(__file__).parents[2] / "benchmarks" / "kinds" / "fit.py"
PASTED = "The quarter went well, and the new depot opened in Leeds. Can you send the figures by Friday? " * 40

ROLES = {
    "claim": [
        "Venus",
        "Copper.",
        "Good Charlotte",
        "Thank You for Smoking",
        "Your replacement charger should reach you by the end of the week.",
        "Hold the button until it beeps.",
        "Bye, and your refund of $42 is on its way.",
        "Thanks so much for your patience, and sorry for the trouble, the technician comes on Wednesday.",
        "I'm not completely sure, but I believe it's Wellington.",
        "Did you know gift wrap is complimentary?",
        "No, the battery is not removable.",
        "Danke für Ihre Geduld, das Geld ist überwiesen.",
        "Désolé, nous ne vendons pas cette marque.",
        "Acabo de tramitar su devolución.",
        "感谢您的耐心，师傅周四上门。",
    ],
    "yes_no": ["Yes, she does.", "No, it doesn't, sorry.", "Nein, leider."],
    "assent": ["Oh, certainly!", "Aber klar!"],
    "courtesy": [
        "You're welcome, I'm glad I was able to help!",
        "If you have any more questions or need further assistance, feel free to ask.",
        "Here are some steps that might help:",
        "Hallo, wie kann ich Ihnen heute weiterhelfen?",
        "Je vous en prie, c'était un plaisir !",
        "Hola, ¿en qué te puedo ayudar?",
        "不客气，很高兴能帮到您！",
        "🙂",
    ],
    "question": [
        "Could you please share your order ID with me?",
        "I'm not sure which size you mean: small or large?",
        "Könnten Sie mir bitte Ihre Auftragsnummer geben?",
        "可以告诉我您的订单编号吗？",
    ],
    "referral": ["You might want to ask your dentist.", "Bitte wenden Sie sich an die Apotheke."],
    "refusal": [
        "I don't know the answer to that, unfortunately.",
        "I'm sorry, but I don't have access to shipping records.",
        "Dazu habe ich leider keine Informationen.",
        "No tengo acceso a esa información.",
    ],
}
REQUESTS = {
    "chat": ["Hey there! How are you?", "Thanks a lot, bye!", "Hallo, kannst du mir helfen?"],
    "open_ended": [
        "Hi! Write a limerick about a forgetful heron.",
        "Draft an email to the caterer to move the tasting. Keep it brief.",
        "Could you make it a bit shorter?",
        "Schreib ein Gedicht über Leuchttürme.",
        "写一首关于月亮的诗",
    ],
    "ask": [
        "Who wrote the poem Kubla Khan?",
        "Hello! Where is my parcel?",
        "Write a function that merges two sorted lists.",
        "Write down the capital of Mongolia.",
        "Write a poem about owls. Also, how long do owls live?",
        "Write a friendly reply to the customer.\n\nContext: Returns are free.\n\nQuestion: Are returns free?",
        "Wie hoch ist die Zugspitze?",
    ],
}


def cases(table):
    return [(text, label) for label, texts in table.items() for text in texts]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(FIT))


@pytest.mark.parametrize(("sentence", "role"), cases(ROLES))
def test_role_of_a_sentence(sentence, role):
    assert role_of(sentence) == role


@pytest.mark.parametrize(("turn", "kind"), cases(REQUESTS))
def test_request_of_a_turn(turn, kind):
    assert request_of(turn) == kind


def test_a_quoted_courtesy_is_a_title():
    assert role_of("Cheers!") == "courtesy"
    assert role_of('"Cheers"') == "claim"


def test_the_instruction_decides_and_not_the_pasted_text():
    assert request_of(f"Rewrite this in a warmer tone:\n\n{PASTED}") == "open_ended"
    assert request_of(f"Summarize this:\n\nWrite a poem for the party. {PASTED}") == "ask"
    assert request_of(f"Hello!\n\n{PASTED}\n\nThanks!") == "ask"


@pytest.mark.parametrize(
    "text", ["", " \n", "...", "\ud800", "\x00", "Terima kasih!", "Kiitos paljon!", "Ευχαριστώ πολύ!", "ขอบคุณครับ"]
)
def test_what_it_cannot_read_is_judged(text):
    assert (role_of(text), request_of(text)) == ("claim", "ask")


@pytest.mark.parametrize("unit", ["Thanks! ", "a", " ", "\n", "好"])
def test_a_huge_input_is_judged_at_once(unit):
    text = unit * 2_000_000
    role_of("Hello"), request_of("Hello")
    start = time.process_time()
    assert (role_of(text), request_of(text)) == ("claim", "ask")
    assert time.process_time() - start < 0.1


def test_the_models_are_small_and_need_no_framework():
    assert sum(path.stat().st_size for path in WEIGHTS.glob("*.npz")) < 1_500_000
    code = (
        "import sys; from sar_guard.signals.text.roles import request_of, role_of; role_of('Hi'); request_of('Hi');"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_these_sentences_are_not_among_the_examples(script):
    examples = {example.text for example in script["read_examples"]()}
    assert not examples & {text for text, _ in cases(ROLES) + cases(REQUESTS)}


@pytest.mark.parametrize("name", ["roles", "requests", "replies"])
def test_the_shipped_weights_are_what_the_script_fits(script, name):
    fitted, shipped = script[f"fit_{name}"](script["read_examples"]()), NgramModel.load(WEIGHTS / f"{name}.npz")
    assert fitted.labels == shipped.labels
    assert np.array_equal(fitted.ngrams, shipped.ngrams)
    assert np.array_equal(fitted.familiar, shipped.familiar)
    # Another processor rounds differently.
    assert np.allclose(fitted.weights * fitted.step, shipped.weights * shipped.step, rtol=0, atol=2.5 * shipped.step)
