"""The similarity model, in the protocol of Hugging Face's text-embeddings-inference."""

import math
from importlib.metadata import version
from itertools import accumulate
from typing import Any

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.backends.chat_completions import Json
from sar_guard.core.errors import ModelLoadError, ScoringError, describe_error
from sar_guard.core.limits import MAX_PAIRS, MAX_TEXT_CHARACTERS
from sar_guard.core.waiting import Deadline, OutOfTimeError, Wait
from sar_guard.models.similarity.protocol import Pair, PairModel
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.pair_table import checked_scores

_LABEL = "LABEL_0"
_NEAR_ZERO = 1e-12
_LONGEST_TEXT = 2 * MAX_TEXT_CHARACTERS


class PairService:
    """Each request waits in a thread of its own, where the model's batcher joins it with the others."""

    def __init__(self, model: LazyModel, seconds: float, max_body: int) -> None:
        self._model, self._seconds, self._max_body = model, seconds, max_body

    async def info(self, *, stance: str) -> Json:
        model = await self._loaded()
        most, entails = model.max_tokens, not getattr(model, "has_one_logit", True)
        own = {"version": version("sar-guard"), "max_tokens": most, "max_body": self._max_body, "entails": entails}
        return {
            "model_id": self._model.name,
            "model_type": {"reranker": {"id2label": {"0": _LABEL}, "label2id": {_LABEL: 0}}},
            "max_input_length": 2 * most,
            "max_client_batch_size": MAX_PAIRS,
            "sar_guard": own | {"stance": stance},
        }

    async def predict(self, body: Json) -> list[Any]:
        inputs = body.get("inputs")
        is_one = _is_pair(inputs)
        listed = [inputs] if is_one else inputs
        if isinstance(listed, list) and len(listed) > MAX_PAIRS:
            raise RequestError(422, f"inputs has {len(listed)} pairs, over the limit of {MAX_PAIRS}")
        if not isinstance(listed, list) or not listed or not all(map(_is_pair, listed)):
            raise RequestError(422, 'inputs must be pairs of texts, as in [["a", "b"], ["c", "d"]]')
        pairs: list[Pair] = [(_checked(first), _checked(second)) for first, second in listed]
        model = await self._loaded()
        if body.get("one_trace") and body.get("model") not in (None, self._model.name):
            raise RequestError(409, f"this service's model is {self._model.name}")
        scores = await self._in_time(lambda: _scores(model, pairs, body))
        rows = [[{"label": _LABEL, "score": _logit(score) if body.get("raw_scores") else score}] for score in scores]
        return rows[0] if is_one else rows

    async def tokenize(self, body: Json) -> list[Any]:
        if not isinstance(text := body.get("inputs"), str):
            raise RequestError(422, "inputs must be a text")
        model, text = await self._loaded(), _checked(text)
        starts = await self._in_time(lambda: model.token_starts(text))
        offsets = [0, *accumulate(len(character.encode()) for character in text)]
        return [[{"start": offsets[start]} for start in starts]]

    async def _loaded(self) -> PairModel:
        try:
            return self._model() if self._model.loaded else await Wait(self._model).suspend()
        except ModelLoadError as error:
            raise RequestError(503, str(error)) from None

    async def _in_time(self, work: Any) -> Any:
        try:
            return await Wait(work, deadline=Deadline(self._seconds, "scoring").start()).suspend()
        except OutOfTimeError as error:
            raise RequestError(504, str(error)) from None
        except ScoringError as error:
            raise RequestError(500, describe_error(error, ())) from None


def _scores(model: PairModel, pairs: list[Pair], body: Json) -> list[float]:
    if body.get("one_trace"):
        return list(checked_scores(model.of_one_trace(pairs), len(pairs)).tolist())
    if not body.get("truncate"):
        lengths = {text: len(model.token_starts(text)) for text in {text for pair in pairs for text in pair}}
        if any(lengths[first] + lengths[second] > 2 * model.max_tokens for first, second in pairs):
            raise RequestError(413, f"a pair is over {2 * model.max_tokens} tokens; shorten it, or set truncate")
    return list(checked_scores(model(pairs), len(pairs)).tolist())


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(isinstance(text, str) for text in value)


def _checked(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise RequestError(413, f"a text is over {_LONGEST_TEXT:,} characters")
    try:
        text.encode()
    except UnicodeError:
        raise RequestError(422, "a text holds half of a surrogate pair") from None
    return text


def _logit(score: float) -> float:
    return math.log(max(score, _NEAR_ZERO) / max(1 - score, _NEAR_ZERO))
