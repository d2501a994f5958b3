from typing import Any

import keras
from keras import ops

from zoo.attention.attention import AttentionOutput
from zoo.attention.dot import DotAttention
from zoo.common.types import Shape, Tensor
from zoo.primitives.linear import Linear


@keras.saving.register_keras_serializable("zoo")
class AttentionPooling(keras.layers.Layer):
    """Pools a sequence into one vector with a learned query: `a = softmax(w . tanh(W h + b))` (Lin et al. 2017).

    Args:
        units: the width of the hidden layer; by default that of the values.
        hops: the number of queries. If it is set, the results have an axis for them: [B, hops, D] and [B, hops, S].
        dropout: the dropout rate of the attention weights.

    Call args:
        values: [B, S, D], or a grid [B, H, W, D], whose weights are then a grid too.
        mask: [B, S], false at padding. Defaults to Keras's mask on `values`.

    Example:
        >>> context, weights, _ = AttentionPooling()(ops.ones((2, 5, 8)))
        >>> tuple(context.shape), tuple(weights.shape)
        ((2, 8), (2, 5))
    """

    def __init__(self, units: int | None = None, hops: int | None = None, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.hops = hops
        self.attention = DotAttention(dropout=dropout, dtype=self.dtype_policy)

    def build(self, shape: Shape) -> None:
        units = self.units or shape[-1]
        self.from_value = Linear(units, activation="tanh", dtype=self.dtype_policy)
        self.from_value.build((None, shape[-1]))
        self.queries = self.add_weight(shape=(self.hops or 1, units), initializer="glorot_uniform", name="queries")
        self.attention.build((None, None, units), shape, (None, None, units))

    def call(self, values: Tensor, mask: Tensor | None = None, training: bool = False) -> AttentionOutput:
        batch_size, *position_shape, width = ops.shape(values)
        values = ops.reshape(values, (batch_size, -1, width))
        mask = None if mask is None else ops.reshape(mask, (batch_size, -1))
        queries = ops.broadcast_to(self.queries, (batch_size, *self.queries.shape))
        context, weights, log_prob = self.attention(queries, values, self.from_value(values), mask, training=training)
        output = AttentionOutput(context, ops.reshape(weights, (batch_size, self.hops or 1, *position_shape)), log_prob)
        return output if self.hops else AttentionOutput(*(x[:, 0] for x in output))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        """Returns no mask, since the output has no position axis."""
