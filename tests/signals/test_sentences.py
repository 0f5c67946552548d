import asyncio
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser

from sar_guard import Abstain, Flag, Mark, Raise, Reroute, SARGuard, Trim, UncertainAnswerError, get_verdict
from sar_guard.signals.text.sentence_spans import sentences_of
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, PROMPT, collect, every_way, leaks, make_guard, sample_calls, sure, total
from tests.support.wire import FakeOpenAI

STORY = "Ada was born in London. She died in {}.\n\nHer father was Byron."
DRAFT = STORY.format("DRAFTWORD")
SAMPLES = [STORY.format("Rome"), "Her father was Byron. In London, Ada was born. She died in SAMPLEWORD."]
TRIMMED = "Ada was born in London.\n\nHer father was Byron."


def writer(answer=DRAFT, samples=SAMPLES, **settings):
    return ScriptedChatModel(answer=answer, samples=samples, **{"logprob": -0.01} | settings)


def by_sentence(action=None, **settings):
    return SARGuard(**{"estimator": "sentences", "threshold": 0.5, "on_uncertain": action} | settings)


def spans(message):
    return [(message.text[each.start : each.end], each.weak) for each in get_verdict(message).sentences]


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "Dr. J. R. Smith paid 3.50 in the U.S. Army, e.g. Monday.",
            "Why?",
            '"Nobody knows."',
            "It was 20 \u00b0C.",
            "Yes",
        ],
        ["Steps:", "1. Open it.", "Then wait.", "2. Close it"],
        ["It rose.[1]", "It fell... and rose."],
    ],
)
def test_sentences_are_split_as_a_reader_would(sentences):
    text = " ".join(sentences).replace(" 1.", "\n1.").replace(" 2.", "\n2.")
    assert [text[start:end] for start, end in sentences_of(text)] == sentences


def test_sentences_end_without_spaces_too():
    assert sentences_of("北京是首都。它很大！") == [(0, 6), (6, 10)]


@given(st.text(alphabet='aA1. !"\n。', max_size=40), st.text(alphabet='aA1. !"\n。', max_size=5))
def test_no_text_is_lost_and_more_text_moves_only_the_last_sentence(text, more):
    found = sentences_of(text)
    assert "".join("".join(text[start:end] for start, end in found).split()) == "".join(text.split())
    assert sentences_of(text + more)[: max(0, len(found) - 1)] == found[:-1]


def test_each_sentence_has_a_span_and_the_weakest_is_the_whole():
    message = by_sentence().wrap(writer()).invoke("Who was Ada?")

    assert spans(message) == [
        ("Ada was born in London.", False),
        ("She died in DRAFTWORD.", True),
        ("Her father was Byron.", False),
    ]
    verdict = get_verdict(message)
    assert verdict.confidence == pytest.approx(verdict.sentences[1].confidence)
    assert not leaks(verdict)


def test_a_sentences_own_tokens_count():
    llm = writer(samples=None, logprob=lambda token: -3.0 if "Byron" in token else -0.01)
    for estimator, requests in (("sentence_nll", 0), ("sentences", 1)):
        message = by_sentence(estimator=estimator).wrap(llm).invoke("Who was Ada?")
        assert ([weak for _, weak in spans(message)], len(sample_calls(llm))) == ([False, False, True], requests)


def test_stored_samples_do_not_change_an_estimator_that_draws_none():
    reply = {"text": "In Rome.", "tokens": ["In", " Rome."], "logprobs": [-0.1, -0.1]}
    trace = {"question": "Where?", "answer": reply, "samples": [{"text": "In Oslo."}] * 5}

    verdict = SARGuard(estimator=["sentence_nll", "sentences"]).score(trace)

    assert verdict.confidence == verdict.sentences[0].confidence == pytest.approx(math.exp(-0.2 / math.sqrt(2)))
    assert verdict.scores["sentences"] == pytest.approx(verdict.score + math.log(6))


@pytest.mark.parametrize(
    ("answer", "sample"),
    [
        ("The old stone bridge over the river opened in 1850.", "The old stone bridge over the river opened in 1905."),
        ("The old stone bridge over the river is safe.", "The old stone bridge over the river is not safe."),
        ("The old stone bridge over the river is in Lyon.", "The old stone bridge over the river is in Metz."),
        ("Ada likes tea. Bob likes rum.", "Ada likes rum. Bob likes tea."),
    ],
)
def test_a_sample_that_differs_in_one_fact_gives_little_support(answer, sample):
    llm = writer(answer, [sample], logprob=lambda token: -0.3 if token.endswith(".") else -0.001)
    assert get_verdict(by_sentence().wrap(llm).invoke("Tell me.")).status == "uncertain"


def test_spans_skip_the_reasoning_and_trimming_drops_it():
    llm = writer(f"<think>Perhaps DRAFTWORD.</think> {DRAFT}")
    assert spans(by_sentence().wrap(llm).invoke("Who?"))[0] == ("Ada was born in London.", False)
    assert by_sentence(Trim()).wrap(llm).invoke("Who?").text == TRIMMED


@every_way
@pytest.mark.parametrize("stream_sentences", [False, True])
def test_trim_drops_only_the_weak_sentences(call, stream_sentences):
    seen = []
    guard = by_sentence(Trim(), stream_sentences=stream_sentences, sinks=[seen.append], explain=False)

    message = call(guard.wrap(FakeOpenAI(DRAFT, SAMPLES, logprob=-0.01).model()), "Who was Ada?")

    assert (message.text, get_verdict(message).action, seen) == (TRIMMED, "trim", [get_verdict(message)])
    assert spans(message) == [("Ada was born in London.", False), ("", True), ("Her father was Byron.", False)]
    assert not leaks(message)


