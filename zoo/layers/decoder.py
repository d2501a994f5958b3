"""The interface between a decoder and the code that trains it or generates with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from zoo.common.types import Cache, EncoderOutput, KeyValue, Prompt, Tensor
from zoo.layers.lexicon import Lexicon
from zoo.primitives.masks import compute_masked_mean

State = Any  # nested tensors, each [N, ...]


class Memory(NamedTuple):
    """The encoded source. An example's K hypotheses share it, so a search never copies it."""

    values: Tensor  # [B, S, D]
    keys: Any  # projected once
    mask: Tensor  # [B, S]
    summary: Any  # [B, D'] for the initial state, or any other value that a decoder derives from the source
    attention: Tensor  # the encoder's self-attention weights, or None


class DecoderOutput(NamedTuple):
    """A teacher-forced pass, or without the axis T one step of it."""

    features: Tensor  # [N, T, D], which the lexicon maps to logits
    weights: Tensor  # [N, T, S], the attention over the source
    log_prob: Tensor  # [N, T], of the positions that hard attention sampled


class PrefillOutput(NamedTuple):
    state: State  # [B, ...]
    past_key_values: Sequence[KeyValue] = ()  # by layer, each [B, heads, P - 1, head size]


class Decoder(keras.layers.Layer):
    """`prefill` and repeated `decode_step` give the same logits as the teacher-forced `call`.

    Call args:
        token_ids: [N, T], the previous token at each position.
        memory: from `build_memory`.
        padding_mask: [N, T], false at a prompt's left padding. Padding on the right needs no mask.
    """

    lexicon: Lexicon
    suppressed_ids: Any = ()  # These are never generated.
    begin_suppressed_ids: Any = ()  # These are never generated first.

    def build_memory(self, encoder_output: EncoderOutput) -> Memory:
        """Precomputes everything that does not depend on the target."""
        raise NotImplementedError

    def get_prompt_prefix(self, memory: Memory) -> Tensor | None:
        """The tokens [B, P] that this decoder expects before the start token, if any."""
        return None

    def get_cache_shapes(self) -> list[tuple[int, int]]:
        """(heads, head size) for each layer that caches its keys and values."""
        return []

    def prefill(self, prompt: Prompt, memory: Memory) -> PrefillOutput:
        """Processes the prompt up to its last token, which is the input of the first `decode_step`."""
        raise NotImplementedError

    def decode_step(
        self, token_ids: Tensor, state: State, memory: Memory, cache: Cache, kernel: Tensor = None
    ) -> tuple[Tensor, State]:
        """From the previous tokens [N], the logits of the cache's active rows and the next state.

        Args:
            kernel: the result of `Lexicon.get_output_kernel`, which a loop computes once.
        """
        raise NotImplementedError

    def compute_attention_maps(self, token_ids: Tensor, memory: Memory) -> dict[str, Tensor]:
        """The `attention` [B, T, S] of a teacher-forced pass, and any other maps [B, ..., T, positions]."""
        return {"attention": self(token_ids, memory).weights}


def compute_summary(encoder_output: EncoderOutput) -> Tensor:
    """The encoder's summary if it has one, and otherwise the mean of its outputs."""
    values, mask, summary, _ = encoder_output
    return compute_masked_mean(values, mask) if summary is None else summary
