from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.common.types import Tensor


@keras.saving.register_keras_serializable("zoo")
class RelativePositionBias(keras.layers.Layer):
    """A learned bias for each head and each distance from a query to a key (Raffel et al. 2020, section 2.1).

    Pass it to `MultiHeadAttention`, which adds it to the scores. Several layers may share one.

    Args:
        buckets: the number of distance buckets. Half hold one distance, and the rest widen up to `max_distance`.
        causal: whether to allocate no buckets to the keys after the query.
    """

    def __init__(self, heads: int, buckets: int = 32, max_distance: int = 128, causal: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        self.max_distance = max_distance
        self.bucket_indices = _compute_bucket_indices(buckets, max_distance, causal)
        self.table = self.add_weight(shape=(buckets, heads), initializer="zeros", autocast=False, name="table")
        self.built = True

    def call(self, offsets: Tensor) -> Tensor:
        """Key position minus query position, [B, T, S] -> [B, heads, T, S] in float32."""
        biases = ops.take(self.table, self.bucket_indices, axis=0)
        indices = ops.clip(offsets, -self.max_distance, self.max_distance) + self.max_distance
        return ops.transpose(ops.take(biases, indices, axis=0), (0, 3, 1, 2))


def _compute_bucket_indices(bucket_count: int, max_distance: int, causal: bool) -> np.ndarray:
    """The bucket of each offset from `-max_distance` to `max_distance`."""
    offsets = np.arange(-max_distance, max_distance + 1)
    distances = np.maximum(-offsets, 0) if causal else np.abs(offsets)
    count_per_direction = bucket_count if causal else bucket_count // 2
    exact_count = count_per_direction // 2
    log_fractions = np.log(np.maximum(distances, 1) / exact_count) / np.log(max_distance / exact_count)
    log_indices = exact_count + (log_fractions * (count_per_direction - exact_count) + 1e-6).astype(int)
    indices = np.where(distances < exact_count, distances, np.minimum(log_indices, count_per_direction - 1))
    return indices if causal else np.where(offsets > 0, indices + count_per_direction, indices)
