"""The words by which a claim and a passage are compared: stems, without those that any answer may add."""

from functools import lru_cache

import snowballstemmer

from sar_guard.signals.text.terms import NOT, Term, terms_of

_STEM_LETTERS = 6  # What the English stemmer leaves of another language's endings is cut off.
_CONNECTING = (
    "additional additionally addition furthermore overall finally lastly firstly secondly alternatively ultimately"
    " generally typically usually commonly specifically particularly especially primarily mainly approximately simply"
    " various variety different certain specific numerous multiple include including example follow following step"
    " method way option type kind factor key main important note need use using make help provide involve refer mean"
    " suggest mention state indicate according based summary conclusion answer question information possible able"
    " sorry afraid i've you've we've i'll"
    " try ensure sure just did doing i'm you're you'll we're they're that's there's yes okay really unfortunately"
    " about above across after again against all almost along already although always am among another any anyone"
    " anything around because become been before being below between both but could down during each either else"
    " enough etc even ever every few first from further get give go he her here him his how however i if instead into"
    " itself keep last least less let many may me meanwhile might more moreover most much must my next now off often"
    " once one only onto or other otherwise our out over own per please rather same second see seem several she should"
    " since so some someone something sometimes still take then there therefore third though through throughout thus"
    " together too toward under until up upon us very via we well when where whereas whether while whose why within"
    " would yet you your yourself"
    " der die das den dem des ein eine einen einem einer und ist sind von mit im zu auf sie es"
    " le la les un une du et est sont en au vous el los las una del y son por para con que se"
)


@lru_cache(maxsize=2**15)
def stem(word: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return word if not word.isalpha() else str(snowballstemmer.stemmer("english").stemWord(word))[:_STEM_LETTERS]


_CONNECTING_STEMS = frozenset(snowballstemmer.stemmer("english").stemWords(_CONNECTING.split()))


@lru_cache(maxsize=2**15)
def _is_connecting(word: str) -> bool:
    return snowballstemmer.stemmer("english").stemWord(word) in _CONNECTING_STEMS


def telling_terms(text: str) -> list[Term]:
    return [
        term
        for term in terms_of(text)
        if not term.is_filler and term.key != NOT and any(map(str.isalnum, term.text)) and not _is_connecting(term.text)
    ]


@lru_cache(maxsize=1024)
def stems_in_order(text: str) -> tuple[str, ...]:
    return tuple(stem(term.text) for term in telling_terms(text))


def stems_of(text: str) -> frozenset[str]:
    return frozenset(stem(term.text) for term in telling_terms(text))
