"""For an app's own tests: a scripted model and similarity, and an assertion on variability."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, InstanceOf, PrivateAttr

from sar_guard.adapters.langchain.messages import as_chunk, without_metadata
from sar_guard.signals.text.rouge import rouge_l_of_all

if TYPE_CHECKING:
    from sar_guard.offline.variability.comparison import Comparison

__all__ = ["ScriptedChatModel", "ScriptedSimilarity", "assert_not_more_variable"]

_Reply = str | AIMessage


class ScriptedChatModel(BaseChatModel):
    """A chat model for your tests, which says what you tell it to. It downloads nothing.

    It gives `answer`, and `samples` when a guard asks for them. Each word is one token. Pass the settings below as
    keywords.

    ```python
    sure = ScriptedChatModel(answer="Paris")
    guessing = ScriptedChatModel(answer="Lyon", samples=["Nice", "Lille", "Metz"], logprob=-3.0)
    ```
    """

    model_config = ConfigDict(extra="forbid")

    answer: str | InstanceOf[AIMessage] | Callable[[list[BaseMessage]], _Reply]
    """A text, a whole message (with tool calls, say), or a function from the call's messages to either."""
    samples: Sequence[str | InstanceOf[AIMessage]] | Callable[[list[BaseMessage]], Sequence[_Reply]] | None = None
    """Texts or messages, or a function from the call's messages to a list of them.

    They are repeated as often as needed. By default every sample is the answer.
    """
    logprob: float | Callable[[str], float] = -0.05
    """The log-probability of every token, or a function from a token to its own. A lower one is less sure."""
    model_name: str = "scripted"
    """The name that its replies carry."""

    _calls: list[dict[str, Any]] = PrivateAttr(default_factory=list)

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The `messages`, `stop` and arguments of each call so far. A call for samples has `n`."""
        return self._calls

    @property
    def _llm_type(self) -> str:
        return "sar-guard-scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        self._calls.append({"messages": messages, "stop": stop, **kwargs})
        if "n" in kwargs and self.samples is not None:
            replies = self.samples(messages) if callable(self.samples) else self.samples
        else:
            replies = [self.answer(messages) if callable(self.answer) else self.answer]
        chosen = islice(cycle(replies), kwargs.get("n", 1))
        return ChatResult(generations=[ChatGeneration(message=self._message(reply, messages)) for reply in chosen])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        message = self._generate(messages, stop, **kwargs).generations[0].message
        tokens, logprobs = _tokens(message.text), message.response_metadata["logprobs"]
        entries = (logprobs.get("content") or []) if isinstance(logprobs, dict) else []
        are_own = [entry.get("token") for entry in entries] == tokens  # As a server does, send each with its token.
        for index, token in enumerate(tokens):
            metadata = {"logprobs": {"content": [entries[index]]}} if are_own else {}
            yield ChatGenerationChunk(message=AIMessageChunk(content=token, response_metadata=metadata))
        message = without_metadata(message, "logprobs") if are_own and tokens else message
        yield ChatGenerationChunk(message=as_chunk(message.model_copy(update={"content": ""}), chunk_position="last"))

    def _message(self, reply: _Reply, prompt: list[BaseMessage]) -> AIMessage:
        message = AIMessage(reply) if isinstance(reply, str) else reply
        calls = [json.dumps({"name": call["name"], "arguments": call["args"]}) for call in message.tool_calls]
        entries = [
            {"token": token, "logprob": self.logprob(token) if callable(self.logprob) else self.logprob}
            for token in _tokens(message.text + "".join(calls))
        ]
        read = sum(len(_tokens(turn.text)) for turn in prompt)
        usage = UsageMetadata(input_tokens=read, output_tokens=len(entries), total_tokens=read + len(entries))
        metadata = {"logprobs": {"content": entries}, "finish_reason": "stop", "model_name": self.model_name}
        return message.model_copy(
            update={"response_metadata": metadata | message.response_metadata, "usage_metadata": usage}
        )


def _tokens(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


class ScriptedSimilarity:
    """A stand-in for the guard's scoring models, so that a test downloads nothing.

    Pass it as `SARGuard(similarity=ScriptedSimilarity())`. It scores two texts by their word overlap (Rouge-L). The
    words with which both begin are the question, and do not count.

    Args:
        scores: Fixed scores for some pairs of answers, in either order, such as `{("NYC", "New York"): 1.0}`.
    """

    def __init__(self, scores: Mapping[tuple[str, str], float] | None = None) -> None:
        self._scores = {pair: score for (a, b), score in (scores or {}).items() for pair in ((a, b), (b, a))}
        self.pairs: list[tuple[str, str]] = []
        """Every pair that was scored."""

    def __call__(self, pairs: Sequence[tuple[str, str]], /) -> list[float]:
        self.pairs += pairs
        return [self._score(first, second) for first, second in pairs]

    def _score(self, first: str, second: str) -> float:
        for (a, b), score in self._scores.items():
            if first.endswith(f" {a}") and second.endswith(f" {b}"):
                return score
        words, others = first.split(), second.split()
        shared = next((i for i, (a, b) in enumerate(zip(words, others, strict=False)) if a != b), None)
        start = min(len(words), len(others)) if shared is None else shared
        return float(rouge_l_of_all([" ".join(words[start:]), " ".join(others[start:])])[0, 1])


def assert_not_more_variable(comparison: "Comparison", *, fail_if_inconclusive: bool = False) -> None:
    """Fail a test if a system varies more than the baseline.

    Args:
        comparison: What `compare` returned.
        fail_if_inconclusive: Also fail if a system could not be judged. By default that gives a warning.

    Raises:
        AssertionError: With one sentence for each such system.
    """
    from sar_guard.offline.variability.comparison import failures

    __tracebackhide__ = True
    if failed := failures(comparison, grown=True, inconclusive=fail_if_inconclusive):
        raise AssertionError("\n".join(failed))
    for summary in failures(comparison, grown=False, inconclusive=True):
        warnings.warn(summary, stacklevel=2)
