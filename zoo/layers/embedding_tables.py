"""Embedding tables with small values that are scaled up on lookup, so that input and output can share one table."""

import keras
from keras import ops

from zoo.common.types import Tensor


def get_initial_stddev(width: int) -> float:
    return float(0.5 * width**-0.5)


def add_embedding_table(layer: keras.layers.Layer, size: int, width: int, name: str) -> keras.Variable:
    initializer = keras.initializers.RandomNormal(stddev=get_initial_stddev(width))
    return layer.add_weight(shape=(size, width), initializer=initializer, autocast=False, name=name)


def scale_embeddings(vectors: Tensor, dtype: str) -> Tensor:
    return ops.cast(vectors * vectors.shape[-1] ** 0.5, dtype)  # E[id] sqrt(width) (Vaswani et al. 2017, section 3.4)
