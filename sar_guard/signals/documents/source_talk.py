"""Takes out of a sentence what only speaks of the documents: citations, and that they do not say."""

import re

from sar_guard.signals.claim_support import polarity
from sar_guard.signals.documents.words import stems_of

_SOURCE = r"(?:passages?|documents?|docs?|sources?|context|excerpts?|snippets?|articles?|texts?|search results?)"
_NUMBERS = r"#?\d{1,2}(?:(?:,? and |, ?| ?& ?| or |-)(?:passage |document |source )?\d{1,2}){0,9}(?![\d%]|[.,]\d)"
_GIVEN = r"(?:given|provided|retrieved|available|above|supplied)"
_NAMED = (
    rf"(?:(?:the )?(?:information|details) (?:{_GIVEN} )?(?:in|from) )?"
    rf"(?:(?:passages?|documents?|docs?|sources?) {_NUMBERS}"
    rf"|(?:the|these|this|both|all|those) (?:(?:{_GIVEN}|three|two|first|second|third) ){{0,2}}{_SOURCE}(?: {_GIVEN})?"
    rf"|{_GIVEN} (?:{_SOURCE}|information)|the (?:{_GIVEN} information|information {_GIVEN}))(?!\w)"
)
_SAYS = (
    r"(?:state|say|mention|note|suggest|indicate|explain|describe|highlight|report|show|add|emphasi[sz]e|list"
    r"|provide|give|offer|discuss|recommend|advise|confirm|specifie|outline)"
)
_CITATION = re.compile(
    rf" ?[(\[](?:(?:see|from|in|as \w+ in|according to|source:|ref:?) )?{_NAMED}[)\]]"
    rf"| ?\[\^?(?:doc ?)?{_NUMBERS}\]| ?\u3010[^\u3011]{{1,40}}\u3011"
    rf"| ?[(\[]sources?: [^\s)\]]{{1,200}}(?: [^\s)\]]{{1,40}}){{0,3}}[)\]]"
    rf"|^sources?: ?(?:{_NAMED}|\S+)\W*$"
    rf"|,? ?\b(?:according to|based (?:solely |only )?on|as per"
    rf"|(?:as )?(?:\w+ed|shown|seen|given) (?:in|by)) {_NAMED},?"
    rf"|^(?:in|from|per) {_NAMED},"
    rf"|\b{_NAMED}(?: \w+ly| also| both| all)? {_SAYS}s?\b(?: that)?|^{_NAMED}:"
    rf"|\b(?:(?:in|from|of) )?(?:passages?|documents?) {_NUMBERS}"
    r"|\b(?:laut|gem\u00e4\u00df) (?:dem |den )?Dokument\w*|\b(?:selon|d'apr\u00e8s) les? documents?,?"
    r"|\bseg\u00fan (?:el|los) documentos?,?|\u6839\u636e(?:\u6587\u6863|\u8d44\u6599)\uff0c?",
    re.IGNORECASE,
)
_TELLS = r"(?:say|mention|state|specify|specifie|provide|contain|include|give|address|cover|offer|discuss|explain|list)"
_SILENCE = re.compile(
    rf"\bnone of {_NAMED}|\bit does not (?:say|mention|explain|specify|provide (?:instructions|information|details))"
    r"|\b(?:limited|insufficient|not enough|without (?:further|more|additional)) (?:information|context)\b"
    r"|\b(?:additional|more|further) (?:information|context) (?:may|would) be (?:required|needed)"
    r"|\banswer cannot be\b|\bi (?:cannot|can['\u2019]t) (?:\w+ly )?say\b|\bi can (?:\w+ly )?answer\b"
    rf"|{_NAMED} (?:is|are) not (?:\w+ly )?(?:related|relevant)"
    rf"|(?:{_NAMED}|\bthey)(?: \w+)? (?:do(?:es)?(?: not|n['\u2019]t)|never) (?:\w+ly )?{_TELLS}"
    rf"|\b(?:no|not|n['\u2019]t) (?:\w+ ){{0,3}}(?:information|mention|details?|\w+ed|given|clear)\b[^.;]{{0,120}}? "
    rf"(?:in|from) (?:any of )?{_NAMED}"
    rf"|{_NAMED} {_TELLS}s? no\b|\b(?:unable|not possible|cannot|can['\u2019]t|difficult) (?:to )?(?:\w+ly )?"
    r"(?:answer|determine|provide (?:an?|the) (?:\w+ ){0,2}answer)\b",
    re.IGNORECASE,
)
_OPENER = re.compile(
    r"^[\s,:]*(?:(?:sure|certainly|of course|additionally|also|however|therefore|overall|finally|furthermore|note"
    r"|in (?:summary|conclusion|addition)|answer|so|(?:step|option|method|tip|question) \d{1,2}"
    r"|great question|good news|thanks for asking)[,:!.] ?)*"
    r"(?:(?:please note|it(?: is|['\u2019]s) (?:important to note|worth noting)|it (?:appears|seems)) that )?",
    re.IGNORECASE,
)
_TURN = re.compile(r"[,;]? (?:but|however|although|though|so|yet|therefore)\b,? |; |, and ", re.IGNORECASE)
_BRACKETED = re.compile(r" ?\([^()]{1,200}\)")
_JOINT = re.compile(r",| [-\u2013\u2014] |\u2014| (?:because|since|as|which|and|while) ", re.IGNORECASE)
_SUBORDINATE = re.compile(r"(?:although|though|even though|while|since|as|because)\b", re.IGNORECASE)
_NAMES_A_TOPIC = re.compile(
    r"\W*(?:as for|as to|regarding|concerning|for|about|on|with|without|given)\b", re.IGNORECASE
)


def claimed_in(sentence: str) -> str:
    """Empty if nothing is left."""
    if _SILENCE.search(sentence):
        sentence = _BRACKETED.sub(lambda found: "" if _SILENCE.search(found[0]) else found[0], sentence)
        sentence = ", ".join(filter(None, map(_beside_the_silence, _TURN.split(sentence))))
        if not stems_of(_CITATION.sub("", sentence)):
            return ""
    bare = _CITATION.sub("", sentence)
    said = _OPENER.sub("", bare).strip() or bare.strip()
    is_empty = not any(map(str.isalnum, said)) or (bare != sentence and not stems_of(said) and polarity(said) is None)
    return "" if is_empty else said[0].upper() + said[1:]


def _beside_the_silence(clause: str) -> str:
    """What follows "they do not mention" is mostly what they do not mention, unless the main clause is yet to come."""
    if not (silence := _SILENCE.search(clause)):
        return clause
    joints = list(_JOINT.finditer(clause, 0, silence.start()))
    before = clause[: joints[-1].start()] if joints else ""
    is_subordinate = _SUBORDINATE.match(clause[joints[-1].end() if joints else 0 :].strip())
    after = clause[silence.end() :].partition(", ")[2] if is_subordinate else ""
    kept = ("" if _NAMES_A_TOPIC.match(before) else before, "" if _SILENCE.search(after) else after)
    return ", ".join(each.strip(" ,") for each in kept if stems_of(_CITATION.sub("", each)))
