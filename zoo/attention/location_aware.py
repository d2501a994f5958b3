from typing import Any

import keras
from keras import ops

from zoo.attention.additive import AdditiveAttention
from zoo.attention.attention import Normaliser
from zoo.common.types import Tensor
from zoo.primitives.linear import Linear


@keras.saving.register_keras_serializable("zoo")
class LocationAwareAttention(AdditiveAttention):
    """`score(q, k_s) = v . tanh(W q + U k_s + V (F * a)_s + b)`, where `a` is the previous step's weights.

    The convolution gives each position features of the previous alignment, so that the alignment can advance and
    distinguish positions with similar content (Chorowski et al. 2015, equations 8 and 9).

    Args:
        units: the width of the hidden layer.
        filters: the number of rows of `F`.
        reach: the filter's radius, in positions on each side.

    Call args:
        previous: the previous step's weights, as returned. Without them, the layer equals `AdditiveAttention`.
        The others are those of `Attention`.

    Example:
        >>> layer, query, values = LocationAwareAttention(units=16), ops.ones((2, 8)), ops.ones((2, 5, 3))
        >>> first = layer(query, values)
        >>> tuple(layer(query, values, previous=first.weights).weights.shape)
        (2, 5)
    """

    uses_previous_weights = True

    def __init__(
        self, units: int, normaliser: Normaliser = "softmax", filters: int = 10, reach: int = 25, **kwargs: Any
    ) -> None:
        super().__init__(units, normaliser, **kwargs)
        self.reach = reach
        self.convolution = Linear(filters, use_bias=False, dtype=self.dtype_policy)
        self.from_location = Linear(units, use_bias=False, dtype=self.dtype_policy)

    def build_score(self, query_width: int, key_width: int) -> None:
        super().build_score(query_width, key_width)
        self.convolution.build((None, 2 * self.reach + 1))
        self.from_location.build((None, self.convolution.units))

    def add_location_features(self, keys: Tensor, previous: Tensor) -> Tensor:
        window_indices = ops.arange(ops.shape(previous)[-1])[:, None] + ops.arange(2 * self.reach + 1)
        padded = ops.pad(previous, ((0, 0), (0, 0), (self.reach, self.reach)))
        windows = ops.take(padded, window_indices, axis=2)
        return keys[:, None] + self.from_location(self.convolution(windows))  # U k + b + V (F * a), [B, T, S, units]
