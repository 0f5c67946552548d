"""Lets vLLM's CUDA wheel serve a small model on a CPU, with plain torch for the compiled operations that it lacks.

The API, the parsers, the grammar, the sampler and the log-probabilities stay vLLM's own.
"""

import torch
from torch.nn import functional

_OPERATIONS = torch.library.Library("_C", "FRAGMENT")
_CACHE_FORMAT = "float k_scale, float v_scale, str cache_dtype"


def define(name, arguments, function, returns="()"):
    _OPERATIONS.define(f"{name}({arguments}) -> {returns}")
    _OPERATIONS.impl(name, function, "CompositeExplicitAutograd")


def activate(out, both):
    gate, value = both.chunk(2, dim=-1)
    torch.mul(functional.silu(gate), value, out=out)


def find_slots(starts, positions, block_table, slots, block_size):
    request_of_token = torch.repeat_interleave(starts.diff().long())
    count = len(request_of_token)
    blocks = block_table[request_of_token, positions[:count] // block_size]
    slots[:count] = blocks * block_size + positions[:count] % block_size


def store(new_keys, new_values, keys, values, slots, *_):
    """A cache is indexed by block, head and place in the block."""
    block_size = keys.shape[2]
    for cache, new in ((keys, new_keys), (values, new_values)):
        cache[slots // block_size, :, slots % block_size] = new[: len(slots)]


def attend(
    queries, keys, values, out, starts, lengths, scale, is_causal, alibi, window, block_table, cap, _, sinks, *rest
):
    if (alibi, sinks) != (None, None) or cap or window != -1:
        raise NotImplementedError("this model needs more than plain attention")
    for blocks, start, end, length in zip(
        block_table, starts.tolist(), starts[1:].tolist(), lengths.tolist(), strict=False
    ):
        used = blocks[: (length - 1) // keys.shape[2] + 1]
        own_keys, own_values = (cache[used].transpose(0, 1).flatten(1, 2)[None, :, :length] for cache in (keys, values))
        # The new tokens are the last of their request.
        visible = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None] if is_causal else None
        attended = functional.scaled_dot_product_attention(
            queries[None, start:end].transpose(1, 2), own_keys, own_values, visible, scale=scale, enable_gqa=True
        )
        out[start:end] = attended[0].transpose(0, 1)


define("init_cpu_memory_env", "int[] nodes", lambda nodes: None)
define("silu_and_mul", "Tensor! out, Tensor both", activate)
define(
    "compute_slot_mapping_kernel_impl",
    "Tensor starts, Tensor positions, Tensor block_table, Tensor! slots, int block_size",
    find_slots,
)
define(
    "get_scheduler_metadata",
    "int requests, int heads, int kv_heads, int width, Tensor lengths, ScalarType dtype, Tensor starts, bool is_causal,"
    " int window, str isa, bool split, Tensor? dynamic_causal, str cache_dtype",
    lambda *_: torch.empty(0),
    returns="Tensor",
)
define(
    "cpu_attn_reshape_and_cache",
    f"Tensor new_keys, Tensor new_values, Tensor! keys, Tensor! values, Tensor slots, str isa, {_CACHE_FORMAT}",
    store,
)
define(
    "cpu_attention_with_kv_cache",
    "Tensor queries, Tensor keys, Tensor values, Tensor! out, Tensor starts, Tensor lengths, float scale,"
    " bool is_causal, Tensor? alibi, int window, Tensor block_table, float cap, Tensor metadata, Tensor? sinks,"
    f" Tensor? dynamic_causal, {_CACHE_FORMAT}",
    attend,
)

from vllm.v1.worker.cpu_worker import CPUWorker  # noqa: E402, F401  It looks the operations up as it is imported.
