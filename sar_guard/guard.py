"""The guard: its settings, and the ways to put it on a model, a chain or a stored trace."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from sar_guard.backends.client import SecondModel
from sar_guard.backends.endpoints import Endpoints
from sar_guard.backends.target import Target
from sar_guard.core import extras
from sar_guard.core.errors import logger
from sar_guard.core.limits import check_count
from sar_guard.core.openai_clients import is_openai_client
from sar_guard.core.records import Trace, Verdict
from sar_guard.core.waiting import run
from sar_guard.engine import profile_settings
from sar_guard.engine.engine import Engine
from sar_guard.engine.plan import check_actions, holds_for_structures
from sar_guard.engine.served_promise import check_reroutes
from sar_guard.engine.settings import Settings, find_estimators
from sar_guard.models.loading import (
    DEFAULT_ENTAILMENT,
    DEFAULT_SIMILARITY,
    DEFAULT_STANCE,
    PAIR_PRECISIONS,
    checked_device,
    checked_precision,
)
from sar_guard.models.similarity.protocol import NoStance, Similarity
from sar_guard.models.similarity.registry import LazyChecker, LazyModel, LazyStance, SimilaritySource
from sar_guard.policy.actions import Action, Reroute
from sar_guard.policy.bands import Policy
from sar_guard.policy.profile import Profile
from sar_guard.policy.refusals import Refusals
from sar_guard.scoring.blend import AUTO
from sar_guard.signals.signal import Models
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.reporter import Reporter
from sar_guard.telemetry.shadow import Shadow
from sar_guard.telemetry.sinks import Sink, Sinks
from sar_guard.wire.target import LinkedModel

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import Runnable
    from openai import AsyncOpenAI, OpenAI

Input = TypeVar("Input")
Output = TypeVar("Output")
OpenAIClient = TypeVar("OpenAIClient", bound="OpenAI | AsyncOpenAI")

# Not in the signature, since under a profile a setting that was left out differs from one that was given.
_DEFAULTS: dict[str, Any] = {
    "estimator": AUTO,
    "samples": 5,
    "temperature": 0.5,
    "similarity": DEFAULT_SIMILARITY,
    "entailment": DEFAULT_ENTAILMENT,
    "adaptive": "auto",
}
_TIMEOUT = 60
_FROM_THE_FIRST_RELEASE = (
    "sar-guard: this profile is from release 0.1.0. Its promise is void if any of its traces had a schema or a tool"
    " call, and under it every answer to a schema fails; calibrate again"
)


class SARGuard:
    """Scores how sure a model is of its answer, and flags, withholds or reroutes an unsure one.

    ```python
    guard = SARGuard(threshold=0.6, on_uncertain=Abstain("I don't know."))
    guard.wrap(llm).invoke("Who wrote Middlemarch?")
    guard.wrap(OpenAI()).chat.completions.create(model="...", messages=[...])
    guard.wrap(prompt | llm | parser, include_verdict=True).invoke({"question": "..."})
    ```

    A guard keeps no state of a request, so one serves many threads and tasks.

    Args:
        threshold: An answer whose confidence is below it is uncertain. With none, the guard only scores.
        on_uncertain: `Flag()` (the default), `Abstain(text)`, `Reroute(runnable)`, `Raise()`, `Review()`, `Trim()`,
            `Mark()`, `Clarify()`, `Consensus()`, or a function from an `UncertainAnswer` to what should be served.
        bands: Several thresholds with their actions, in place of the two above. The lowest that an answer
            is below acts.
        on_error: The action for an answer that could not be scored. By default that of the lowest band,
            so a guard that blocks fails closed; but `Abstain()` in place of `Reroute`.
        estimator: The score that decides, by default `sar_auto`, which suits every kind of reply; `grounding`, for the
            documents alone; or a list, of which the first decides and all are reported.
        samples: How many further answers are drawn, by default 5. With 0, `sar_auto` reads log-probabilities alone.
        temperature: The temperature of those samples, by default 0.5. The answer keeps the model's own.
        max_sample_tokens: Where a sample is cut off. By default at 512, or at twice a longer answer's length.
        question: A function from the call's messages, and optionally the chain's input, to the question.
        similarity: A sentence-transformers model, by hub name or folder; the URL of a service; or a `Similarity`.
        entailment: The same, for the model that compares meanings. A chat model here checks the documents.
        timeout: Seconds for all that the guard adds to a call. By default 60, or more if the answer itself was slow.
            Loading a model does not count.
        server: vllm, sglang, llama.cpp, ollama, tgi or other. By default the guard finds out.
        max_in_flight: The most requests for samples that one server is sent at a time.
        device: Where the similarity and entailment models run: auto, cpu, mps, cuda or cuda:N.
        precision: Their precision: auto, which is float32 on every device; or float16, bfloat16 or int8.
        explain: Put the answer's tokens and the distinct samples in the verdict.
        adaptive: Gather no more evidence once the answer is far from every threshold. By default `sar_auto` does so,
            and no other estimator.
        profile: What `calibrate` made, or its file. It sets the threshold and all that the score depends on.
        shadow: Change and delay no answer, and judge this share of the calls in the background.
            With `Reroute(model, in_shadow=share)`, that model is asked too.
        sinks: Functions that are each given every verdict, or sinks such as `JsonLinesSink`.
        tool_calls: Score tool calls before they run: True for all, or a threshold for each name, and "*" for the rest.
            By default True under `sar_auto`, and False under any other estimator.
        documents: A function like `question`, to the documents that the answer is checked against. By default they
            are what a retriever or a tool returned.
        refusals: Treat the model's own "I don't know" as uncertain: True, a list of phrases, or a function of the text.
            Its default is that of `tool_calls`.
        stream_sentences: Let a guard that blocks release a stream sentence by sentence.
        when: A function of the `Trace`, before any sample is drawn. True judges the reply, False skips it, and None
            leaves it to the guard.
        answer: A function from a reply's text to the part that is to be judged. The samples go through it too.
        second_opinion: Another chat model. When the verdict is in doubt, it is asked for its answer, and about ours.

    Raises:
        ValueError, TypeError: A setting is wrong, or two contradict each other.
        OSError: The profile cannot be read.
    """

    def __init__(
        self,
        *,
        threshold: float | None = None,
        on_uncertain: Action | None = None,
        bands: Mapping[float, Action] | None = None,
        on_error: Action | None = None,
        estimator: str | Sequence[str] | None = None,
        samples: int | None = None,
        temperature: float | None = None,
        max_sample_tokens: int | None = None,
        question: Callable[..., str] | None = None,
        similarity: SimilaritySource | None = None,
        entailment: "SimilaritySource | Runnable[Any, Any] | None" = None,
        timeout: float | None = None,
        server: str | None = None,
        max_in_flight: int = 32,
        device: str = "auto",
        precision: str = "auto",
        explain: bool = False,
        adaptive: bool | None = None,
        profile: Profile | str | os.PathLike[str] | None = None,
        shadow: float | None = None,
        sinks: Iterable[Sink] | None = None,
        tool_calls: bool | Mapping[str, float | None] | None = None,
        documents: Callable[..., Any] | None = None,
        refusals: Refusals | None = None,
        stream_sentences: bool = False,
        when: Callable[[Trace], bool | None] | None = None,
        answer: Callable[[str], str | None] | None = None,
        second_opinion: "Runnable[Any, Any] | LinkedModel | None" = None,
    ) -> None:
        given: dict[str, Any] = {"estimator": estimator, "samples": samples, "temperature": temperature}
        given |= {"max_sample_tokens": max_sample_tokens, "adaptive": adaptive}
        chat_checker = _chat_checker(entailment)
        given |= {"similarity": similarity, "entailment": None if chat_checker else entailment}
        endpoints = Endpoints(server, max_in_flight)
        if profile is not None:
            profile = profile_settings.opened(profile)
            profile_settings.refuse_mismatch(profile, server=endpoints.named_server and endpoints.named_server.name)
            given = profile_settings.settings_of(profile, given)
            threshold, on_uncertain, bands = (
                None,
                None,
                profile_settings.bands_of(profile, threshold, on_uncertain, bands),
            )
        chosen: dict[str, Any] = {
            name: _DEFAULTS.get(name) if value is None else value for name, value in given.items()
        }
        if profile and tool_calls is True and profile.estimator != AUTO:
            raise ValueError('a profile holds no threshold for tool calls; give one, as in tool_calls={"*": 0.5}')
        policy = Policy.build(
            threshold,
            on_uncertain,
            bands,
            on_error,
            refusals=refusals,
            tool_calls=tool_calls,
            is_enforced=shadow is None,
        )
        settings = Settings(
            policy=policy,
            stream_sentences=stream_sentences,
            estimators=find_estimators(chosen["estimator"]),
            timeout=_TIMEOUT if timeout is None else timeout,
            has_own_timeout=timeout is not None,
            when=when,
            answer=answer,
            explain=explain,
            profile=profile,
            **{name: chosen[name] for name in ("samples", "temperature", "max_sample_tokens", "adaptive")},
        )
        if (documents is not None or chat_checker) and not settings.reads_documents:
            keyword = "a chat model as entailment" if chat_checker else "documents"
            raise ValueError(f"{keyword} needs the default estimator, {AUTO}, or grounding")
        second = None if second_opinion is None else _second_model(second_opinion, settings)
        if profile:
            profile_settings.check_functions(profile, settings.functions)
            settings = replace(settings, **profile_settings.evidence_of(profile, second))
        elif shadow is not None and settings.is_auto:  # Nobody waits, and `calibrate` needs all the evidence.
            settings = replace(settings, stops_for=(), keeps_stages=True)
        check_count("max_in_flight", max_in_flight, 1, 10_000)
        placement = (checked_device(device), checked_precision(precision, PAIR_PRECISIONS))
        reporter = Reporter(Sinks(sinks), profile, in_shadow=shadow is not None)
        if shadow is not None and not reporter.sinks:
            raise ValueError("shadow mode needs sinks: its verdicts go nowhere else")
        similarity_model, entailment_model = (
            LazyModel(name, chosen[name], *placement, getattr(profile.conditions, name) if profile else None)
            for name in ("similarity", "entailment")
        )
        stance_model = _stance_model(LazyStance, given["entailment"], chosen["similarity"], similarity_model, placement)
        checker = _stance_model(
            LazyChecker, chat_checker or given["entailment"], NoStance(), similarity_model, placement
        )
        if profile and not stance_model.is_remote:
            profile_settings.refuse_mismatch(profile, stance=stance_model.name, checker=checker.name)
        self._engine = Engine(
            settings,
            models=Models(similarity_model, entailment_model, stance_model, checker),
            reporter=reporter,
            endpoints=endpoints,
            question=None if question is None else _of_messages_and_input("question", question),
            documents=None if documents is None else _of_messages_and_input("documents", documents),
            shadow=None if shadow is None else Shadow(shadow),
            target_of=_target_of,
            second=second,
        )
        check_actions(self._engine.text_plan)
        if asked := policy.reroute_in_shadow:
            _target_of(asked).check_unseen()
        if profile and not holds_for_structures(profile, settings.estimators[0]):
            logger.warning(_FROM_THE_FIRST_RELEASE)

    @overload
    def wrap(self, runnable: OpenAIClient) -> OpenAIClient: ...

    @overload
    def wrap(  # type: ignore[overload-overlap]
        self, runnable: "BaseChatModel", *, model: None = None, include_verdict: Literal[False] = False
    ) -> "BaseChatModel": ...

    @overload
    def wrap(
        self,
        runnable: "Runnable[Input, Output]",
        *,
        model: "Runnable[Any, Any] | None" = None,
        include_verdict: Literal[False] = False,
    ) -> "Runnable[Input, Output]": ...

    @overload
    def wrap(
        self, runnable: "Runnable[Input, Any]", *, model: "Runnable[Any, Any] | None" = None, include_verdict: bool
    ) -> "Runnable[Input, Any]": ...

    def wrap(self, runnable: Any, *, model: "Runnable[Any, Any] | None" = None, include_verdict: bool = False) -> Any:
        """Guard a LangChain chat model, a chain or an `openai` client. It is not changed: use the one that is returned.

        Args:
            runnable: What to guard. A chain runs once; only its last model call is sampled again.
            model: The chat model whose call is judged, where the chain hides it.
            include_verdict: Return `{"output": ..., "verdict": ...}`, since a parser drops the verdict.
        """
        if is_openai_client(runnable):
            from sar_guard.adapters.openai.wrap import wrap_client

            if model is not None or include_verdict:
                raise TypeError("model and include_verdict are for LangChain; get_verdict reads a client's replies")
            return wrap_client(self._engine, runnable)
        from sar_guard.adapters.langchain.wrap import wrap

        _check_for_langchain(self._engine)
        return wrap(self._engine, runnable, model, include_verdict)

    def target(self, model: "Runnable[Input, Output]") -> "Runnable[Input, Output]":
        """Mark the model call to judge, in a chain where it is not the last."""
        from sar_guard.adapters.langchain.call_log import mark

        return mark(model)

    def callback(self, model: "Runnable[Any, Any]") -> "BaseCallbackHandler":
        """A handler that reports on the answers of `model` to the sinks. It changes none, but honours `Raise()`."""
        from sar_guard.adapters.langchain.callback import GuardCallback

        return GuardCallback(self._engine, model)

    def middleware(self) -> "AgentMiddleware[Any, Any]":
        """For `create_agent`. List it last, after any middleware that changes the model."""
        extras.require("agents")
        from sar_guard.adapters.langchain.middleware import GuardMiddleware
        from sar_guard.adapters.langchain.review import ReviewMiddleware

        _check_for_langchain(self._engine)
        return (ReviewMiddleware if self._engine.settings.policy.can_review else GuardMiddleware)(self._engine)

    def score(self, trace: Trace | Mapping[str, Any]) -> Verdict:
        """Judge stored samples. The verdict names the action, which is not carried out.

        A bad trace gives a `failed` verdict, not an exception. `timeout` does not apply.
        """
        engine = replace(self._engine, shadow=None, origin=Origin())
        verdict = run(engine.judge_trace(trace)).verdict
        run(engine.report(verdict))
        return verdict

    def warm_up(self) -> None:
        """Load and run the models that scoring needs, so that no call waits for that.

        Raises:
            OSError: A model could not be loaded.
        """
        self._engine.warm_up()

    def close(self) -> None:
        """Finish the calls that shadow mode has queued, and flush every sink that has a `flush` method."""
        if self._engine.shadow:
            self._engine.shadow.backlog.flush()
        self._engine.reporter.sinks.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _second_model(model: object, settings: Settings) -> SecondModel:
    if not settings.is_auto:
        raise ValueError(f"second_opinion needs the default estimator, {AUTO}")
    if settings.stream_sentences:
        raise ValueError("second_opinion is about a whole answer, so it cannot be used with stream_sentences")
    if isinstance(model, LinkedModel):
        return model.as_second_model()
    from sar_guard.adapters.langchain.second_model import second_model

    return second_model(model)


def _target_of(action: Reroute) -> Target:
    if isinstance(action.runnable, Target):
        return action.runnable
    if is_openai_client(action.runnable):
        from sar_guard.adapters.openai.target import ClientTarget

        return ClientTarget(action.runnable, action.model)
    from sar_guard.adapters.langchain.target import RunnableTarget

    return RunnableTarget(action.runnable)


def _check_for_langchain(engine: Engine) -> None:
    check_reroutes(engine.settings, _target_of)
    if any(
        isinstance(each, Reroute) and is_openai_client(each.runnable) for each in engine.settings.policy.named_actions
    ):
        raise TypeError("a LangChain call can be rerouted only to a LangChain model; give Reroute a ChatOpenAI")


def _stance_model(
    kind: type[LazyStance],
    source: SimilaritySource | None,
    stand_in: SimilaritySource,
    similarity: LazyModel,
    placement: tuple[str, str],
) -> LazyStance:
    """With a function as the similarity, as in an app's own tests, `stand_in` serves and no model is downloaded."""
    if source is None:
        source = stand_in if similarity.is_a_function else DEFAULT_STANCE
    model = kind("entailment", source, *placement)
    model.service = similarity if similarity.is_remote else None
    return model


def _chat_checker(entailment: object) -> Similarity | None:
    if not hasattr(entailment, "with_structured_output"):  # Told so, since only then is LangChain imported.
        return None
    from sar_guard.adapters.langchain.chat_checker import ChatChecker

    return ChatChecker(entailment)


def engine_of(guard: SARGuard) -> Engine:
    """For the package's own commands and service. It is not part of the public API."""
    return guard._engine


def _of_messages_and_input(keyword: str, function: Callable[..., object]) -> Callable[[Any, Any], object]:
    if callable(function) and not inspect.iscoroutinefunction(function):
        if _accepts(function, 2):
            return function
        if _accepts(function, 1):
            return lambda messages, _: function(messages)
    raise TypeError(f"{keyword} must be a plain function of (messages) or of (messages, input)")


def _accepts(function: Callable[..., object], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except (TypeError, ValueError):
        return False
    return True
