"""Runs the next tokens of all calls under way through the model together.

A CPU reads every weight for each pass, so twenty tokens take little longer than two. The calls' tokens lie side by
side in one sequence, and only attention is done for each call alone.
"""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from sar_guard.models.forks import ForkSafeLock, reset_in_child
from sar_guard.models.generation.hidden_states import telling_layer
from sar_guard.models.torch_passes import torch_pass

_ATTENTION = "sar_guard_steps"
# These mix tokens in attention alone, and need no more of it than a mask and a window.
_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_ROPES_OF_POSITION_ALONE = ("default", "linear", "llama3", "yarn")
_SPARE_SLOTS = 64
_PATIENCE = 0.2  # Of the last pass's time.
_MOST_PATIENCE_SECONDS = 0.1


class KeysAndValues:
    """What attention keeps of one call's tokens. For each layer: keys and values, heads, slots, head size."""

    def __init__(self, layers: dict[int, torch.Tensor]) -> None:
        self.layers = layers

    def write(self, layer: int, start: int, new: torch.Tensor) -> torch.Tensor:
        """Fill the slots from `start`, and return all up to their end."""
        end, held = start + new.shape[2], self.layers.get(layer, new[:, :, :0])
        # A prompt that is borrowed from another call has no spare slot, so it is copied before the first write.
        if held.shape[2] < end:
            grown = new.new_empty((*new.shape[:2], end + max(_SPARE_SLOTS, end // 8), new.shape[3]))
            grown[:, :, :start] = held[:, :, :start]
            held = self.layers[layer] = grown
        held[:, :, start:end] = new
        return held[:, :, :end]

    def first(self, slots: int) -> "KeysAndValues":
        return KeysAndValues({layer: held[:, :, :slots] for layer, held in self.layers.items()})


@dataclass
class Step:
    """New tokens of one call, which take its last slots."""

    tokens: list[int]
    positions: torch.Tensor
    """Of every slot."""
    sees: torch.Tensor
    """New tokens by slots."""
    kept: KeysAndValues
    logits_of_last: int
    keeps_states: bool = False
    states: torch.Tensor | None = None
    """A row for each of the logits."""
    logits: Future[torch.Tensor] = field(default_factory=Future)


def can_share_passes(model: Any) -> bool:
    rope = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type", "default")
    return model.device.type == "cpu" and model.config.model_type in _ARCHITECTURES and rope in _ROPES_OF_POSITION_ALONE


class SharedPass:
    """One of the waiting calls runs the steps of all."""

    def __init__(self, model: Any, model_lock: ForkSafeLock) -> None:
        model.set_attn_implementation(_ATTENTION)
        self._model, self._model_lock = model, model_lock
        self._start_idle()
        reset_in_child(self, SharedPass._start_idle)

    def _start_idle(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Step] = []
        self._is_led = False
        self._expected = 0
        self._expected_by = 0.0

    def run(self, step: Step) -> torch.Tensor:
        with self._changed:
            self._waiting.append(step)
            self._changed.notify_all()
            self._changed.wait_for(lambda: step.logits.done() or not self._is_led)
            if step.logits.done():
                return step.logits.result()
            self._is_led = True
        self._lead()
        return step.logits.result()

    def _lead(self) -> None:
        steps, start = [], time.monotonic()
        try:
            with self._changed:
                # Those of the last pass are choosing their tokens, and will be back. A lone call expects nobody.
                self._changed.wait_for(lambda: len(self._waiting) >= self._expected, self._expected_by - start)
                steps, self._waiting = self._waiting, []
            self._run_all(steps)
        finally:
            with self._changed:
                self._waiting += [step for step in steps if not step.logits.done()]  # After an interrupt.
                now = time.monotonic()
                self._is_led, self._expected = False, len(steps) + len(self._waiting)
                self._expected_by = now + min((now - start) * _PATIENCE, _MOST_PATIENCE_SECONDS)
                self._changed.notify_all()

    def _run_all(self, steps: list[Step]) -> None:
        try:
            with self._model_lock, torch_pass():
                logits = torch.split(self._forward(steps), [step.logits_of_last for step in steps])
        except Exception as error:
            if len(steps) == 1:
                steps[0].logits.set_exception(error)
                return
        else:
            for step, own in zip(steps, logits, strict=True):
                step.logits.set_result(own)
            return
        for step in steps:  # One call's fault must not be the others'. A step that runs again fills the same slots.
            self._run_all([step])

    def _forward(self, steps: list[Step]) -> torch.Tensor:
        ends = accumulate(len(step.tokens) for step in steps)
        wanted = [at for step, end in zip(steps, ends, strict=True) for at in range(end - step.logits_of_last, end)]
        output = self._model(
            input_ids=torch.tensor([[token for step in steps for token in step.tokens]]),
            position_ids=torch.cat([step.positions[-len(step.tokens) :] for step in steps])[None],
            attention_mask=torch.empty(1, 1, 0, 0),  # Each step brings its own. One of four dimensions is left alone.
            logits_to_keep=torch.tensor(wanted),
            use_cache=False,
            output_hidden_states=any(step.keeps_states for step in steps),
            steps=steps,
        )
        if output.hidden_states:
            states = torch.split(
                telling_layer(output.hidden_states)[0, wanted], [step.logits_of_last for step in steps]
            )
            for step, own in zip(steps, states, strict=True):
                step.states = own
        logits: torch.Tensor = output.logits[0]
        return logits


def _attend(module: Any, *inputs: Any, steps: list[Step] | None = None, **settings: Any) -> Any:
    """A pass with no steps is an ordinary one."""
    if steps is None:
        return ALL_ATTENTION_FUNCTIONS["sdpa"](module, *inputs, **settings)
    return _attend_by_step(module, *inputs[:3], steps=steps, **settings)


def _attend_by_step(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    steps: list[Step],
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    sizes = [len(step.tokens) for step in steps]
    attended = []
    for step, queries, new in zip(
        steps, torch.split(query, sizes, 2), torch.split(torch.cat([key, value]), sizes, 2), strict=True
    ):
        start, sees = len(step.positions) - len(step.tokens), step.sees
        keys, values = step.kept.write(module.layer_idx, start, new).chunk(2)
        if sliding_window:
            sees = sees & (step.positions[start:, None] - step.positions < sliding_window)
        attended.append(
            torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, sees, scale=scaling, enable_gqa=True
            )
        )
    return torch.cat(attended, 2).transpose(1, 2), None


AttentionInterface.register(_ATTENTION, _attend)
AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
