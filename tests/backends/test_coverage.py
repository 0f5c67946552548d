"""Every served character is covered by a token, or the verdict is not confident."""

import codecs
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from sar_guard import Abstain, Trim, calibrate, get_verdict
from tests.support import traces
from tests.support.apps import ABSTENTION, make_guard, sure, total
from tests.support.simulated import entry
from tests.support.ways_in import through_chain, through_model
from tests.support.wire import Spelling

BAD = "\ufffd"
whole_and_streamed = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def verdict_of(server, streams=False, /, guarded=through_model, tools=(), **settings):
    llm = server.model().bind_tools(tools) if tools else server.model()
    app = guarded(llm, **{"estimator": "answer_nll", "threshold": 0.0} | settings)
    return get_verdict(total(app.stream("Well?")) if streams else app.invoke("Well?"))


def held_back(pieces):
    decoder = codecs.getincrementaldecoder("utf-8")()
    return [entry(decoder.decode(piece), -1.0) for piece in pieces]


def garbled(pieces):
    return [entry(piece.decode(errors="replace"), -1.0) for piece in pieces]


def escaped(pieces):
    return [entry(piece.decode(errors="backslashreplace"), -1.0, bytes=list(piece)) for piece in pieces]


def as_ids(pieces):
    return [entry("token_id:7", -1.0, bytes=list(piece)) for piece in pieces]


@st.composite
def texts_in_pieces(draw):
    raw = draw(st.text("ab 1.é鱻🦜\n", min_size=1, max_size=12).map(str.strip).filter(bool)).encode()
    cuts = sorted(draw(st.sets(st.integers(0, len(raw)))) | {0, len(raw)})
    return raw.decode(), [raw[start:end] for start, end in pairwise(cuts)]


@whole_and_streamed
@settings(max_examples=150)
@given(texts_in_pieces(), st.sampled_from([held_back, garbled, escaped, as_ids]), st.booleans(), st.data())
def test_with_entries_dropped_or_garbled_a_score_is_the_true_one_or_there_is_none(streams, case, spell, ends, data):
    text, pieces = case
    listed = spell(pieces) + [entry("[e~[", -1.0)] * ends
    harms = data.draw(
        st.dictionaries(st.integers(0, len(pieces) - 1), st.sampled_from([None, "zz", BAD, "null"]), max_size=2)
    )
    for at, harm in harms.items():
        listed[at] = harm and (listed[at] | {"logprob": None} if harm == "null" else entry(harm, -1.0))

    verdict = verdict_of(Spelling(text, list(filter(None, listed)), tokens=len(pieces) + 1), streams)

    if harms and verdict.status == "failed":
        assert "log-probab" in verdict.reason
    else:
        assert (verdict.status, verdict.score) == ("confident", len(pieces))


@whole_and_streamed
def test_a_garbled_run_with_too_few_pieces_is_a_loss_even_with_no_count(streams):
    assert verdict_of(Spelling("北京", [entry(BAD, -0.01)] * 2), streams).status == "failed"


class OlderVLLM(Spelling):
    """Before 0.31, a stream has no entry for a token whose text is held back, unless token ids are asked for."""

    def entries_for(self, body):
        drops = body.get("stream") and not body.get("return_token_ids")
        return [each for each in self.listed if each["token"] or not drops]


@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize("named", [{}, {"server": "vllm"}])
@pytest.mark.parametrize("tokens", [None, 4])
def test_a_stream_of_an_older_vllm_scores_as_a_whole_answer_does(guarded, named, tokens):
    listed = [entry("", -0.9), entry("", -0.1), entry("🦜", 0.0), entry("<|im_end|>", 0.0)]
    server = OlderVLLM("🦜", listed, tokens=tokens, fingerprint="vllm-0.28.0")
    assert verdict_of(server, True, guarded, **named).score == pytest.approx(1.0)


