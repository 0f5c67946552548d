import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser

from sar_guard import Abstain, Flag, Mark, Raise, Reroute, Trim, UncertainAnswerError, get_verdict
from sar_guard.signals.text.sentence_spans import sentences_of
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, PROMPT, collect, every_way, leaks, make_guard, sample_calls, sure, total
from tests.support.wire import FakeOpenAI

STORY = "Ada was born in London. She died in {}.\n\nHer father was Byron."
DRAFT = STORY.format("DRAFTWORD")
SAMPLES = [
    STORY.replace("She died in {}", "Cancer killed her young"),
    "Her father was Byron. In London, Ada was born. SAMPLEWORD has her grave.",
]
TRIMMED = "Ada was born in London.\n\nHer father was Byron."


def writer(answer=DRAFT, samples=SAMPLES, **settings):
    return ScriptedChatModel(answer=answer, samples=samples, **{"logprob": -0.01} | settings)


def by_sentence(action=None, **settings):
    return make_guard(**{"threshold": 0.5, "on_uncertain": action} | settings)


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
    llm = writer(samples=None, logprob=lambda token: -6.0 if "Byron" in token else -0.01)
    for samples, requests in ((0, 0), (5, 1)):
        message = by_sentence(samples=samples).wrap(llm).invoke("Who was Ada?")
        assert ([weak for _, weak in spans(message)], len(sample_calls(llm))) == ([False, False, True], requests)


def test_length_alone_does_not_lower_the_confidence():
    one, twelve = (" ".join(f"Bridge {n} opened in {1900 + n}." for n in range(count)) for count in (1, 12))
    guard = by_sentence(adaptive=False)
    short, long = (get_verdict(guard.wrap(writer(text, None)).invoke("When?")) for text in (one, twelve))

    assert (short.kind, long.kind, len(long.sentences)) == ("fact", "prose", 12)
    assert long.confidence == pytest.approx(short.confidence)


def test_stored_samples_do_not_change_a_guard_that_draws_none():
    reply = {"text": "In Rome.", "tokens": ["In", " Rome."], "logprobs": [-0.1, -0.1]}
    alone = {"question": "Where?", "answer": reply, "samples": []}

    beside = make_guard(samples=0).score(alone | {"samples": [{"text": "In Oslo."}] * 5})

    assert (beside.confidence, beside.evidence) == (make_guard(samples=0).score(alone).confidence, ["logprobs"])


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
    same, other = (
        get_verdict(by_sentence().wrap(writer(answer, [each])).invoke("Tell me.")) for each in (answer, sample)
    )
    assert other.confidence < same.confidence - 0.15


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
    [(Trim(), ABSTENTION), (Trim(otherwise=Abstain("Ask me.")), "Ask me."), (Mark(), DRAFT.replace(".", ". [unsure]"))],
)
def test_an_answer_that_could_not_be_scored_is_weak_throughout(action, served):
    assert by_sentence(action).wrap(writer(samples=[""])).invoke("Who?").text == served


def test_with_nothing_left_or_a_reshaped_output_it_abstains():
    nothing_left = by_sentence(Trim()).wrap(writer(samples=["No idea."])).invoke("Who?")
    reshaped = by_sentence(Trim()).wrap(writer() | StrOutputParser() | str.upper).invoke("Who?")
    assert (nothing_left.text, get_verdict(nothing_left).action, reshaped) == (ABSTENTION, "abstain", ABSTENTION)


def test_the_samples_of_a_stream_may_be_long_as_its_length_is_not_known():
    list(by_sentence(Trim(), stream_sentences=True).wrap(llm := writer()).stream("Who?"))
    assert [request["max_tokens"] for request in sample_calls(llm)] == [1024]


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


_PARTS = ["Ada was born in 1815.", "Oslo has 9 canals!", "Dr. Holm built 3 ships", "You're welcome!", "Steps:"]
_PARTS += [
    "\n",
    "\n\n",
    "\r\n",
    "\n1.",
    "\n2.",
    "\n- Oslo has 9 canals!",
    "\n   - Ada was born in 1815.",
    "\n>",
    "\n#",
    "\n\n---\n\n",
]
_PARTS += ["**Ada was born in 1815. Oslo has 9 canals!**", "\n```\nfetch_rows(7)\n```\n", "\n```\nmystery(1)\n```\n"]
_PARTS += ["\n\n| Name | Year |\n|---|---|\n| Ada | 1815 |\n| Odin | 77 |\n\n"]
_AGREED = (
    "Ada was born in 1815. Dr. Holm built 3 ships\n\n```\nfetch_rows(7)\n```\n\n| Name | Year |\n|-|-|\n| Ada | 1815 |"
)


@settings(max_examples=100)
@given(st.lists(st.sampled_from(_PARTS), min_size=1, max_size=10))
def test_a_stream_adds_up_to_what_invoke_gives(parts):
    llm = writer(" ".join(parts).replace("\n ", "\n").replace("\n  -", "\n   -"), [_AGREED])
    for action in (Trim(), Mark()):
        guarded = by_sentence(action, stream_sentences=True).wrap(llm)
        streamed, whole = total(guarded.stream("Who?")), guarded.invoke("Who?")
        assert (streamed.text, spans(streamed)) == (whole.text, spans(whole))


@pytest.mark.parametrize("action", [Trim(), Abstain()])
def test_a_courtesy_does_not_go_out_before_an_abstention(action):
    llm = writer("Thanks for asking! She died in DRAFTWORD. She had 7 cats.", ["Cancer killed her young."])
    assert total(by_sentence(action, stream_sentences=True).wrap(llm).stream("Who?")).text == ABSTENTION


def test_a_part_that_when_would_skip_waits_for_the_whole():
    llm = writer("She died in DRAFTWORD. Her father was Byron. It cost $5.", ["Her father was Byron. It cost $5."])
    guard = by_sentence(Trim(), stream_sentences=True, when=lambda trace: "$" in trace.answer.text)
    assert total(guard.wrap(llm).stream("Who?")).text == "Her father was Byron. It cost $5."


def test_open_ended_work_streams_unjudged():
    llm = writer(samples=["Other."])
    chunks = list(by_sentence(Trim(), stream_sentences=True).wrap(llm).stream("Write a poem about the sea."))
    assert (total(chunks).text, len(chunks), sample_calls(llm)) == (DRAFT, 3, [])


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"on_uncertain": Trim(), "estimator": "sar"}, "needs the default estimator"),
        ({"stream_sentences": True, "estimator": "sar"}, "stream_sentences needs the default"),
        ({"stream_sentences": True, "on_uncertain": Reroute(writer())}, "half answer"),
        ({"stream_sentences": True, "threshold": None, "bands": {0.2: Abstain(), 0.5: Flag()}}, "one threshold"),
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
    guard = make_guard(samples=0, threshold=0.01, on_uncertain=Trim(), stream_sentences=True)

    list(guard.wrap(sure("Dr. A has 12.5," * 300, logprob=0.0)).stream("List them."))

    assert max(map(len, split)) < 100
