"""Whether the documents say what each sentence of the answer does: by its words, and by an entailment model."""

from collections.abc import Sequence

from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MAX_DOCUMENT_CHARACTERS
from sar_guard.core.records import Trace
from sar_guard.signals.pair_table import checked_scores
from sar_guard.signals.signal import Input, Models, signal
from sar_guard.signals.text.markdown import pieces_of
from sar_guard.signals.text.pieces import Cutter
from sar_guard.signals.text.sentence_index import SentenceIndex, content_of
from sar_guard.signals.text.sentence_spans import Span, is_aside, sentences_of

_PASSAGES = 3
_WITHOUT_ENTAILMENT = 1 / 3  # A small entailment model often misses a paraphrase, so the words alone count a little.


@signal(Input.DOCUMENTS, Input.ENTAILMENT_MODEL)
def grounding(trace: Trace, models: Models) -> dict[Span, float]:
    """For each sentence, the share of its words that the documents have, discounted unless a passage entails it."""
    model = models.entailment()
    cutter, text = Cutter(model, ""), trace.answer.text
    passages = [passage for document in _documents(trace) for passage in _passages(document, cutter)]
    index = SentenceIndex(passages)
    pairs: dict[tuple[str, str], int] = {}
    rows: dict[Span, list[list[int]]] = {}
    for start, end, *_ in pieces_of(text):
        rows[start, end] = []
        for piece in _pieces(text[start:end], cutter):
            if words := frozenset(term.key for term in content_of(piece)):
                closest = index.closest(words, _PASSAGES) or range(min(_PASSAGES, len(passages)))
                rows[start, end].append([pairs.setdefault((passages[at], piece), len(pairs)) for at in closest])
    scores = checked_scores(model(list(pairs)), len(pairs)).clip(min=0).tolist() if pairs else []
    known = frozenset[str]().union(*index.words)
    support = {}
    for (start, end), pieces in rows.items():
        entailed = min((max((scores[row] for row in piece), default=0.0) for piece in pieces), default=1.0)
        words = frozenset(term.key for term in content_of(text[start:end]))
        share = len(words & known) / len(words) if words else 1.0
        support[start, end] = share * (1 - (1 - _WITHOUT_ENTAILMENT) * (1 - entailed))
    asides = [(start, end) for start, end in support if is_aside(text[start:end])]
    return support | dict.fromkeys(asides, 1.0) if len(asides) < len(support) else support


def _documents(trace: Trace) -> Sequence[str]:
    documents = trace.extra("documents")
    if not isinstance(documents, list) or not all(isinstance(document, str) for document in documents):
        raise ScoringError("documents: a list of texts is needed, to check the answer against")
    if sum(map(len, documents)) > MAX_DOCUMENT_CHARACTERS:
        raise ScoringError(f"documents: they are over {MAX_DOCUMENT_CHARACTERS:,} characters")
    return documents


def _passages(document: str, cutter: Cutter) -> list[str]:
    """Each sentence, behind the one before it where both fit: that is where its pronouns point."""
    pieces = [piece for start, end in sentences_of(document) for piece in _pieces(document[start:end], cutter)]
    pairs = (f"{before} {piece}".strip() for before, piece in zip(["", *pieces], pieces, strict=False))
    return [pair if cutter.fits(pair) else piece for pair, piece in zip(pairs, pieces, strict=True)]


def _pieces(sentence: str, cutter: Cutter) -> list[str]:
    return [sentence] if cutter.fits(sentence) else [sentence[a:b].strip() for a, b in cutter.sentences(sentence)]
