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
    guard = SARGuard(threshold=0.5, on_uncertain=Abstain("I don't know."))
    guard.wrap(llm).invoke("Who wrote Middlemarch?")
    guard.wrap(OpenAI()).chat.completions.create(model="...", messages=[...])
    guard.wrap(prompt | llm | parser, include_verdict=True).invoke({"question": "..."})
    ```

    A keyword that is None takes the default that is described below.

    Most apps need only `threshold` and `on_uncertain`, or a `profile`. Every keyword is checked at once. Make one guard
    and share it: it is safe to use from many threads and tasks. The end of a `with` block closes it.

    Args:
        threshold: An answer whose confidence is below this is uncertain. It is from 0 to 1. By default there is none,
            and the guard only scores.
        on_uncertain: What happens to an uncertain answer. The default is `Flag()`; every other action needs a
            threshold. They are `Abstain`, `Reroute`, `Trim`, `Mark`, `Clarify`, `Consensus`, `Raise` and `Review`. You
            can also pass a function, plain or async, that takes an `UncertainAnswer` and returns what to serve.
        bands: Several thresholds with their actions, such as `{0.2: Abstain(), 0.6: Reroute(large)}`, in place of the
            two keywords above. The lowest threshold that an answer is below acts.
        on_error: What happens to an answer that could not be scored. The default is the lowest band's action, so a
            guard that withholds uncertain answers withholds these too. If that action is `Reroute`, the default is
            `Abstain()`, so that an outage does not send all traffic to the other model. `Flag()` serves the answer
            unchecked.
        estimator: How the confidence is computed. The default, `"sar_auto"`, suits every kind of reply. `"grounding"`
            goes by the documents alone, and `docs/how-it-works.md` has the others. If you pass a list, the first
            decides and all are reported.
        samples: How many further answers are drawn to compare with the answer, from 2 to 32. The default is 5. With 0,
            the answer's log-probabilities decide alone.
        temperature: The temperature of the samples. The default is 0.5. The answer keeps the model's own.
        max_sample_tokens: Where a sample is cut off. The default is the answer's own limit, but at most 512 tokens, or
            twice the length of a longer answer. A sample that is cut off is scored as it stands, with a warning.
        question: A function that finds the question, from `(messages)` or from `(messages, input)`. `input` is the
            chain's input, or None. By default the question is the chain's input, if that is a string or has one under
            `question`, `query` or `input`. Otherwise it is the last user turn. Only its last 64 tokens count.
            `sar_guard.questions` has ready functions.
        similarity: The model that tells how alike two texts are. The default is
            `"cross-encoder/stsb-distilroberta-base"`, which reads English. It can be a cross-encoder or an embedding
            model, by hub name, by folder or already loaded; most need the `local` extra. It can also be
            `"hidden-states:NAME"` for a language model's hidden states, a service's URL, or a `Similarity` function.
            Guards that name the same model share one copy. A threshold holds for one similarity model only.
        entailment: The model that tells whether one text follows from another, in the same forms. By default `sar_auto`
            and `grounding` run `"MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"`, and `semantic_entropy`
            runs `"cross-encoder/nli-deberta-v3-small"`. Only a DeBERTa-v3 model in this process tells a denial from
            silence; with any other, a sample that does not entail a claim counts as denying it. If `similarity` is a
            function, `sar_auto` uses it here too by default, and downloads nothing. A chat model here checks the answer
            against the documents.
        timeout: The seconds that sampling and scoring may take. The default is 60, or more after a slow or long answer.
            The time starts when the answer has arrived. Loading a model and carrying out an action do not count.
        server: The kind of server: `"vllm"`, `"sglang"`, `"llama.cpp"`, `"ollama"`, `"tgi"` or `"other"`. By default it
            is detected. Name it if a gateway hides it.
        max_in_flight: The most requests for samples that one server is sent at a time. The default is 32.
        device: Where the similarity and entailment models run: `"cpu"`, `"mps"`, `"cuda"` or `"cuda:N"`. The default,
            `"auto"`, takes a GPU if the `local` extra is installed and the model fits on it, and else the CPU. A device
            that you name is never replaced.
        precision: The precision of those models. The default, `"auto"`, is float32 on every device, so that a threshold
            holds on any machine. `"float16"` and `"bfloat16"` are faster on a GPU, and `"int8"` on an x86 CPU with
            AVX2. They need the `local` extra and move the confidence a little, so give `calibrate` the same one.
        explain: Put the distinct samples and the answer's tokens, each with its relevance, in the verdict. It is off by
            default, and a verdict then holds no text. A withheld answer loses its explanation.
        adaptive: Stop gathering evidence once the confidence is far from every threshold. By default this is on for
            `sar_auto`, and off for any other estimator.
        profile: A `Profile` from `calibrate`, or the path of one. It sets the threshold and all that the score depends
            on, and a keyword that contradicts it is refused. You still choose `on_uncertain`.
        shadow: Turns on shadow mode. The guard then changes and delays no answer, and judges this share of the calls in
            the background. It needs `sinks`. Four calls are judged at a time and 256 wait; further ones are dropped and
            counted.
        sinks: Where every verdict goes, such as a `JsonLinesSink`. By default there are none. A plain function is given
            the `Verdict`, and the call waits for it. No sink can break a call.
        tool_calls: Whether tool calls are judged before they run. The default is True under `sar_auto`, and False under
            any other estimator. A mapping such as `{"pay": 0.75, "search": None, "*": 0.5}` gives each tool its own
            threshold. There, None skips a tool and `"*"` stands for the rest.
        documents: A function that returns the documents to check the answer against, or None for no check. It takes the
            same arguments as `question`, and may return texts, `Document` objects or dictionaries with a `text`. By
            default the documents are what a retriever or a tool returned.
        refusals: Whether the model's own "I don't know" counts as uncertain. The default is True under `sar_auto`, and
            False under any other estimator. You can also pass a list of phrases, or a function of the text.
        stream_sentences: Release each sentence of a stream once it has passed. It is off by default, and a guard that
            can withhold then sends the whole answer in one piece.
        when: A function that chooses which replies are judged. It is given the `Trace` before any sample is drawn, and
            returns True to judge, False to skip, or None to leave it to the guard. By default the guard skips small
            talk and open-ended writing.
        answer: A function that picks the part of a reply to judge. The samples go through it too. By default the whole
            reply is judged. If it raises or finds nothing, the verdict is `failed`.
        second_opinion: Another chat model; by default there is none. When the verdict is in doubt, it is asked for its
            own answer and for its view of the draft. It needs `sar_auto`, and cannot be used with `stream_sentences`.

    Raises:
        ValueError: A setting is wrong, or two contradict each other.
        TypeError: A setting has the wrong type.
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
        """Return a guarded copy of a LangChain chat model, a chain or an `openai` client.

        The original is left as it is. A LangChain call can change three settings for itself, with `sar_threshold`,
        `sar_estimator` and `sar_samples` under `"configurable"` in its config. Under a profile that is an error.

        Args:
            runnable: What to guard. A chain runs only once, and only its last model call is sampled again.
            model: The chat model whose call is judged. You need it only if the chain hides that model.
            include_verdict: Return `{"output": ..., "verdict": ...}`. Use it for a chain whose output parser would drop
                the verdict.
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
        """Mark the model call to judge, in a chain where it is not the last one.

        Build the chain with what this returns in place of `model`, and then wrap the chain.
        """
        from sar_guard.adapters.langchain.call_log import mark

        return mark(model)

    def callback(self, model: "Runnable[Any, Any]") -> "BaseCallbackHandler":
        """Return a LangChain callback handler that judges the answers of `model`, and reports to the sinks.

        A callback cannot change an answer. The only action that it carries out is `Raise()`.
        """
        from sar_guard.adapters.langchain.callback import GuardCallback

        return GuardCallback(self._engine, model)

    def middleware(self) -> "AgentMiddleware[Any, Any]":
        """Return a middleware for LangChain's `create_agent`, which guards each of the agent's model calls.

        List it last, after any middleware that changes the model. It needs the `agents` extra.
        """
        extras.require("agents")
        from sar_guard.adapters.langchain.middleware import GuardMiddleware
        from sar_guard.adapters.langchain.review import ReviewMiddleware

        _check_for_langchain(self._engine)
        return (ReviewMiddleware if self._engine.settings.policy.can_review else GuardMiddleware)(self._engine)

    def score(self, trace: Trace | Mapping[str, Any]) -> Verdict:
        """Judge a stored trace, and report the verdict to the sinks.

        The verdict names the action, but that is not carried out. A bad trace gives a `failed` verdict, not an
        exception. `timeout` does not apply.
        """
        engine = replace(self._engine, shadow=None, origin=Origin())
        verdict = run(engine.judge_trace(trace)).verdict
        run(engine.report(verdict))
        return verdict

    def warm_up(self) -> None:
        """Load the scoring models now, so that the first call does not wait for them.

        The first time, they are downloaded from the Hugging Face hub.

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
