"""Times the guard's own work: a guarded call, less the two calls to the faked model that it makes."""

from statistics import median

from benchmarks.speed.shared import K, guarded_call, seconds
from sar_guard import Abstain, SARGuard
from sar_guard.testing import ScriptedChatModel

_CALLS = 2000
_QUESTION = "Where is the Louvre?"


def measure() -> dict:
    llm = ScriptedChatModel(answer="It is in Paris", samples=["It is in Paris", "Paris", "In Lyon"])
    guarded = SARGuard(
        estimator="sar", threshold=0.5, on_uncertain=Abstain(), similarity=lambda pairs: [0.9] * len(pairs)
    ).wrap(llm)
    guarded_call(guarded, _QUESTION)

    def faked() -> None:
        llm.invoke(_QUESTION)
        llm.invoke(_QUESTION, n=K)

    times = [(seconds(guarded.invoke, _QUESTION), seconds(faked)) for _ in range(_CALLS)]
    return dict(zip(("guarded", "faked"), map(median, zip(*times, strict=True)), strict=True))
