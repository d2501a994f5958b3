from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.common.types import Tensor
from zoo.layers.embedding_tables import add_embedding_table, get_initial_stddev, scale_embeddings

SPELLING_IDS = 8192


class WordEmbedding(keras.layers.Layer):
    """Ids [B, T] and their spelling [B, T, F] -> vectors [B, T, width] of about unit scale.

    Args:
        use_spelling: whether to add the mean embedding of a word's spelling ids.
        dropout: the probability that training replaces a word by `unknown_id`, so that the model learns from spelling.
    """

    def __init__(
        self,
        size: int,
        width: int,
        use_spelling: bool = False,
        dropout: float = 0.0,
        unknown_id: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.dropout = dropout
        self.seed = keras.random.SeedGenerator()
        self.unknown_id = unknown_id
        self.table = add_embedding_table(self, size, width, "table")
        self.spellings = add_embedding_table(self, SPELLING_IDS, width, "spellings") if use_spelling else None
        self.built = True

    def call(self, ids: Tensor, spelling: Tensor = None, training: bool = False) -> Tensor:
        ids = ops.cast(ids, "int32")
        if training and self.dropout:
            is_dropped = keras.random.uniform(ops.shape(ids), seed=self.seed) < self.dropout
            ids = ops.where(is_dropped, self.unknown_id, ids)
        vectors = ops.take(self.table, ids, axis=0)
        if self.spellings is not None:
            vectors += ops.mean(ops.take(self.spellings, ops.cast(spelling, "int32"), axis=0), axis=2)
        return scale_embeddings(vectors, self.compute_dtype)

    def assign_vectors(self, ids: list[int], vectors: np.ndarray) -> None:
        """Assigns pretrained `vectors` to `ids`, scaled by one factor to the magnitude of the random initialization."""
        table = self.table.numpy()
        table[ids] = vectors * get_initial_stddev(self.width) / (np.sqrt(np.mean(vectors**2)) or 1)
        self.table.assign(table)