def test_with_no_bytes_a_vocabularys_own_spelling_is_read():
    listed = [{"token": token, "logprob": -1.0} for token in ("It", "\u0120is", "<0x0A>", "<0xC3>", "bytes:\\xa9")]
    assert verdict_of(Spelling("It is\né", listed)).score == 5


def test_entries_of_the_reasoning_alone_do_not_stand_for_an_answer_in_the_same_words():
    thinking = [entry(token, -0.01) for token in ("So", " it", " is", " Rome")]
    assert verdict_of(Spelling("Rome", thinking)).status == "failed"
    assert verdict_of(Spelling("Rome", [*thinking, entry("</think>", 0.0), entry("Rome", -2.0)])).score == 2


@pytest.mark.parametrize(
    ("last_piece", "status"),
    [({"id": 1, "bytes": [187]}, "failed"), ({"id": 1, "bytes": [233, 177, 187]}, "confident")],
)
def test_a_character_with_the_value_of_its_last_piece_alone_is_not_scored(last_piece, status):
    assert verdict_of(Spelling("鱻", [entry("鱻", -0.1, id=1, top_logprobs=[last_piece])])).status == status


def test_a_sample_can_lose_the_mark_that_a_stop_string_began_in():
    llm = Spelling("The Po.", [entry("The", -0.5), entry(" Po", -0.5)]).model(stop=["\n"])
    verdicts = [get_verdict(through_model(llm, estimator=name).invoke("River?")) for name in ("pe", "answer_nll")]
    assert [verdict.score for verdict in verdicts] == [1, None]


def pay(amount: int, payee: str):
    """Pay someone."""


def refund(amount: int):
    """Give money back."""


def at_surprise(surprise):
    """The confidence of a value that every sample has."""
    reply = traces.written({"v": "x"}, {"x": surprise})
    return make_guard().score(traces.trace(*[reply] * 5)).confidence


def calling(written, payee="plumber"):
    """Each token between bars. Those that hold the amount, or no ASCII, are guesses."""
    function = {"name": "pay", "arguments": json.dumps({"amount": 470, "payee": payee})}
    listed = [entry(each, -3.0 if each == "470" or not each.isascii() else 0.0) for each in written.split("|")]
    server = Spelling(
        None, listed, finish="tool_calls", tool_calls=[{"id": "1", "type": "function", "function": function}]
    )
    return verdict_of(server, tools=[pay, refund], tool_calls=True, estimator="sar_plus")


@pytest.mark.parametrize(
    ("written", "payee"),
    [
        ('{"name": "|pay|", "arguments": {"amount": |470|, "payee": "|plumber|"}}', "plumber"),
        (
            "<function=|pay|>\n<parameter=amount>\n|470|\n</parameter>\n<parameter=payee>\n|plumber|\n</parameter>",
            "plumber",
        ),
        ("<function=|pay|><parameter=amount>|470|</parameter><parameter=payee>|pay desk|</parameter>", "pay desk"),
        (
            "pay|<arg_key>amount</arg_key>\n<arg_value>|470|</arg_value><arg_key>payee</arg_key><arg_value>|x|</arg_value>",
            "x",
        ),
        ('<invoke name="pay"><parameter name="amount" string="false">|470|</parameter><parameter name="payee">x<', "x"),
        ("I pay the amount 470 to payee x. [|pay|(amount=|470|, payee='|x|')]", "x"),
        ("pay|(|470|, '|x|')", "x"),
        ("pay|(amount=|470|.00, payee='|it\\'s|')", "it's"),
        ("<function=pay><parameter=amount>|470|</parameter><parameter=payee>a &amp; b</parameter>", "a & b"),
    ],
)
def test_a_guessed_argument_is_found_in_any_markup(written, payee):
    fields = calling(written, payee).fields
    assert fields == pytest.approx({"pay": at_surprise(0), "pay.amount": at_surprise(3), "pay.payee": at_surprise(0)})


