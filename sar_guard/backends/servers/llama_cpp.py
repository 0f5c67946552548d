from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, ClassVar

from sar_guard.backends.faults import Fault
from sar_guard.backends.reply import RawEntry, bytes_of, stops_in
from sar_guard.backends.servers.base import Post, Server
from sar_guard.core.waiting import Steps

_ALTERNATIVES = 256


class LlamaCpp(Server):
    # Requests sent together each compute the prompt again, so they go in turn.
    name = "llama.cpp"
    owner = "llamacpp"
    fingerprint = r"b\d+-\w+$"
    unnarrowed: ClassVar[Mapping[str, Any]] = {
        **Server.unnarrowed,
        "typical_p": 1.0,
        "top_n_sigma": -1,
        "xtc_probability": 0,
        "dynatemp_range": 0,
        "mirostat": 0,
    }
    defaults: ClassVar[Mapping[str, Any]] = {"repeat_penalty": 1.0}
    never_sent = ("post_sampling_probs", "n_cmpl", "n_predict")
    rescores = True
    narrowing_cure = "start llama-server with no --samplers list, or one that includes temperature"
    choices_cure = "start llama-server with -np {slots} --kv-unified"

    def has_no_room_now(self, fault: Fault) -> bool:
        return fault.status == 500 and "Context size has been exceeded" in fault.said

    def rescore(self, request: Mapping[str, Any], written: str, listed: Sequence[RawEntry], post: Post) -> Steps[Any]:
        """It scores no prompt. So each token that has no entry is looked up among the alternatives at its place."""
        if not all(isinstance(turn.get("content") or "", str) for turn in request["messages"]):
            raise ValueError("the prompt's pictures have no tokens")
        prompt = (yield from post("/apply-template", dict(request)))["prompt"]
        asked = {"model": request.get("model"), "content": prompt + written, "add_special": True, "with_pieces": True}
        tokens = (yield from post("/tokenize", asked))["tokens"]
        pieces = [each["piece"].encode() if isinstance(each["piece"], str) else bytes(each["piece"]) for each in tokens]
        ends = accumulate(len(bytes_of(entry)) for entry in listed)
        known = {(end, entry.get("id")): entry for end, entry in zip(ends, listed, strict=True)}

        first, end = len(tokens), len(written.encode())
        while end > 0:
            first -= 1
            end -= len(pieces[first])
        ids, entries = [each["id"] for each in tokens], []
        for at in range(first, len(ids)):
            end += len(pieces[at])
            own = known.get((end, ids[at]), {})
            logprob, alternatives = own.get("logprob"), own.get("top_logprobs")
            if logprob is None:
                stops = stops_in(request.get("stop")) if at + 1 == len(ids) else ()
                alternatives = yield from _alternatives(request, ids[:at], post)
                logprob = max(each["logprob"] for each in alternatives if _served_as(each, pieces[at], stops))
            entry = {"token": pieces[at].decode(errors="replace"), "bytes": pieces[at], "logprob": logprob}
            most = request.get("top_logprobs", 0)
            entries.append(entry | ({"top_logprobs": (alternatives or [])[:most]} if most > 1 else {}))
        return entries


def _alternatives(request: Mapping[str, Any], ids: list[int], post: Post) -> Steps[Any]:
    # Half a character would get no entry, so a whole one is forced. The alternatives are from before the grammar.
    body = {"model": request.get("model"), "prompt": ids, "n_predict": 1, "n_probs": _ALTERNATIVES}
    reply = yield from post("/completion", body | {"grammar": 'root ::= "a"', "temperature": 0})
    return reply["completion_probabilities"][0]["top_logprobs"]


def _served_as(alternative: RawEntry, piece: bytes, stops: Sequence[str]) -> bool:
    """The last token may have gone on into a stop string."""
    own = bytes_of(alternative)
    rest = own[len(piece) :]
    begins_a_stop = any(rest.startswith(stop) or stop.startswith(rest) for stop in map(str.encode, stops))
    return own.startswith(piece) and (not rest or begins_a_stop)
