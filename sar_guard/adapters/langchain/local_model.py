"""`LocalChatModel`: the in-process decoder as a LangChain chat model."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar
from weakref import WeakValueDictionary

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import AfterValidator, AliasChoices, ConfigDict, Field, PrivateAttr

from sar_guard.adapters.langchain.messages import STATE_KEY
from sar_guard.core import extras
from sar_guard.core.limits import ALTERNATIVES
from sar_guard.core.waiting import untimed
from sar_guard.models.forks import ForkSafeLock
from sar_guard.models.generation.growing_reply import GrowingReply
from sar_guard.models.generation.options import Options
from sar_guard.models.loading import checked_device, checked_precision

if TYPE_CHECKING:
    from sar_guard.models.generation.decoder import Decoder

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "HumanMessageChunk": "user"}


class _Decoders:
    """Shared by all copies of a model, so that its weights are loaded once."""

    _in_use: ClassVar["WeakValueDictionary[tuple[str, str, str], Decoder]"] = WeakValueDictionary()
    """By any model, such as a reroute target that is the judge too. A folder's weights may change, so not those."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str, str], Decoder] = {}
        self._lock = ForkSafeLock()

    def get(self, name: str, device: str, precision: str) -> "Decoder":
        key = (name, device, precision)
        with nullcontext() if key in self._loaded else untimed(), self._lock:
            from sar_guard.models.generation.decoder import Decoder

            if key not in self._loaded:
                shared = None if Path(name).exists() else self._in_use.get(key)
                self._loaded[key] = self._in_use[key] = shared or Decoder(*key)
            return self._loaded[key]

    def __reduce__(self) -> tuple[type["_Decoders"], tuple[()]]:
        return _Decoders, ()  # A pickled or deep-copied model holds no weights.