def test_a_garbled_argument_keeps_its_pieces():
    written = f'{{"name": "pay", "arguments": {{"amount": 470, "payee": "|{BAD}|{BAD}|"}}}}'
    assert calling(written, "龘").fields["pay.payee"] == pytest.approx(at_surprise(6))


@pytest.mark.parametrize(
    "written",
    [
        "Settle| the| bill|.",
        "I pay the amount |470| to the payee |plumber",
        '{"name": "pay", "arguments": {"amount": |47|, "payee": "plumber"}}',
        '"arguments": {"amount": |470|, "payee": "plumber"}}',
        '{"name": "pay", "arguments": {"amount": |, "payee": "plumber", "note": {"amount": 470}}}',
        "pay(amount=|470|.5, payee='plumber')",
        "pay(amount=-|470|, payee='plumber')",
    ],
)
def test_a_call_whose_tokens_are_not_all_there_is_not_scored(written):
    verdict = calling(written)
    assert (verdict.status, "no log-probabilities" in verdict.reason) == ("failed", True)


@pytest.mark.parametrize("text", ["!!!!", "...", "[]", "\u200b", "It is Rome.\n???"])
def test_a_sentence_with_no_words_keeps_its_surprise(text):
    llm = sure(text, logprob=lambda token: 0 if any(map(str.isalpha, token)) else -12)
    assert get_verdict(through_model(llm, samples=0).invoke("Where?")).confidence < 0.25


@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize("estimator", ["sar_auto", "pe", "answer_nll"])
@pytest.mark.parametrize("finish", [None, ""])
def test_a_stream_that_ends_with_no_finish_reason_is_broken(guarded, estimator, finish):
    server = Spelling("The dose is 2", [entry("The dose is 2", -0.01)], finish=finish)
    blocking = guarded(server.model(streaming=True), estimator=estimator, threshold=0.5, on_uncertain=Abstain())

    assert "broke the answer off" in verdict_of(server, True, guarded, estimator=estimator).reason
    assert blocking.invoke("Dose?").text == ABSTENTION
    assert verdict_of(server, False, guarded, estimator=estimator).status == "confident"


def cut_off(text, finish="length"):
    return sure(AIMessage(text, response_metadata={"finish_reason": finish}), samples=[text])


@pytest.mark.parametrize("finish", ["length", "content_filter", "repetition", "model_length"])
@pytest.mark.parametrize("estimator", ["sar_auto", "sar", "sar_plus", "answer_nll"])
def test_an_answer_that_was_cut_off_is_uncertain(estimator, finish):
    app = through_model(cut_off("The dose is 2", finish), estimator=estimator, threshold=0.1, on_uncertain=Abstain())
    message = app.invoke("Dose?")

    assert (message.text, get_verdict(message).status) == (ABSTENTION, "uncertain")
    assert "cut off" in get_verdict(message).reason


def test_trim_drops_the_sentence_that_was_cut_off():
    app = through_model(cut_off("Take it daily. The dose is 2"), samples=0, threshold=0.1, on_uncertain=Trim())
    assert app.invoke("Dose?").text == "Take it daily."


def test_calibration_counts_an_answer_that_was_cut_off_as_withheld():
    def row(finish):
        answer = {"text": "2", "tokens": ["2"], "logprobs": [-0.1], "finish_reason": finish}
        return {"question": "Dose?", "answer": answer, "samples": [], "correct": finish == "stop"}

    profile = calibrate([row("stop"), row("length")] * 100, max_error=0.1, estimator="answer_nll")

    assert [make_guard(profile=profile).score(row(each)).status for each in ("stop", "length")] == [
        "confident",
        "uncertain",
    ]


def test_prose_in_place_of_a_required_tool_call_is_not_confident():
    llm = Spelling("<tool_call>{", [entry("<tool_call>{", -0.01)]).model().bind_tools([pay], tool_choice="required")
    assert "not a tool call" in get_verdict(through_model(llm, threshold=0.1).invoke("Pay.")).reason
