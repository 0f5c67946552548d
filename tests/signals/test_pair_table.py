"""Which pairs the similarity is asked for."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar_guard import SARGuard
from sar_guard.models.similarity.protocol import CustomSimilarity
from sar_guard.signals.text import piece_matching
from sar_guard.signals.text.piece_matching import Pieces
from sar_guard.signals.text.pieces import Cutter
from sar_guard.testing import ScriptedSimilarity
from tests.support.traces import trace

MODEL = CustomSimilarity(ScriptedSimilarity())


def pairs_for(row, estimator="sar"):
    similarity = ScriptedSimilarity()
    assert SARGuard(estimator=estimator, similarity=similarity).score(row).status == "scored"
    return similarity.pairs


def story(sentences, ending="The end came in Paris."):
    return " ".join(
        [*(f"Sentence number{index} tells of thing{index} at length." for index in range(sentences)), ending]
    )


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        ("pe", set()),
        ("lexical_similarity", set()),
        ("answer_nll", set()),
        ("token_sar", {("Q a b", "Q b"), ("Q a b", "Q a")}),
        ("sent_sar", {("Q a b", "Q c"), ("Q c", "Q a b"), ("Q c", "Q c")}),
        ("cocoa", {("Q d", "Q a b"), ("Q d", "Q c")}),
    ],
)
def test_only_the_needed_pairs_are_computed(estimator, expected):
    assert set(pairs_for(trace("a b", "c", "c", answer="d", question="Q"), estimator)) == expected


def test_each_distinct_pair_is_computed_once_shortest_first():
    pairs = pairs_for(trace("in old Paris", "in old Paris", "Paris", "in Paris"), ["sar", "sent_sar", "cocoa"])
    lengths = [len(a) + len(b) for a, b in pairs]

    assert len(pairs) == len(set(pairs))
    assert lengths == sorted(lengths)


def test_a_token_is_deleted_by_position():
    pairs = pairs_for(trace("x a b a", "x a b a", question="Q"), "token_sar")
    assert {second for _, second in pairs} == {"Q a b a", "Q x b a", "Q x a a", "Q x a b"}


def test_only_the_last_64_tokens_of_the_question_count():
    words = [f"w{index}" for index in range(2000)]
    [(first, _)] = pairs_for(trace("Paris", "Paris", question=" ".join(words)))
    assert first == " ".join([*words[-64:], "Paris"])


def test_in_a_long_answer_a_token_is_judged_within_its_sentence():
    pairs = pairs_for(trace(story(60), story(60), question="Q"), "token_sar")

    assert ("Q The end came in Paris.", "Q The end came in") in pairs
    assert max(len(first.split()) for first, _ in pairs) < 10


def test_long_samples_are_compared_to_their_last_sentence_in_any_order():
    def agreement(other):
        return SARGuard(estimator="cocoa", similarity=ScriptedSimilarity()).score(trace(other, other, answer=story(60)))

    reordered = "The end came in Paris. " + story(60, ending="").strip()

    assert agreement(story(60)).score == agreement(reordered).score == 0
    assert agreement(story(60, ending="The end came in Lyon.")).score > 0
    assert agreement(story(30)).score > 0
    assert agreement(story(90)).score > 0


def test_pairs_grow_linearly_with_the_length_of_an_answer():
    short, long = (len(pairs_for(trace(story(size), story(size, "Another end.")))) for size in (40, 400))
    assert long <= 10 * short


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["word ", "Stop. ", "鱻", "。", "\n", " ", "x"]), st.integers(1, 400)),
        min_size=1,
        max_size=6,
    )
)
def test_pieces_cover_the_text_and_each_fits(runs):
    text = "".join(part * times for part, times in runs)
    cutter = Cutter(MODEL, "Why? " * 100)

    pieces = [text[start:end] for start, end in cutter.sentences(text)]

    assert "".join(pieces) == text
    assert all(len(MODEL.token_starts(f"{cutter.question} {piece}")) <= MODEL.max_tokens for piece in pieces)


@pytest.mark.parametrize("sentences", [2, 5])
def test_ten_times_the_answer_takes_no_more_than_ten_times_the_text(sentences):
    def characters_read(count):
        similarity = ScriptedSimilarity()
        texts = [" ".join(f"Fact {n:03} of {who} is plain to see." for n in range(count)) for who in ("Ann", "Bob")]
        assert SARGuard(similarity=similarity).score(trace(*texts)).status == "scored"
        return sum(len(first) + len(second) for first, second in similarity.pairs)

    assert characters_read(10 * sentences) <= 10 * characters_read(sentences)


def run_on(words, who="a"):
    return " ".join(f"{who}{index}" for index in range(words))


def test_a_sentence_of_48_tokens_is_read_whole_and_a_longer_one_around_each_token():
    whole, windowed = (pairs_for(trace(*[run_on(words)] * 2, question="Q"), "token_sar") for words in (48, 49))
    words = run_on(49).split()

    assert {first for first, _ in whole} == {f"Q {run_on(48)}"}
    for at, start in [(0, 0), (5, 0), (30, 20), (48, 29)]:
        window = ["Q", *words[start : start + 20]]
        assert (" ".join(window), " ".join(word for word in window if word != words[at])) in windowed


def test_an_answer_of_64_tokens_in_common_sentences_is_read_whole():
    text = f"{run_on(31)}. {run_on(31, 'b')}."
    assert {first for first, _ in pairs_for(trace(text, text, question="Q"), "token_sar")} == {f"Q {text}"}


@pytest.mark.parametrize("words", [6, 12, 18, 60, 200])
def test_ten_times_the_words_of_one_sentence_take_at_most_15_times_the_text(words):
    def words_read(count):
        row = trace(*(run_on(count, who) for who in "abcde"), question="Which facts of science do you know?")
        return sum(len(first.split()) + len(second.split()) for first, second in pairs_for(row))

    assert words_read(10 * words) <= 15 * words_read(words)


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([" word", "piece", "鱻", "鱻" * 40, " a b c" * 30, ",", " "]), min_size=70, max_size=150)
)
def test_a_window_holds_the_whole_of_its_token(tokens):
    cutter, sentence, start = Cutter(MODEL, "Why?"), "".join(tokens), 0
    for token in tokens:
        left, right = cutter.window(sentence, start, start + len(token))
        assert left <= start < start + len(token) <= right
        start += len(token)


def sentences_from(vocabulary, count, seed):
    chance = random.Random(seed)
    words = ["".join(random.Random(index).choices("abcdefghijklmnop", k=5)) for index in range(vocabulary)]
    return ["It is said that " + " ".join(chance.choices(words, k=10)) for _ in range(count)]


@pytest.mark.parametrize("vocabulary", [1, 3, 30, 3000])
def test_matching_work_grows_linearly_however_common_the_words_are(vocabulary, monkeypatch):
    work, overlap = [], piece_matching._overlap
    monkeypatch.setattr(piece_matching, "Counter", lambda votes: Counter(work.append(1) or vote for vote in votes))
    monkeypatch.setattr(piece_matching, "_overlap", lambda a, b: work.append(len(a)) or overlap(a, b))

    def work_for(count):
        work.clear()
        first, second = ([f"{text} {seed}" for text in sentences_from(vocabulary, count, seed)] for seed in (1, 2))
        assert len(Pieces(first).matched_with(Pieces(second))) == 2 * count
        return sum(work)

    assert 0 < work_for(1000) <= 12 * work_for(100)


@pytest.mark.parametrize("vocabulary", [30, 3000])
def test_among_many_pieces_each_finds_its_reworded_copy(vocabulary):
    pieces = sentences_from(vocabulary, 1000, seed=1)
    copies = {piece: piece.replace("is said", "was told") + " too" for piece in pieces}

    matches = Pieces(pieces).matched_with(Pieces(sorted(copies.values())))

    assert {(first, second) for first, second, _ in matches} == set(copies.items())


def test_a_piece_that_shares_nothing_is_matched_all_the_same():
    assert Pieces(["鱻"]).matched_with(Pieces(sentences_from(30, 100, seed=1)))[0][::2] == ("鱻", 1)
