"""The records that pass between the steps, and that users store."""

import json
import math
import operator
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import uuid4

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    Strict,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MAX_STATE, MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS

VERDICT_VERSION = 1
SCORING_RULES = 1
"""Raised by any change after which a profile's threshold would pass other answers than it was certified for."""

_MISSING_LOGPROB = -9999.0  # What vLLM writes for minus infinity and for no value.
_OWN_ENDINGS = ("stop", "eos", "eot", "end", "tool", "function_call", "complete", "finish")
_ROUNDING = 1e-4
POSITIVE_LOGPROB = "the log-probability is positive: it may be a logit or a probability"


def checked_logprob(value: object) -> float:
    if type(value) is float and _MISSING_LOGPROB < value <= 0:
        return value
    if value is None:
        raise ValueError("the log-probability is null")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("the log-probability is not a number")
    if value <= _MISSING_LOGPROB:
        raise ValueError("the log-probability is -9999 or below, which marks a missing value")
    if is_positive_logprob(value):
        raise ValueError(POSITIVE_LOGPROB)
    if math.isnan(value):
        raise ValueError("the log-probability is NaN")
    return min(float(value), 0.0)


def is_positive_logprob(value: object) -> bool:
    return isinstance(value, int | float) and value > _ROUNDING


def checked_id(value: object) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("must be a string or an integer")
    return _checked_text(value) if isinstance(value, str) else value


def new_id() -> str:
    return uuid4().hex


def _checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair, which is not Unicode text") from None
    return text


def whole_characters(text: str) -> str:
    """Half a surrogate pair, as a text that was cut inside an emoji has, becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_none(value: object) -> bool:
    return value is None


_Id = Annotated[Any, PlainValidator(checked_id)]
_Logprob = Annotated[float, PlainValidator(checked_logprob)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", hide_input_in_errors=True, allow_inf_nan=False)


class Generation(_Record):
    """One reply of a model: the answer or a sample of a `Trace`.

    Attributes:
        text: The reply.
        tokens: Its tokens. They must spell the text, and leave out the end token.
        logprobs: The log-probability of each token. This and `tokens` may be left out, if the estimator does not need
            them.
        finish_reason: Why the reply ended, as the server said it. An answer that was cut off is uncertain.
        token_alternatives: For each token, the likeliest tokens at its place, each with its log-probability.
        hidden_state: A hidden state of the model, for `calibrate(learn=True)`.
    """

    text: Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS), AfterValidator(_checked_text)]
    tokens: Annotated[list[str], Field(max_length=MAX_TEXT_TOKENS)] | None = None
    logprobs: Annotated[list[_Logprob], Field(max_length=MAX_TEXT_TOKENS)] | None = None
    finish_reason: str | None = None
    token_alternatives: list[list[tuple[str, _Logprob]]] | None = Field(default=None, exclude_if=_is_none)
    """For each token, the likeliest tokens at its place. Empty where they are not known."""
    hidden_state: list[float] | None = Field(default=None, max_length=MAX_STATE, exclude_if=_is_none, repr=False)

    @field_validator("tokens")
    @classmethod
    def _spell_the_text(cls, tokens: list[str] | None, info: ValidationInfo) -> list[str] | None:
        text = info.data.get("text", "").strip()
        if text and tokens and "".join(tokens).strip() != text:
            raise ValueError("the tokens do not spell the text")
        return tokens

    @model_validator(mode="after")
    def _one_logprob_a_token(self) -> Self:
        if self.logprobs is not None and len(self.logprobs) != len(self.tokens or []):
            raise ValueError(f"{len(self.tokens or [])} tokens but {len(self.logprobs)} logprobs")
        if self.token_alternatives and len(self.token_alternatives) != len(self.logprobs or []):
            raise ValueError(f"{len(self.logprobs or [])} logprobs but {len(self.token_alternatives)} alternatives")
        return self

    def without_logprobs(self, **changes: Any) -> Self:
        return self.model_copy(update={"tokens": None, "logprobs": None, "token_alternatives": None, **changes})

    @property
    def calls(self) -> list[Mapping[str, Any]]:
        """Its `tool_calls`, each with `name` and `args`."""
        calls = (self.model_extra or {}).get("tool_calls") or []
        if not isinstance(calls, list) or not all(isinstance(call, Mapping) and "name" in call for call in calls):
            raise ScoringError("tool_calls: it must be a list of objects with a name and args")
        return calls

    @property
    def why_unread(self) -> str | None:
        """Its `unread`: why the server's log-probabilities were left out."""
        return reason if isinstance(reason := (self.model_extra or {}).get("unread"), str) else None

    def extra(self, key: str) -> Any:
        return (self.model_extra or {}).get(key)

    @property
    def was_cut_off(self) -> bool:
        """Servers have many words for that, and few for a reply that ended by itself."""
        return not (self.finish_reason or "stop").lower().startswith(_OWN_ENDINGS)


