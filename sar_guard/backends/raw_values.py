"""Gets a reply's raw log-probabilities. Where the server scaled, masked or lost them, it asks again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from sar_guard.backends.client import Batch, Client
from sar_guard.backends.endpoints import Caller, Endpoint
from sar_guard.backends.json_client import JsonClient
from sar_guard.backends.reading import LOST_PIECES, NO_ENTRIES, as_written, read_generation
from sar_guard.backends.reply import Reply, entries_in
from sar_guard.backends.server_detection import scales
from sar_guard.backends.servers.base import Server
from sar_guard.core.backend import Receipt
from sar_guard.core.limits import ALTERNATIVES, MAX_TEXT_TOKENS
from sar_guard.core.records import Generation, Usage
from sar_guard.core.waiting import Deadline, Steps, together

T = TypeVar("T")

_NEUTRAL = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1}
_BIASES = ("logit_bias", "allowed_token_ids", "bad_words")
_NEUTRAL_WHEN_SAMPLING = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0}
_WITHOUT_LOGPROBS = "or use the default estimator with samples, which can do without them"
_MASKED = (
    "logprobs: the server takes them after a grammar has ruled the other tokens out;"
    f" ask for no schema or forced tool, {_WITHOUT_LOGPROBS}"
)
AT_TEMPERATURE_ONE = (
    "the samples were drawn at temperature 1, since at any other this server scales their log-probabilities"
)
_LONGEST_LOST_TAIL = 8
_SPARE_TOKENS = 8


class RawValues:
    """For one guarded call. A generation whose raw values cannot be had gets none, and says why."""

    def __init__(
        self, client: Client, endpoint: Endpoint, caller: Caller, deadline: Deadline, receipt: Receipt
    ) -> None:
        self._client, self._endpoint, self._caller = client, endpoint, caller
        self._deadline, self._receipt = deadline, receipt

    def temperature_for_samples(self, server: Server, asked: float) -> Steps[float]:
        if asked == 1 or server.rescores or not (yield from self._scales(server)):
            return asked
        self._receipt.temperature = 1.0
        self._receipt.warnings.append(AT_TEMPERATURE_ONE)
        return 1.0

    def of_answer(self, reply: Reply, server: Server, *, may_lack_pieces: bool, insists: bool) -> Steps[Generation]:
        """`may_lack_pieces`: it was streamed by a server that can lose entries and leave no sign."""
        read = partial(self._read, name="answer", server=server)
        answer = read(reply)
        if may_lack_pieces and reply.output_tokens is None and not answer.text.isascii():
            answer = _unread(answer, LOST_PIECES)
        is_masked = self._is_masked(server)
        if answer.logprobs and (distortion := (yield from self._distortion(server, self._answer_is_altered()))):
            answer = _unread(answer, distortion)
        if answer.logprobs and not reply.is_part and self._is_in_doubt(server, self._answer_is_altered()):
            return (yield from self._rescored(reply, read, server)) or answer
        if not answer.why_unread or reply.is_part:
            return self._with_cure(answer, server)
        found = yield from self._rescored(reply, read, server)
        if not found and self._client.url() and not is_masked and (insists or reply.entries):
            found = yield from self._asked_again(reply, answer, server)
        return found or self._with_cure(answer, server)

    def of_given_text(self, text: str, server: Server) -> Steps[Generation | None]:
        read = partial(self._read, name="answer", server=server)
        if forced := self._client.forced_to_say(text):
            batch = self._greedy(server, MAX_TEXT_TOKENS, ALTERNATIVES)
            return read((yield from self._send(lambda: forced.ask(batch))).choices[0])
        if not server.rescores or not isinstance(self._client, JsonClient):
            return None
        return read((yield from self._scored(self._client, Reply(text), text, server, ALTERNATIVES)))

    def of_sample(self, reply: Reply, name: str, batch: Batch, *, reads_tool_calls: bool) -> Steps[Generation]:
        server = batch.server
        settings: dict[str, Any] = {
            "reads_tool_calls": reads_tool_calls,
            "with_alternatives": "top_logprobs" not in batch.left_out,
        }
        read: Callable[[Reply], Generation] = partial(self._read, name=name, server=server, **settings)
        sample = read(reply)
        if sample.why_unread and self._client.stops():
            sample = _without_a_lost_mark(reply, read) or sample
        is_altered = batch.temperature != 1 or (server.rescores and self._has_penalties())
        if sample.logprobs and (distortion := (yield from self._distortion(server, is_altered))):
            sample = _unread(sample, distortion)
        is_wanted = sample.why_unread or self._is_in_doubt(server, is_altered)
        found = (yield from self._rescored(reply, read, server)) if is_wanted and reply.entries else None
        return found or self._with_cure(sample, server)

    def of_samples(
        self, replies: Sequence[Reply], first: int, batch: Batch, *, reads_tool_calls: bool
    ) -> Steps[list[Generation]]:
        """Side by side, where each will need a request. `first` is the number of the first."""
        steps = [
            self.of_sample(reply, f"samples[{number}]", batch, reads_tool_calls=reads_tool_calls)
            for number, reply in enumerate(replies, first)
        ]
        if steps and batch.server.batches_requests and (self._is_masked(batch.server) or self._endpoint.scales):
            return (yield from together(steps))
        samples = []
        for each in steps:
            samples.append((yield from each))
        return samples

    def _read(self, reply: Reply, name: str, server: Server, **settings: bool) -> Generation:
        is_counted = server.counts_every_token and self._client.url()
        counted = reply if is_counted or reply.output_tokens == 0 else replace(reply, output_tokens=None)
        return read_generation(counted, name, self._client.stops(), logprobs=True, **settings)

    def _distortion(self, server: Server, is_altered: bool) -> Steps[str | None]:
        if self._is_masked(server):
            return _MASKED
        if is_altered and (yield from self._scales(server)):
            return f"logprobs: the server takes them after the temperature and the penalties; {server.scaling_cure}"
        return None

    def _is_in_doubt(self, server: Server, is_altered: bool) -> bool:
        """The probe has had no answer yet."""
        return is_altered and server.has_a_flag_for_scaling and self._endpoint.scales is None

    def _is_masked(self, server: Server) -> bool:
        return server.masks and self._client.has_a_grammar()

    def _scales(self, server: Server) -> Steps[bool]:
        return scales(self._client, server, self._endpoint, self._deadline)

    def _answer_is_altered(self) -> bool:
        temperature = self._client.temperature()
        narrows = temperature != 0 and (temperature == "default" or self._departs_from(_NEUTRAL_WHEN_SAMPLING))
        return narrows or self._has_penalties()

    def _has_penalties(self) -> bool:
        return self._departs_from(_NEUTRAL) or any(map(self._client.setting, _BIASES))

    def _departs_from(self, neutral: dict[str, int]) -> bool:
        return any(self._client.setting(name) not in (None, value) for name, value in neutral.items())

    def _rescored(self, reply: Reply, read: Callable[[Reply], Generation], server: Server) -> Steps[Generation | None]:
        client = self._client
        if not server.rescores or not isinstance(client, JsonClient):
            return None
        written, text = as_written(reply.entries), reply.text.strip()
        # With its reasoning in front, if the entries still have that, the text is scored where it was written.
        for whole in dict.fromkeys(
            [written] if reply.tool_calls else [written if text in written else reply.text, reply.text]
        ):
            with suppress(Exception):  # The first reason then stands.
                if (found := read((yield from self._scored(client, reply, whole, server, _listed(reply))))).logprobs:
                    return found
        return None

    def _scored(self, client: JsonClient, reply: Reply, whole: str, server: Server, alternatives: int) -> Steps[Reply]:
        request = yield from client.request_for(self._greedy(server, None, alternatives))
        entries = yield from server.rescore(request, whole, reply.entries, partial(self._post, client))
        if reply.tool_calls:
            entries = _from_the_end(entries, len(whole.strip()))
        return replace(reply, entries=entries, output_tokens=0, is_part=True)

    def _asked_again(self, reply: Reply, answer: Generation, server: Server) -> Steps[Generation | None]:
        """Whole, greedy and with no penalty, a server's values are raw. They count if the answer is the same."""
        longest = max(reply.output_tokens or 0, len(reply.entries) + len(answer.text.encode())) + _SPARE_TOKENS
        with suppress(Exception):  # The first reason then stands.
            limit = reply.output_tokens if answer.was_cut_off and reply.output_tokens else longest
            batch = self._greedy(server, limit, _listed(reply))
            again = (yield from self._send(lambda: self._client.ask(batch))).choices[0]
            self._receipt.costs.append(Usage(input_tokens=again.input_tokens, output_tokens=again.output_tokens or 0))
            if list(again.tool_calls) == list(reply.tool_calls) and again.text.strip() == reply.text.strip():
                same = replace(again, text=reply.text, finish_reason=reply.finish_reason)
                return found if (found := self._read(same, "answer", server)).logprobs else None
        return None

    def _greedy(self, server: Server, max_tokens: int | None, alternatives: int) -> Batch:
        return Batch(1, 0.0, max_tokens, 0, True, self._deadline, server, self._caller, alternatives=alternatives)

    def _post(self, client: JsonClient, path: str, body: dict[str, Any]) -> Steps[Any]:
        reply = yield from self._send(lambda: client.post(path, body, self._deadline))
        self._receipt.costs.append(Usage(input_tokens=(reply.get("usage") or {}).get("prompt_tokens") or 0))
        return reply

    def _send(self, start: Callable[[], Steps[T]]) -> Steps[T]:
        self._receipt.costs.append(Usage(requests=1))
        return self._endpoint.in_flight.holding(start, self._deadline)

    def _with_cure(self, generation: Generation, server: Server) -> Generation:
        if generation.why_unread == NO_ENTRIES:
            return _unread(generation, f"{NO_ENTRIES}; {self._client.logprobs_cure(server)}, {_WITHOUT_LOGPROBS}")
        return generation


def _unread(generation: Generation, reason: str) -> Generation:
    return generation.without_logprobs(unread=reason)


def _listed(reply: Reply) -> int:
    """How many alternatives to ask for again. The server may allow no more than it gave."""
    has_many = any(len(entries_in(entry.get("top_logprobs"))) >= ALTERNATIVES for entry in reply.entries)
    return ALTERNATIVES if has_many else 1


def _without_a_lost_mark(reply: Reply, read: Callable[[Reply], Generation]) -> Generation | None:
    """The token in which a stop string begins may have no entry. A sample is not served, so it can lose a mark."""
    text = reply.text.rstrip()
    for lost in range(1, min(_LONGEST_LOST_TAIL, len(text) - 1) + 1):
        if text[-lost].isalnum():
            break
        if (shorter := read(replace(reply, text=text[:-lost]))).logprobs:
            return shorter
    return None


def _from_the_end(entries: Sequence[Any], characters: int) -> list[Any]:
    """A tool call's text is all that its entries spell, so those of the prompt must go."""
    first = len(entries)
    while first and characters > 0:
        first -= 1
        characters -= len(entries[first]["token"])
    return list(entries[first:])