@every_way
def test_mark_in_a_chain(call):
    chain = by_sentence(Mark("<", ">")).wrap(PROMPT | writer() | StrOutputParser())
    assert call(chain, {"question": "Who was Ada?"}) == DRAFT.replace("She", "<She").replace("WORD.", "WORD.>")


@pytest.mark.parametrize(
    ("action", "served"),
    [(Trim(), ABSTENTION), (Trim(otherwise=Abstain("Ask me.")), "Ask me."), (Mark(), f"{DRAFT} [unsure]")],
)
def test_an_answer_that_could_not_be_scored_is_weak_throughout(action, served):
    assert by_sentence(action).wrap(writer(samples=[""])).invoke("Who?").text == served


def test_with_nothing_left_or_a_reshaped_output_it_abstains():
    nothing_left = by_sentence(Trim()).wrap(writer(samples=["No idea."])).invoke("Who?")
    reshaped = by_sentence(Trim()).wrap(writer() | StrOutputParser() | str.upper).invoke("Who?")
    assert (nothing_left.text, get_verdict(nothing_left).action, reshaped) == (ABSTENTION, "abstain", ABSTENTION)


def test_samples_of_a_long_answer_may_be_long():
    by_sentence().wrap(llm := writer()).invoke("Who?")
    assert sample_calls(llm)[0]["max_tokens"] == 1024


@pytest.mark.parametrize(
    "read", [lambda llm: list(llm.stream("Who?")), lambda llm: asyncio.run(collect(llm.astream("Who?")))]
)
@pytest.mark.parametrize(
    ("action", "pieces"),
    [
        (Trim(), ["Ada was born in London.", "\n\nHer father was Byron."]),
        (Mark(), ["Ada was born in London.", " She died in DRAFTWORD. [unsure]", "\n\nHer father was Byron."]),
        (Abstain(), ["Ada was born in London.", f" {ABSTENTION}"]),
    ],
)
def test_a_stream_is_released_sentence_by_sentence(read, action, pieces):
    llm = writer()

    chunks = read(by_sentence(action, stream_sentences=True).wrap(llm))

    assert [chunk.text for chunk in chunks] == pieces
    assert (len(sample_calls(llm)), get_verdict(total(chunks)).status) == (1, "uncertain")
    assert leaks(chunks) == isinstance(action, Mark)


def test_a_sentence_goes_out_before_the_draft_has_ended(monkeypatch):
    sent, stream = [], ScriptedChatModel._stream
    monkeypatch.setattr(ScriptedChatModel, "_stream", lambda *a, **k: (sent.append(c) or c for c in stream(*a, **k)))

    first = next(by_sentence(Trim(), stream_sentences=True).wrap(writer()).stream("Who?"))

    assert (first.text, len(sent)) == ("Ada was born in London.", 6)


def test_raise_ends_a_stream_at_the_first_weak_sentence():
    chunks = []
    with pytest.raises(UncertainAnswerError):
        chunks.extend(by_sentence(Raise(), stream_sentences=True).wrap(writer()).stream("Who?"))
    assert [chunk.text for chunk in chunks] == ["Ada was born in London."]


def test_a_stream_whose_samples_fail_releases_nothing():
    server = FakeOpenAI(DRAFT, sample_fault=lambda body: (404, "no"))
    chunks = list(by_sentence(Trim(), stream_sentences=True).wrap(server.model()).stream("Who?"))
    assert ([chunk.text for chunk in chunks], len(server.sample_requests)) == ([ABSTENTION], 1)


def test_an_agents_stream_and_history_hold_the_same_text():
    agent = create_agent(writer(), middleware=[by_sentence(Trim(), stream_sentences=True).middleware()])

    events = list(agent.stream({"messages": "Who?"}, stream_mode=["messages", "values"]))

    chunks = [event[0] for mode, event in events if mode == "messages"]
    assert (len(chunks), total(chunks).text, events[-1][1]["messages"][-1].text) == (2, TRIMMED, TRIMMED)
    assert not leaks(events)


@given(
    st.lists(
        st.sampled_from(["Sure one.", "Odd two!", "Dr. Sure", "\n", "\n\n", " ", "1.", "---"]), min_size=1, max_size=8
    )
)
def test_a_stream_adds_up_to_what_invoke_gives(pieces):
    llm = writer(" ".join(pieces), ["Sure one. Dr. Sure"])
    for action in (Trim(), Mark()):
        guarded = by_sentence(action, stream_sentences=True).wrap(llm)
        streamed, whole = total(guarded.stream("Who?")), guarded.invoke("Who?")
        assert (streamed.text, spans(streamed)) == (whole.text, spans(whole))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"on_uncertain": Trim(), "estimator": "sar"}, 'needs estimator="sentences"'),
        ({"stream_sentences": True, "estimator": "sar"}, "stream_sentences needs estimator"),
        ({"stream_sentences": True, "on_uncertain": Reroute(writer())}, "half answer"),
        ({"stream_sentences": True, "threshold": None, "bands": {0.2: Abstain(), 0.5: Flag()}}, "one threshold"),
        ({"adaptive": True}, "adaptive"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, problem):
    with pytest.raises(ValueError, match=problem):
        by_sentence(**settings)


def test_a_long_line_is_not_split_again_for_each_token(monkeypatch):
    split = []
    monkeypatch.setattr(
        "sar_guard.engine.sentence_gate.sentences_of", lambda text: split.append(text) or sentences_of(text)
    )
    guard = make_guard(estimator="sentence_nll", threshold=0.01, on_uncertain=Trim(), stream_sentences=True)

    list(guard.wrap(sure("Dr. A has 12.5," * 300, logprob=0.0)).stream("List them."))

    assert max(map(len, split)) < 100
