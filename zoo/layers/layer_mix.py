from typing import Any

import keras
from keras import ops

from zoo.common.types import Shape, Tensor
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear


class LayerMix(keras.layers.Layer):
    """A frozen encoder's states [B, T, layers, D] -> word vectors [B, T, width], by a learned mix (Peters et al. 2018).

    If `is_predicate` [B, T] is true at a word, a projection of that word's vector is added to every word.
    """

    def __init__(self, width: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = Dropout(dropout)
        self.from_word = Linear(width)
        self.from_chosen = Linear(width, use_bias=False)

    def build(self, states_shape: Shape) -> None:
        self.mix_logits = self.add_weight(shape=states_shape[2:3], initializer="zeros", name="shares")

    def call(self, states: Tensor, is_predicate: Tensor, training: bool = False) -> Tensor:
        mixed = ops.sum(ops.cast(states, self.compute_dtype) * ops.softmax(self.mix_logits)[:, None], axis=2)
        mixed = self.dropout(mixed, training=training)
        predicate_vector = ops.matmul(ops.cast(is_predicate, mixed.dtype)[:, None], mixed)
        return self.from_word(mixed) + self.from_chosen(predicate_vector)
