"""A Decomposable Attention Model for Natural Language Inference (Parikh et al. 2016)."""

from typing import Any

import keras
from keras import ops
from pydantic import PositiveInt

from zoo.attention import DotAttention
from zoo.common.settings import Rate
from zoo.common.types import Tensor
from zoo.layers.word_pooling import WordStates
from zoo.models.classifier import Classifier, PoolerOutput, WordEmbeddingConfig
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear
from zoo.primitives.masks import normalize_rows


class TwoLayerNetwork(keras.layers.Layer):
    """The paper's feed-forward networks, each of whose layers has dropout and a ReLU."""

    def __init__(self, units: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first, self.second = (Linear(units, activation="relu") for _ in range(2))
        self.dropout = Dropout(dropout)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.second(self.dropout(self.first(x), training=training))


@keras.saving.register_keras_serializable("zoo")
class Decomposable(Classifier):
    """Attend, compare, aggregate: each word is compared with its context in the other text, ignoring word order.

    Args:
        units: the width of every hidden layer.
        differences: whether to add difference and product features (Chen et al. 2017), which small datasets need.
        The others are those of `SelfAttentive`.
    """

    def __init__(
        self,
        labels: int,
        vocabulary_size: int,
        config: dict[str, Any] | None = None,
        embedding: PositiveInt = 256,
        units: PositiveInt = 200,
        differences: bool = True,
        dropout: Rate = 0.2,
        word_dropout: Rate = 0.0,
        frozen_words: bool = False,
        max_source_length: PositiveInt = 2000,
        **kwargs: Any,
    ) -> None:
        words = WordEmbeddingConfig(vocabulary_size, embedding, word_dropout, frozen_words)
        super().__init__(labels, config, words, Linear(units, activation="relu"), dropout, **kwargs)
        self.from_word = Linear(units)
        self.attention = DotAttention()
        self.differences = differences
        self.attend = TwoLayerNetwork(units, dropout)
        self.compare = TwoLayerNetwork(units, dropout)

    def pool_words(
        self, x: Tensor, mask: Tensor, is_second: Tensor, states: WordStates | None, training: bool
    ) -> PoolerOutput:
        x = self.from_word(x)
        keys = self.attend(x, training=training)
        # Both texts are in one row, so one softmax over the other text's words normalizes in both directions.
        cross_mask = (is_second[:, :, None] != is_second[:, None]) & mask[:, None] & mask[:, :, None]
        context, weights, _ = self.attention(keys, x, keys, mask=cross_mask)  # e_ij = F(a_i) . F(b_j), equations 1, 2
        features = [x, context, x - context, x * context] if self.differences else [x, context]
        compared = self.compare(ops.concatenate(features, axis=-1), training=training)  # v_i = G([a_i, beta_i])
        segment_masks = ops.cast(ops.stack([mask & ~is_second, is_second], axis=1), x.dtype)
        sums = ops.reshape(ops.matmul(segment_masks, compared), (-1, 2 * compared.shape[-1]))  # [v_1, v_2], equation 4
        return PoolerOutput(sums, normalize_rows(ops.sum(weights, axis=1, keepdims=True)), weights)
