"""Which evidence counts beside the samples. Under a profile, that is exactly what was calibrated with."""

from sar_guard.core.backend import Backend
from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import HIDDEN_STATE, SECOND_OPINION, SELF_CHECK, TOKEN_ALTERNATIVES
from sar_guard.core.records import Generation, Inquiry, Trace
from sar_guard.core.waiting import Steps
from sar_guard.engine.plan import Plan, judged_part
from sar_guard.scoring.kinds import FACT
from sar_guard.signals.inquiries import claim_to_check

_CURES = {
    TOKEN_ALTERNATIVES: "set top_logprobs=5 on the model, on a server that returns them",
    SELF_CHECK: "it needs a server that returns top_logprobs, or a trace from `sar-guard enrich`",
    SECOND_OPINION: "pass second_opinion=, or add it to the trace with `sar-guard enrich`",
    HIDDEN_STATE: "it needs a LocalChatModel with hidden_state=True",
}


def usable_answer(plan: Plan, answer: Generation) -> Generation:
    """Without what may not count. It raises if it lacks what a profile was calibrated with."""
    if plan.is_blended and plan.profile and (had_logprobs := plan.profile.conditions.logprobs) is not None:
        if had_logprobs and not answer.logprobs:
            why = f"; answer.{answer.why_unread}" if answer.why_unread else ""
            raise ScoringError(f"the answer has no log-probabilities, and the profile was calibrated with them{why}")
        answer = answer if had_logprobs else answer.without_logprobs()
    for name, key in ((TOKEN_ALTERNATIVES, "token_alternatives"), (HIDDEN_STATE, "hidden_state")):
        if name not in plan.evidence:
            answer = answer.model_copy(update={key: None}) if getattr(answer, key) is not None else answer
        elif getattr(answer, key) is None and plan.settings.needs_its_evidence:
            raise _lacking(name)
    return answer


def fitting_inquiries(plan: Plan, trace: Trace) -> dict[str, str | None]:
    """Those that suit the reply, each with the claim that is to be checked. `trace` has the part that is judged."""
    if not plan.is_blended or trace.extra("is_part") or trace.answer.was_cut_off:
        return {}
    claim = claim_to_check(trace) if plan.kind is FACT else None
    # A reasoning model begins with its thoughts, so its first token says nothing.
    fitting = {SELF_CHECK: claim is not None and not trace.answer.extra("reasoning"), SECOND_OPINION: True}
    return {name: claim for name, fits in fitting.items() if fits and name in plan.evidence}


class Inquiries:
    """Those of one judgement. Each is made once, when it is first needed."""

    def __init__(self, plan: Plan, trace: Trace, backend: Backend) -> None:
        self._settings = plan.settings
        self._backend, self._is_needed = backend, plan.settings.needs_its_evidence
        fitting = fitting_inquiries(plan, trace)
        if self._is_needed and (lacking := [name for name in fitting if not backend.offers(name)]):
            raise _lacking(lacking[0])
        self._left = {name: claim for name, claim in fitting.items() if backend.offers(name)}
        self.names = tuple(self._left)
        self.made: dict[str, Inquiry] = {}
        self.warnings: list[str] = []

    @property
    def judged(self) -> dict[str, Inquiry]:
        """Another model's answer is narrowed as a sample is."""
        return {
            name: each.model_copy(update={"answer": judged_part(self._settings, Generation(text=each.answer))[0].text})
            if each.answer
            else each
            for name, each in self.made.items()
        }

    def make(self, names: tuple[str, ...]) -> Steps[None]:
        for name in filter(self._left.__contains__, names):
            try:
                self.made[name] = yield from self._backend.inquire(name, self._left.pop(name))
            except ScoringError as error:
                if self._is_needed:
                    raise ScoringError(f"{name} failed, and the profile was calibrated with it: {error}") from None
                self.warnings.append(f"{name} was left out: {error}")


def _lacking(name: str) -> ScoringError:
    return ScoringError(f"the profile was calibrated with the evidence {name}, which is missing; {_CURES[name]}")