class LocalChatModel(BaseChatModel):
    """A LangChain chat model that runs a transformers model in this process, with raw token log-probabilities.

    It needs the `local` extra, and loads on first use. Pass the settings below as keywords.

    ```python
    llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=64)
    llm.invoke("Who wrote Middlemarch?").response_metadata["logprobs"]["content"]
    llm.generate([messages], n=5, temperature=0.5)  # five replies in one batch
    ```

    Only these settings shape its sampling. Of the model's `generation_config`, only the end tokens are read. It takes
    text only: no tools, schemas or images. A prompt that is longer than its context is an error.
    """

    model_config = ConfigDict(extra="forbid")

    model: str = Field(min_length=1)
    """The model's name on the Hugging Face hub, or its folder."""
    temperature: float = 0.0
    """The temperature of the answer. At 0, the likeliest token is always taken."""
    max_tokens: int = Field(default=256, validation_alias=AliasChoices("max_tokens", "max_new_tokens"))
    """The most tokens in a reply, by default 256. It is also accepted as `max_new_tokens`."""
    top_k: int | None = None
    """Draw only from this many of the likeliest tokens. It is off by default, and a guard's samples never use it."""
    top_p: float = 1.0
    """Draw only from the likeliest tokens that add up to this share. A guard's samples never use it."""
    seed: int | None = None
    """Makes the replies repeatable, and a guard's samples too."""
    stop: list[str] | None = None
    """Texts at which a reply ends."""
    logprobs: bool = True
    """Return each token's log-probability. The tokens of a split character make one entry, with their sum."""
    top_logprobs: int = ALTERNATIVES
    """How many of the likeliest tokens are returned for each place, by default 5."""
    hidden_state: bool = False
    """Put a hidden state of the reply in its metadata. A guard that needs it asks for it."""
    streaming: bool | None = None
    """If True, callbacks are handed each token under `invoke` too."""
    device: Annotated[str, AfterValidator(checked_device)] = "auto"
    """`cpu`, `mps`, `cuda` or `cuda:N`. `auto` takes CUDA, then MPS, then the CPU."""
    precision: Annotated[str, AfterValidator(checked_precision)] = "auto"
    """`float32`, `float16` or `bfloat16`. `auto` is float32 on a CPU, and the checkpoint's own on a GPU."""

    _decoders: _Decoders = PrivateAttr(default_factory=_Decoders)

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        extras.require("local")
        fields: dict[str, Any] = {"model": os.fspath(model), **settings}
        super().__init__(**fields)
        self._options({})

    @property
    def _llm_type(self) -> str:
        return "sar-guard-local"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "precision": self.precision, **self._options({}).model_dump(exclude={"n"})}

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        options = self._options(kwargs)
        prompt_tokens, steps = self._start(messages, stop, options)
        *_, replies = steps
        generations = []
        for reply in replies:
            text, metadata = _content(reply, range(len(reply.entries)), options)
            metadata |= self._ending(reply)
            message = AIMessage(text, response_metadata=metadata, usage_metadata=_usage(prompt_tokens, reply))
            generations.append(ChatGeneration(message=message))
        return ChatResult(generations=generations)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        options = self._options(kwargs)
        if options.n != 1:
            raise ValueError("a stream holds one reply; use generate() for n above 1")
        prompt_tokens, steps = self._start(messages, stop, options)
        for [reply] in steps:
            if places := reply.release():
                text, metadata = _content(reply, places, options)
                yield ChatGenerationChunk(message=AIMessageChunk(content=text, response_metadata=metadata))
        usage = _usage(prompt_tokens, reply)
        last = AIMessageChunk(
            content="", response_metadata=self._ending(reply), usage_metadata=usage, chunk_position="last"
        )
        yield ChatGenerationChunk(message=last)

    def _options(self, kwargs: dict[str, Any]) -> Options:
        given = {name: value for name, value in kwargs.items() if name != "stream" and value is not None}
        if unknown := sorted(given.keys() - Options.model_fields.keys()):
            raise ValueError(f"LocalChatModel does not take {unknown[0]}=; it takes {', '.join(Options.model_fields)}")
        return Options(**{name: vars(self)[name] for name in Options.model_fields if name in vars(self)} | given)

    def _start(
        self, messages: list[BaseMessage], stop: list[str] | None, options: Options
    ) -> tuple[int, Iterator[list[GrowingReply]]]:
        turns = [_turn(message) for message in messages]
        if not turns:
            raise ValueError("there are no messages to answer")
        decoder = self._decoders.get(self.model, self.device, self.precision)
        prompt = decoder.encode(turns)
        return len(prompt), decoder.decode(
            prompt, [stop] if isinstance(stop, str) else stop or self.stop or [], options
        )

    def _ending(self, reply: GrowingReply) -> dict[str, Any]:
        from sar_guard.models.generation.hidden_states import state_of

        state = {STATE_KEY: state_of(reply.states)} if reply.states else {}
        return {"finish_reason": reply.finish_reason, "model_name": self.model, **state}


def _turn(message: BaseMessage) -> dict[str, str]:
    if other := {block["type"] for block in message.content_blocks} - {"text", "reasoning"}:
        raise ValueError(f"LocalChatModel reads text only, and a message holds: {', '.join(sorted(other))}")
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    return {"role": role, "content": str(message.text)}


def _content(reply: GrowingReply, places: range, options: Options) -> tuple[str, dict[str, Any]]:
    entries = [reply.entries[at]._asdict() for at in places]
    for entry, at in zip(entries, places, strict=True):
        entry |= {"top_logprobs": [each._asdict() for each in reply.alternatives[at]]} if options.top_logprobs else {}
    metadata = {"logprobs": {"content": entries}} if options.logprobs else {}
    return "".join(entry["token"] for entry in entries), metadata


def _usage(prompt_tokens: int, reply: GrowingReply) -> UsageMetadata:
    return UsageMetadata(
        input_tokens=prompt_tokens, output_tokens=reply.token_count, total_tokens=prompt_tokens + reply.token_count
    )
