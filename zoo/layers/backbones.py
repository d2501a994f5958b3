"""The interfaces of the backbones that a family provides."""

from typing import NamedTuple

import keras

from zoo.common.types import Tensor
from zoo.layers.decoder import Decoder


class BackboneOutput(NamedTuple):
    hidden_states: list[Tensor]  # by layer, each [B, S, D]
    attentions: list[Tensor]  # by layer, the tensors that multiply the values. See `expand_attention`.


class TextBackbone(keras.layers.Layer):
    """A text encoder that returns a `BackboneOutput`. Word pooling, sliding windows and heads are outside it.

    Call args:
        inputs: token ids [B, S] with their special tokens, or embeddings [B, S, D] such as `embed_tokens` returns.
        padding_mask: [B, S], false at padding.
    """

    width: int
    layer_count: int
    max_length: int  # in tokens

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        raise NotImplementedError

    def expand_attention(self, weights: Tensor, layer_index: int, length: Tensor) -> Tensor:
        """`weights` in that layer's own layout, with any number of heads on axis 1 -> [B, heads, length, length]."""
        return weights

    def pool_states(self, states: Tensor, padding_mask: Tensor) -> Tensor:
        """The last states [B, S, D] -> the input [B, D] of the checkpoint's sequence head."""
        return states[:, 0]

    def compute_pooled_state(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        """`pool_states` of a call in inference. A subclass may skip the states that are not read."""
        return self.pool_states(self(inputs, padding_mask).hidden_states[-1], padding_mask)


class EncoderDecoderBackbone(NamedTuple):
    encoder: keras.layers.Layer  # (source, padding_mask) -> EncoderOutput
    decoder: Decoder
