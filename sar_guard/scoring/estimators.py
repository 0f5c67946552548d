"""Estimators by name: ours and the user's."""

from collections.abc import Callable, Iterable

from sar_guard.core.evidence import Evidence
from sar_guard.scoring import formulas
from sar_guard.scoring.blend import AUTO, blend_of
from sar_guard.scoring.combiner import Combiner, Formula
from sar_guard.scoring.grounding import BY_DOCUMENTS
from sar_guard.signals.registry import SIGNALS


def _formula(
    function: Callable[[Evidence], float], to_confidence: Callable[[float, int], float], *needs: str
) -> Formula:
    return Formula(name=function.__name__, function=function, needs=frozenset(needs), to_confidence=to_confidence)


_FORMULAS = (
    _formula(formulas.sar, formulas.shifted_confidence, "logprobs", "relevance", "similarity"),
    _formula(
        formulas.sar_plus, formulas.exponential_confidence, "tokens", "logprobs", "answer_tokens", "answer_logprobs"
    ),
    _formula(formulas.sent_sar, formulas.shifted_confidence, "logprobs", "similarity"),
    _formula(formulas.token_sar, formulas.exponential_confidence, "logprobs", "relevance"),
    _formula(formulas.pe, formulas.exponential_confidence, "logprobs"),
    _formula(formulas.ln_pe, formulas.exponential_confidence, "logprobs"),
    _formula(formulas.lexical_similarity, formulas.overlap_confidence, "word_overlap"),
    _formula(formulas.semantic_entropy, formulas.exponential_confidence, "logprobs", "meanings"),
    _formula(formulas.answer_nll, formulas.exponential_confidence, "answer_logprobs"),
    _formula(formulas.cocoa, formulas.exponential_confidence, "answer_logprobs", "answer_similarity"),
)
_BUILT_IN: dict[str, Combiner] = {each.name: each for each in (blend_of("claims"), BY_DOCUMENTS, *_FORMULAS)}
_REPLACED = ("fields", "tool_calls", "sentences", "sentence_nll")
"""Stored files may name them."""
_registered: dict[str, Combiner] = {}

FORMULA_NAMES = tuple(each.name for each in _FORMULAS)


def register_estimator(
    name: str,
    score: Callable[[Evidence], float],
    *,
    needs: Iterable[str],
    confidence: Callable[[float, int], float] = formulas.exponential_confidence,
) -> None:
    """Add an estimator of your own, which `SARGuard(estimator=name)` then uses.

    ```python
    register_estimator("worst_token", lambda evidence: -evidence.answer_logprobs.min(), needs=["answer_logprobs"])
    ```

    Args:
        name: Any name but that of a built-in estimator.
        score: A function from the `Evidence` to a score, where higher is less sure.
        needs: The fields of `Evidence` that `score` reads. Only those are measured for it.
        confidence: A function from the score and the number of samples to a confidence from 0 to 1. It must fall as the
            score rises. The default, exp(-score), suits a score that is never negative.
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"an estimator needs a name, not {name!r}")
    if name in _BUILT_IN or name.partition(":")[0] in _REPLACED:
        raise ValueError(f"{name!r} is a built-in estimator; choose another name")
    if not callable(score) or not callable(confidence):
        raise TypeError("score and confidence must be functions")
    needed = frozenset(needs)
    if not needed or needed - SIGNALS.keys():
        raise ValueError(f"needs must be a list of one or more of {', '.join(sorted(SIGNALS))}")
    _registered[name] = Formula(name=name, function=score, needs=needed, to_confidence=confidence, is_built_in=False)


def find_estimator(name: str) -> Combiner:
    known = _BUILT_IN | _registered
    if isinstance(name, str) and name in known:
        return known[name]
    if str(name).partition(":")[0] in _REPLACED:
        raise ValueError(
            f"the estimator {name!r} is gone, since {AUTO} does its work; name no estimator,"
            " and choose the threshold or calibrate again"
        )
    raise ValueError(f"unknown estimator {name!r}; choose from {', '.join(known)}")
