"""The interface between a decoder and a search."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.common.types import KeyValue, Prompt
from zoo.generation.kv_cache import KVCache
from zoo.layers.decoder import Decoder


class DecodingContext(NamedTuple):
    """The step function and the initial state of B examples whose prompts have been prefilled."""

    # (previous tokens [N], state, memory, cache) -> (the logits of the cache's active rows, the next state)
    decode_step: Callable[[tf.Tensor, Any, Any, KVCache], tuple[tf.Tensor, Any]]
    prompt: Prompt
    state: Any = ()  # nested tensors [B, ...], one copy for each hypothesis
    memory: Any = None  # nested tensors [B, ...], which an example's hypotheses share
    cache_specs: Sequence[tf.TensorSpec] = ()  # by layer, [heads, head size]
    past_key_values: Sequence[KeyValue] = ()  # of the prompt


def prefill_decoder(decoder: Decoder, prompt: Prompt, memory: Any = None) -> DecodingContext:
    state, past_key_values = decoder.prefill(prompt, memory)
    return DecodingContext(
        partial(decoder.decode_step, kernel=decoder.lexicon.get_output_kernel()),
        prompt,
        state,
        None if memory is None else memory._replace(attention=None),  # No step reads the encoder's attention.
        [tf.TensorSpec(shape, decoder.compute_dtype) for shape in decoder.get_cache_shapes()],
        past_key_values,
    )
