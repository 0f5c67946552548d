from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from sar_guard.backends.faults import Fault
from sar_guard.backends.servers.base import Server

RawEntry = Mapping[str, Any]

INVENTED = (
    "the server put 0.0 in place of a true log-probability, as llama.cpp does under speculative decoding;"
    " start it with no draft model and with --spec-type none"
)
LOST_PIECES = (
    "the server may have lost log-probability inside characters that span several tokens,"
    " so the answer can look surer than it is"
)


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
    loses_pieces = True
    narrowing_cure = "start llama-server with no --samplers list, or one that includes temperature"
    choices_cure = "start llama-server with -np {slots} --kv-unified"

    def has_no_room_now(self, fault: Fault) -> bool:
        return fault.status == 500 and "Context size has been exceeded" in fault.said

    def choked_on_a_sample(self, fault: Fault) -> bool:
        # One choice that is not valid UTF-8 loses them all.
        return fault.status == 500 and fault.said.startswith("Failed to parse input")


# These two are looked for in every reply: newer Ollamas run on llama.cpp, and a gateway may hide it.


def invented_entry(entries: Sequence[RawEntry], *, asked_for_alternatives: bool) -> int | None:
    """The first entry with both signs of a placeholder. A 0.0 alone can be a true value, rounded."""
    # Where other entries have alternatives, a missing list counts too: a proxy may leave empty ones out.
    some_have = any(entry.get("top_logprobs") for entry in entries)
    empty: list[Any] = [[], None] if some_have else [[]] if asked_for_alternatives else []
    signs = (entry.get("logprob") == 0 and entry.get("top_logprobs") in empty for entry in entries)
    return next((index for index, has_both in enumerate(signs) if has_both), None)


def may_have_lost_pieces(entries: Sequence[RawEntry], generated: int | None) -> bool:
    """llama.cpp gives a split character one entry, with its last piece's log-probability alone."""
    outside_ascii = [entry for entry in entries if not entry["token"].isascii()]
    for entry in outside_ascii:
        if "id" in entry:
            listed = [top for top in entry.get("top_logprobs") or () if top.get("id") == entry["id"]]
            if not listed or listed[0].get("bytes") != entry.get("bytes"):
                return True
    return bool(outside_ascii) and generated is not None and len(entries) + 1 < generated  # 1: the end token.
