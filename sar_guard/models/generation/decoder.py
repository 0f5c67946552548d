"""Decodes several replies at once from one pass over the prompt.

transformers' `generate` is not used: it applies the model's `generation_config` (top-k, top-p, penalties)
unasked, and runs the prompt once for each reply.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from sar_guard.core.errors import logger
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.models.cpu_kernels import pack_linears
from sar_guard.models.forks import ForkSafeLock
from sar_guard.models.generation.growing_reply import GrowingReply
from sar_guard.models.generation.options import Options
from sar_guard.models.generation.plain_batch import PlainBatch
from sar_guard.models.generation.prefix_tree import PrefixTree, RecentPrompts
from sar_guard.models.generation.shared_pass import SharedPass, can_share_passes
from sar_guard.models.loading import is_out_of_memory, loading, on_device
from sar_guard.models.torch_passes import torch_pass

Choose = Callable[[Tensor], Tensor]

_COLDEST = 1e-5  # Dividing logits by less overflows; such a temperature is greedy in all but name.
_MOST_TREE_TOKENS = 4096  # In a tree, each token pays for attention to the other branches too.
_MOST_BATCH_TOKENS = 65_536  # Bounds the cache of keys and values in a plain batch.
_MOST_UNREAD_ON_A_GPU = 8  # Steps between two waits for the device.


class Decoder:
    def __init__(self, name: str, device: str, precision: str) -> None:
        with loading(name):
            self.device, self.model = on_device(device, name, lambda picked: (picked, _load(name, picked, precision)))
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        configured = self.model.generation_config.eos_token_id
        self._end_ids = {*(configured if isinstance(configured, list) else [configured]), self.tokenizer.eos_token_id}
        self._positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        # Held for one step, not one call: a stream that is left unread must not hold up the others.
        self._model_lock = ForkSafeLock()
        self._tokenizer_lock = ForkSafeLock()
        self._passes = SharedPass(self.model, self._model_lock) if can_share_passes(self.model) else None
        self._recent = RecentPrompts()
        self._most_unread = 1 if self.device == "cpu" else _MOST_UNREAD_ON_A_GPU
        if self._passes:
            pack_linears(self.model)

    def encode(self, turns: list[dict[str, str]]) -> list[int]:
        with self._tokenizer_lock:
            if self.tokenizer.chat_template:
                text = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
            else:
                text = "".join(f"{turn['role'].title()}: {turn['content']}\n" for turn in turns) + "Assistant:"
            prompt: list[int] = self.tokenizer.encode(
                text, add_special_tokens=not self.tokenizer.chat_template, verbose=False
            )
        if self._positions and len(prompt) >= self._positions:
            raise ValueError(f"the prompt has {len(prompt)} tokens, but the model's context holds {self._positions}")
        return prompt

    def decode(self, prompt: list[int], stops: Sequence[str], options: Options) -> Iterator[list[GrowingReply]]:
        """Yield the same replies after each step, until all have finished."""
        spell = partial(self.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if not self.tokenizer.chat_template:
            stops = [*stops, "\nUser:"]
        replies = [GrowingReply(spell, stops) for _ in range(options.n)]
        limit = min(options.max_tokens, self._positions - len(prompt)) if self._positions else options.max_tokens
        generator = None if options.seed is None else torch.Generator(self.device).manual_seed(options.seed)
        choose: Choose = partial(_choose, options=options, generator=generator)
        if options.forced_reply is not None:
            with self._tokenizer_lock:
                forced = self.tokenizer.encode(options.forced_reply, add_special_tokens=False)
            choose = partial(_next_of, chain(forced, repeat(self.tokenizer.eos_token_id)))
            limit = min(limit, len(forced) + 1)
        passes = self._passes if options.n * limit <= _MOST_TREE_TOKENS else None
        at_once = options.n if passes else max(1, _MOST_BATCH_TOKENS // (len(prompt) + limit))
        while waiting := [index for index, reply in enumerate(replies) if reply.finish_reason is None][:at_once]:
            try:
                live = [replies[index] for index in waiting]
                for _ in self._steps(self._start(prompt, passes), live, limit, choose, options):
                    yield replies
            except Exception as error:
                if len(waiting) == 1 or not is_out_of_memory(error):
                    raise
                at_once = len(waiting) // 2
                logger.warning("sar-guard: the language model ran out of memory; drawing %d at a time", at_once)
                for index in waiting:  # The finished too: to keep those alone would favour short replies.
                    replies[index] = GrowingReply(spell, stops)

    def _start(self, prompt: list[int], passes: SharedPass | None) -> PrefixTree | PlainBatch:
        if passes:
            return PrefixTree(passes, self._recent, prompt)
        return PlainBatch(self.model, self._model_lock, torch.tensor([prompt], device=self.device))

    def _steps(
        self, batch: PrefixTree | PlainBatch, live: list[GrowingReply], limit: int, choose: Choose, options: Options
    ) -> Iterator[None]:
        """Tokens stay on the device for several steps. A reply that has ended by then has a few too many drawn."""
        drawn, rows = 0, [0] * len(live)
        tokens: Tensor | None = None
        while live:
            ahead, states = [], []
            for _ in range(min(max(1, drawn), self._most_unread, limit - drawn)):
                stop_if_abandoned()
                with torch.inference_mode():
                    if tokens is not None:
                        batch.extend(rows, tokens)
                        rows = list(range(len(live)))
                    logits = batch.next_logits(keeps_states=options.hidden_state and tokens is not None)
                    logits = logits.float().expand(len(live), -1)
                    tokens, logprobs = choose(logits), logits.log_softmax(dim=-1)
                    likeliest = logprobs.topk(min(options.top_logprobs * options.logprobs, logits.shape[-1])).indices
                    shown = torch.cat([tokens, likeliest], dim=1)
                    ahead.append(torch.stack([shown, logprobs.gather(1, shown)], dim=2))
                    states.append(batch.states)
            drawn += len(ahead)
            self._read(torch.stack(ahead, dim=1).tolist(), states, live, limit)
            going = [index for index, reply in enumerate(live) if reply.finish_reason is None]
            if tokens is not None and len(going) < len(live):
                live, rows, tokens = [live[index] for index in going], [rows[index] for index in going], tokens[going]
            yield

    def _read(self, drawn: list[Any], states: list[Tensor | None], replies: list[GrowingReply], limit: int) -> None:
        """`drawn` has for each reply and step the token, then its alternatives, each with its log-probability."""
        with self._tokenizer_lock:
            for row, (reply, steps) in enumerate(zip(replies, drawn, strict=True)):
                for ((token, logprob), *likeliest), state in zip(steps, states, strict=True):
                    if reply.finish_reason:
                        break
                    reply.states += [] if state is None else [state[row]]
                    if math.isnan(logprob):
                        raise ValueError("the model's output is NaN; try precision='float32' or 'bfloat16'")
                    if int(token) in self._end_ids:
                        reply.finish("stop")
                        break
                    reply.add(int(token), logprob, [(int(each), value) for each, value in likeliest])
                    if reply.token_count == limit:
                        reply.finish("length")


def _load(name: str, device: str, precision: str) -> Any:
    dtype = "float32" if precision == "auto" and device == "cpu" else precision
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    model = model.to(device).eval()
    if device != "cpu":  # A GPU's libraries take their memory at the first pass.
        with torch.inference_mode(), torch_pass():
            model(input_ids=torch.zeros(1, 1, dtype=torch.long, device=model.device))
    return model


def _next_of(tokens: Iterator[int], logits: Tensor) -> Tensor:
    return torch.full((len(logits), 1), next(tokens), device=logits.device)


def _choose(logits: Tensor, options: Options, generator: torch.Generator | None) -> Tensor:
    if options.temperature < _COLDEST:
        return logits.argmax(dim=-1, keepdim=True)
    scaled = logits / options.temperature
    if options.top_k is not None:
        least = scaled.topk(min(options.top_k, scaled.shape[-1])).values[:, -1:]
        scaled = scaled.masked_fill(scaled < least, -torch.inf)
    probabilities = scaled.softmax(dim=-1)
    if options.top_p < 1:
        ordered, order = probabilities.sort(descending=True)
        ordered = ordered.masked_fill(ordered.cumsum(dim=-1) - ordered >= options.top_p, 0)
        probabilities = torch.zeros_like(ordered).scatter(1, order, ordered)
    # What torch.multinomial does, without checks that may wait for a GPU.
    noise = torch.empty_like(probabilities).exponential_(generator=generator).clamp_(min=1e-30)
    return (probabilities / noise).argmax(dim=-1, keepdim=True)
