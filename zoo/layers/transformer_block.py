"""The block of every Transformer here (Vaswani et al. 2017, section 3.1)."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import keras
from keras import ops

from zoo.attention import (
    AttentionOutput,
    MultiHeadAttention,
    RelativePositionBias,
    RotaryEmbedding,
    SlidingWindowAttention,
)
from zoo.common.types import Cache, KeyValue, Tensor
from zoo.layers.activations import get_activation
from zoo.layers.norm import EPSILON, LayerNorm
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear
from zoo.primitives.shapes import reshape


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The configuration of one block."""

    width: int
    heads: int
    feed_forward: int  # the hidden width of that sublayer
    pre_norm: bool
    dropout: float  # of each sublayer's output
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    activation: str = "relu"
    gated: bool = False  # whether a second projection multiplies the activation (Shazeer 2020)
    attention_bias: bool = False
    feed_forward_bias: bool = True
    head_size: int | None = None  # by default, width / heads
    epsilon: float = EPSILON  # of the layer norms
    rms_norm: bool = False
    cross_attention: bool = False
    key_value_heads: int | None = None  # by default, heads
    rotary_base: float | None = None  # If it is set, self-attention has rotary positions.
    window: int | None = None  # If it is set, self-attention reads only this many positions on each side.
    dense_weights: bool = True  # See `SlidingWindowAttention`.
    norm_bias: bool = True  # An RMS norm never has one.
    attention_norm: bool = True  # false if the block's input is already normalized

    def make_layer_configs(self, layer_count: int, **changes: Any) -> list[Self]:
        """The configs of a stack of identical blocks."""
        return [dataclasses.replace(self, **changes)] * layer_count

    def make_attention(
        self, layer_class: type[MultiHeadAttention] = MultiHeadAttention, **options: Any
    ) -> MultiHeadAttention:
        return layer_class(
            self.heads,
            dropout=self.attention_dropout,
            use_bias=self.attention_bias,
            head_size=self.head_size,
            key_value_heads=self.key_value_heads,
            **options,
        )

    def make_self_attention(self, position_bias: RelativePositionBias | None = None) -> MultiHeadAttention:
        rotary = None if self.rotary_base is None else RotaryEmbedding(self.rotary_base)
        make_layer = partial(self.make_attention, position_bias=position_bias, rotary=rotary)
        if self.window is None:
            return make_layer()
        return make_layer(SlidingWindowAttention, window=self.window, dense_weights=self.dense_weights)

    def make_norm(self) -> LayerNorm:
        return LayerNorm(self.epsilon, centred=not self.rms_norm, use_bias=self.norm_bias)

    def make_final_norm(self) -> keras.layers.Layer:
        """The last layer of a stack. Under pre-norm, nothing else normalizes the sum of the sublayers."""
        return self.make_norm() if self.pre_norm else keras.layers.Identity()


