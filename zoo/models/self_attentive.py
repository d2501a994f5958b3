"""A Structured Self-Attentive Sentence Embedding (Lin et al. 2017)."""

from typing import Any

import keras
from keras import ops
from pydantic import NonNegativeFloat, PositiveInt

from zoo.attention import AttentionPooling
from zoo.common.settings import Rate
from zoo.common.types import Tensor
from zoo.layers.text_encoders import RecurrentEncoder
from zoo.layers.word_pooling import WordStates
from zoo.models.classifier import Classifier, PoolerOutput, WordEmbeddingConfig
from zoo.models.model import Prediction
from zoo.primitives.linear import Linear


@keras.saving.register_keras_serializable("zoo")
class SelfAttentive(Classifier):
    """Pools the states of a bidirectional LSTM or a pretrained encoder into a matrix, with a row for each hop.

    Args:
        labels, vocabulary_size: the numbers of labels and of words. With a `config`, `vocabulary_size` is unused.
        embedding, units: the widths of an embedding, and of the LSTM's states and the hidden layer.
        attention_units: the width of the score's hidden layer.
        penalty: the weight of the loss term that penalizes overlap between the hops' attention weights.
        word_dropout: the dropout rate of word ids. The spelling is kept.
        frozen_words: whether to freeze the pretrained vectors.
        max_source_length: the maximum number of words in a text, or in both texts of a pair.
    """

    def __init__(
        self,
        labels: int,
        vocabulary_size: int,
        config: dict[str, Any] | None = None,
        embedding: PositiveInt = 256,
        units: PositiveInt = 192,
        attention_units: PositiveInt = 128,
        hops: PositiveInt = 4,
        penalty: NonNegativeFloat = 0.003,
        dropout: Rate = 0.4,
        word_dropout: Rate = 0.05,
        frozen_words: bool = False,
        max_source_length: PositiveInt = 10_000,
        **kwargs: Any,
    ) -> None:
        words = WordEmbeddingConfig(vocabulary_size, embedding, word_dropout, frozen_words)
        super().__init__(labels, config, words, Linear(units, activation="relu"), dropout, **kwargs)
        self.recurrences = None if config else RecurrentEncoder(None, "lstm", units, 1, (False, True), 0.0)
        self.pooling = AttentionPooling(attention_units, hops)
        self.penalty = penalty

    def pool_words(
        self, x: Tensor, mask: Tensor, is_second: Tensor, states: WordStates | None, training: bool
    ) -> PoolerOutput:
        hidden_states = x if self.recurrences is None else self.recurrences(x, mask).values  # H
        matrix, weights, _ = self.pooling(hidden_states, mask=mask)  # A = softmax(W_s2 tanh(W_s1 H^T)), and M = A H
        return PoolerOutput(ops.reshape(matrix, (-1, self.pooling.hops * hidden_states.shape[-1])), weights)

    def compute_penalties(self, prediction: Prediction, training: bool) -> dict[str, Tensor]:
        overlaps = ops.einsum("bis,bjs->bij", prediction.attention, prediction.attention)
        penalty = ops.sum(ops.square(overlaps - ops.eye(self.pooling.hops)), axis=(1, 2))  # P = |A A^T - I|_F^2
        return {"redundancy": self.penalty * penalty * prediction.mask[:, 0]}