class Usage(_Record):
    """What some requests cost. In a verdict they are the guard's own, beyond the answer."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Inquiry(_Record):
    """What a model said when the guard asked it about an answer."""

    model: str | None = None
    claim: str | None = None
    """The words that it was shown."""
    right: float | None = None
    """The log odds of its "Yes" to whether they are correct."""
    wrong: float | None = None
    """The same, to whether they are wrong."""
    answer: Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS), AfterValidator(_checked_text)] | None = None
    """Another model's own answer to the call."""
    usage: Usage = Usage()


class Trace(_Record):
    """A question, the answer to judge, and further samples. `SARGuard.score` judges one.

    Keys of your own are kept. `docs/reference/formats.md` explains every field.

    Attributes:
        question: What was asked.
        answer: The reply to judge.
        samples: Further replies to the same prompt.
        id: A string or a number, which the verdict repeats.
        messages: The whole prompt.
        model: The name of the model that answered.
        temperature: The temperature of the samples.
        answers: The accepted answers, for evaluation and calibration.
        correct: Whether the answer is right, if you know.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: Annotated[str, Strict(), AfterValidator(whole_characters)]
    answer: Generation
    samples: list[Generation]
    id: _Id | None = None
    messages: list[Any] | None = None
    model: str | None = None
    temperature: float | None = None
    answers: list[str] | None = None
    correct: bool | None = None
    inquiries: dict[str, Inquiry] = Field(default={}, exclude_if=operator.not_)

    def extra(self, key: str) -> Any:
        """One of the other keys, or None."""
        return (self.model_extra or {}).get(key)


class ExplainedToken(_Record):
    """A token of the answer, with its relevance (the paper's Eq. 2) and share of the uncertainty (Eq. 3)."""

    text: str
    logprob: float
    relevance: float
    share: float


class SampleCount(_Record):
    text: str
    count: int


class Explanation(_Record):
    tokens: list[ExplainedToken]
    samples: list[SampleCount]


class Source(_Record):
    """The place in a document that supports or contradicts a claim: `documents[document][start:end]`.

    It holds no text, because the document's words may also be those of a withheld answer.

    Attributes:
        document: The number of the document, from 0.
        start: The offset in its text at which the passage starts.
        end: The offset at which it ends.
        name: The document's source or id, if it has one.
    """

    document: int
    start: int
    end: int
    name: str | None = Field(default=None, exclude_if=_is_none)


Finding = Literal["supported", "contradicted", "not_found"]


class Sentence(_Record):
    """`text[start:end]` of the answer."""

    start: int
    end: int
    confidence: float | None = None
    grounding: float | None = None
    weak: bool = False
    support: Finding | None = Field(default=None, exclude_if=_is_none)
    sources: list[Source] = Field(default=[], exclude_if=operator.not_)


Status = Literal["confident", "uncertain", "scored", "skipped", "failed"]
Decision = Literal["approve", "edit", "reject"]


class Verdict(_Record):
    """What the guard found for one reply, and what it did.

    These are the fields that an app usually reads. `docs/reference/formats.md` explains all of them.

    Attributes:
        status: `confident` or `uncertain`, by the threshold; `scored` if there is no threshold; `skipped` if the reply
            was not checked; or `failed` if it could not be scored.
        confidence: The guard's own estimate of the chance that the reply is right, from 0 to 1. It is compared with the
            threshold, and is None if the reply was skipped or could not be scored.
        p_correct: That chance as measured on your own labels. It is None unless the guard has a profile that was
            calibrated with labels.
        action: What was done, such as `pass`, `flag`, `abstain` or `reroute`.
        reason: Why the reply was skipped, could not be scored, or is uncertain whatever its confidence.
        kind: The kind of reply, such as `fact`, `prose` or `tool_call`.
        sentences: The place and the confidence of each claim, and what the documents say of it.
        weak_fields: The paths of the values in a structure or a tool call that are below the threshold.
        warnings: What may have distorted the confidence.
        previous: After a reroute, the verdict that caused it.
    """

    version: int = VERDICT_VERSION
    id: _Id = Field(default_factory=new_id)
    status: Status
    action: str
    reason: str | None = None
    estimator: str
    kind: str | None = Field(default=None, exclude_if=_is_none)
    evidence: list[str] = Field(default=[], exclude_if=operator.not_)
    score: float | None = None
    confidence: float | None = None
    p_correct: float | None = None
    scores: dict[str, float] = {}
    threshold: float | None = None
    server: str | None = None
    samples: int = 0
    empty_samples: int = 0
    stopped_early: bool = Field(default=False, exclude_if=operator.not_)
    fields: dict[str, float] = Field(default={}, exclude_if=operator.not_)
    weak_fields: list[str] = Field(default=[], exclude_if=operator.not_)
    sentences: list[Sentence] = Field(default=[], exclude_if=operator.not_)
    grounding: float | None = Field(default=None, exclude_if=_is_none)
    warnings: list[str] = []
    timings: dict[str, float] = {}
    usage: Usage | None = None
    explanation: Explanation | None = None
    previous: "Verdict | None" = None
    target_action: str | None = None
    target_model: str | None = Field(default=None, exclude_if=_is_none)
    decision: Decision | None = Field(default=None, exclude_if=_is_none)
    """A reviewer's. Such a verdict is no call of its own: it follows the one whose id is `reviewed_id`."""
    reviewed_id: _Id | None = Field(default=None, exclude_if=_is_none)


class Conditions(_Record):
    """What a confidence depends on, beside the estimator and the traffic. None is not known, or plays no part."""

    model: str | None = None
    server: str | None = None
    answer_temperature: float | Literal["default"] | None = None
    samples: int | None = None
    temperature: float | None = None
    max_sample_tokens: int | None = None
    similarity: str | None = None
    entailment: str | None = None
    adaptive: bool | Literal["auto"] = False
    stops_for: list[float] | None = Field(default=None, exclude_if=_is_none)
    """The thresholds that a confidence had to be far from, for the guard to stop early. None is its own."""
    evidence: list[str] | None = Field(default=None, exclude_if=_is_none)
    """What `sar_auto` used beside the samples and the log-probabilities."""
    second_opinion: str | None = Field(default=None, exclude_if=_is_none)
    """The name of that model."""
    is_learned: bool = Field(default=False, exclude_if=operator.not_)
    """Whether `sar_auto` had the weights of `calibrate --learn`."""
    blend: int | None = Field(default=None, exclude_if=_is_none)
    """The version of `sar_auto`'s signals and weights."""
    stance: str | None = Field(default=None, exclude_if=_is_none)
    """The entailment model that `sar_auto` ran."""
    checker: str | None = Field(default=None, exclude_if=_is_none)
    """What held the claims against the documents."""
    needs_documents: bool = Field(default=False, exclude_if=operator.not_)
    """Whether every answer in prose had them."""
    logprobs: bool | None = Field(default=None, exclude_if=_is_none)
    """Whether `sar_auto` had them. Without, its confidence runs higher."""
    functions: list[str] | None = Field(default=None, exclude_if=_is_none)
    """Which of `when` and `answer` were set, and under `sar_auto` whether `refusals` was changed."""
    reroute_model: str | None = Field(default=None, exclude_if=_is_none)
    """The target whose answers a promise covers, by its name in `Rerouted.model`."""
    scoring_rules: int = SCORING_RULES


class Rerouted(_Record):
    """What the reroute target made of a call."""

    model: str | None = None
    usage: Usage | None = None
    """Of its answer. None if it did not say."""
    seconds: float | None = None
    answer: str | None = Field(default=None, exclude_if=_is_none)
    error: str | None = Field(default=None, exclude_if=_is_none)
    """Why it gave no answer."""


class Record(Verdict):
    """A `Verdict` with the facts of its call, such as the time and the model. It is one line of the verdict log.

    It holds the prompt and the answer only if its sink has `texts=True`. `docs/reference/formats.md` explains each
    field.
    """

    time: datetime
    run_id: str | None = None
    response_id: str | None = Field(default=None, exclude_if=_is_none)
    user: str | None = Field(default=None, exclude_if=_is_none)
    trace_id: str | None = Field(default=None, exclude_if=_is_none)
    """Of the distributed trace that the call is part of, in hexadecimal."""
    span_id: str | None = Field(default=None, exclude_if=_is_none)
    trace_sampled: bool = Field(default=True, exclude_if=bool)
    """False where the application chose not to keep that trace."""
    model: str | None = None
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    shadow: bool = False
    drift: bool | None = None
    conditions: Conditions | None = None
    prompt: list[dict[str, str]] | None = Field(default=None, exclude_if=operator.not_)
    question: str | None = Field(default=None, exclude_if=operator.not_)
    answer: str | None = Field(default=None, exclude_if=operator.not_)
    documents: list[str] | None = Field(default=None, exclude_if=operator.not_)
    tool_calls: str | None = Field(default=None, exclude_if=operator.not_)
    """The answer's, as a JSON list of objects with `name` and `args`."""
    answer_usage: Usage | None = Field(default=None, exclude_if=_is_none)
    """Of the guarded model's own answer, served or not."""
    reroute: Rerouted | None = Field(default=None, exclude_if=_is_none)
    stages: list[tuple[float, float, float]] = Field(default=[], exclude_if=operator.not_)
    """In shadow mode, the confidence and its bounds at each point where a guard might have stopped."""
    trace: dict[str, Any] | None = Field(default=None, exclude_if=_is_none)
    """In shadow mode, with the texts: all that the verdict was made from."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_traces_documents(cls, fields: Any) -> Any:
        trace = fields.get("trace") if isinstance(fields, dict) and not fields.get("documents") else None
        texts = trace.get("documents") if isinstance(trace, dict) else None
        are_texts = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
        return {**fields, "documents": texts} if are_texts else fields

    def line(self) -> str:
        """Return the record as one line of JSON.

        The line is ASCII, so that no text can break it or drive a terminal. It has the documents only once.
        """
        are_in_the_trace = self.trace is not None and self.trace.get("documents") == self.documents
        return json.dumps(self.model_dump(mode="json", exclude={"documents"} if are_in_the_trace else None))