class Residual(keras.layers.Layer):
    """`residual(x, sublayer(residual.normalize_input(x)))` is the paper's `LayerNorm(x + Sublayer(x))`.

    Under pre-norm (Xiong et al. 2020) it is `x + Sublayer(LayerNorm(x))`, which is stable at higher learning rates.
    """

    def __init__(self, config: TransformerConfig, has_norm: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pre_norm = config.pre_norm
        self.norm = config.make_norm() if has_norm else keras.layers.Identity()
        self.dropout = Dropout(config.dropout)

    def normalize_input(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre_norm else x

    def call(self, x: Tensor, update: Tensor, training: bool = False) -> Tensor:
        x = x + self.dropout(update, training=training)
        return x if self.pre_norm else self.norm(x)


class FeedForward(keras.layers.Layer):
    """`max(0, x W_1 + b_1) W_2 + b_2` at each position (section 3.3)."""

    def __init__(self, config: TransformerConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        make_linear = partial(Linear, use_bias=config.feed_forward_bias)
        self.expand = make_linear(config.feed_forward)
        self.contract = make_linear(config.width)
        self.gate = make_linear(config.feed_forward) if config.gated else None
        self.activation = get_activation(config.activation)
        self.dropout = Dropout(config.activation_dropout)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        hidden = self.activation(self.expand(x))
        if self.gate is not None:
            hidden *= self.gate(x)
        return self.contract(self.dropout(hidden, training=training))


class BlockOutput(NamedTuple):
    hidden_states: Tensor  # [N, T, D]
    self_weights: Tensor  # [N, heads, T, positions]
    cross_weights: Tensor  # [B, heads, K * T, S], or None without cross-attention
    key_value: KeyValue  # the self-attention's, for all positions


class TransformerBlock(keras.layers.Layer):
    """Self-attention, then cross-attention if the config has it, then feed-forward.

    Call args:
        x: [N, T, D]. With a `cache`, T is 1, and it has only the active rows.
        padding_mask: [N, T] or [N, T, T], false where self-attention may not read.
        cross_key_value, memory_mask: the result of `project_memory`, and the source's mask [B, S].
        cache, layer_index: a search's cache, and this block's index in it.
        position: [N, T], rotary positions that differ from the columns, as when one row packs several texts.
        first_only: compute the output only at the first position, for attention that has no positions of its own.
    """

    is_causal: ClassVar[bool]

    def __init__(
        self, config: TransformerConfig, position_bias: RelativePositionBias | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.width = config.width
        self.head_size = config.head_size or config.width // config.heads
        self.self_attention = config.make_self_attention(position_bias)
        self.cross_attention = config.make_attention() if config.cross_attention else None
        self.feed_forward = FeedForward(config)
        sublayer_count = 3 if config.cross_attention else 2
        self.residuals = [Residual(config, index > 0 or config.attention_norm) for index in range(sublayer_count)]

    def project_memory(self, values: Tensor) -> KeyValue | None:
        """The keys and values that cross-attention reads at every step."""
        return None if self.cross_attention is None else self._project_inputs(self.cross_attention, values)

    def call(
        self,
        x: Tensor,
        padding_mask: Tensor = None,
        cross_key_value: KeyValue | None = None,
        memory_mask: Tensor = None,
        cache: Cache | None = None,
        layer_index: int = 0,
        training: bool = False,
        position: Tensor = None,
        first_only: bool = False,
    ) -> BlockOutput:
        residual = self.residuals[0]
        query = residual.normalize_input(x)
        # Positions in self-attention are relative, so columns serve as positions, whatever a row's left padding.
        if position is None and cache is not None:
            position = ops.reshape(cache.index, (1, 1))
        key_value = self._project_inputs(self.self_attention, query, position)
        if first_only:
            x = x[:, :1]
            query = query[:, :1]
        options: dict[str, Any] = {"mask": padding_mask, "causal": self.is_causal, "position": position}
        if cache is not None:
            key_value = cache.update(layer_index, key_value)
            options = {"mask": cache.mask, "position": position}
        context, self_weights, _ = _apply_attention(self.self_attention, query, key_value, training=training, **options)
        x = residual(x, context, training=training)

        cross_weights = None
        if cross_key_value is not None:
            residual = self.residuals[1]
            query = residual.normalize_input(x) if cache is None else cache.expand_active(residual.normalize_input(x))
            query_shape = ops.shape(query)
            # An example's K hypotheses become more queries of its one source.
            query = ops.reshape(query, (ops.shape(memory_mask)[0], -1, self.width))
            context, cross_weights, _ = _apply_attention(
                self.cross_attention, query, cross_key_value, mask=memory_mask, training=training
            )
            context = reshape(context, query_shape)
            x = residual(x, context if cache is None else cache.gather_active(context), training=training)

        residual = self.residuals[-1]
        x = residual(x, self.feed_forward(residual.normalize_input(x), training=training), training=training)
        return BlockOutput(x, self_weights, cross_weights, key_value)

    def _project_inputs(self, attention: MultiHeadAttention, x: Tensor, position: Tensor = None) -> KeyValue:
        if not attention.built:
            attention.build((None, None, self.width), x.shape)
        return KeyValue(attention.project_keys(x, position), attention.project_values(x))


# Checkpoints store the blocks of a list under these two class names.
class EncoderBlock(TransformerBlock):
    is_causal = False


class DecoderBlock(TransformerBlock):
    is_causal = True


def apply_blocks(
    blocks: Sequence[TransformerBlock],
    x: Tensor,
    padding_mask: Tensor = None,
    cross_key_values: Sequence[KeyValue | None] | None = None,
    **options: Any,
) -> list[BlockOutput]:
    """Runs a stack, and returns every block's output. `options` are call args that all blocks share."""
    outputs = []
    for index, block in enumerate(blocks):
        cross_key_value = cross_key_values[index] if cross_key_values else None
        outputs.append(block(x, padding_mask, cross_key_value, layer_index=index, **options))
        x = outputs[-1].hidden_states
    return outputs


def _apply_attention(attention: Any, query: Tensor, key_value: KeyValue, **options: Any) -> AttentionOutput:
    return attention(query, None, projected_keys=key_value.keys, projected_values=key_value.values, **options)
