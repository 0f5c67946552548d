"""What the model itself gave: texts, tokens and log-probabilities."""

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.core.records import Trace
from sar_guard.signals.signal import Input, Models, signal


@signal(Input.SAMPLES, is_instant=True)
def samples(trace: Trace, _: Models) -> list[str]:
    return [sample.text.strip() for sample in trace.samples]


@signal(Input.SAMPLE_LOGPROBS, is_instant=True)
def tokens(trace: Trace, _: Models) -> list[list[str]]:
    return [list(sample.tokens or []) for sample in trace.samples]


@signal(Input.SAMPLE_LOGPROBS, is_instant=True)
def logprobs(trace: Trace, _: Models) -> list[Floats]:
    return [np.array(sample.logprobs) for sample in trace.samples]


@signal(Input.ANSWER_LOGPROBS, is_instant=True)
def answer_tokens(trace: Trace, _: Models) -> list[str]:
    return list(trace.answer.tokens or [])


@signal(Input.ANSWER_LOGPROBS, is_instant=True)
def answer_logprobs(trace: Trace, _: Models) -> Floats:
    return np.array(trace.answer.logprobs)


@signal(is_instant=True)
def hidden_state(trace: Trace, _: Models) -> Floats | None:
    return np.array(trace.answer.hidden_state) if trace.answer.hidden_state else None
