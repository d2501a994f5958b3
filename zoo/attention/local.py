"""Attention inside a window of the source (Luong et al. 2015, section 3.2). Padding must be on the right."""

from typing import Any

import keras
from keras import ops

from zoo.attention.attention import Attention, combine_masks
from zoo.attention.wrapper import AttentionWrapper
from zoo.common.types import Tensor
from zoo.primitives.linear import Linear


class LocalAttention(AttentionWrapper):
    """Normalizes over the positions within `window` of a center, which a subclass computes.

    Args:
        attention: the layer that provides the score and the normalizer.
        window: D, the number of positions on each side of the center.
    """

    def __init__(self, attention: Attention, window: int = 10, **kwargs: Any) -> None:
        super().__init__(attention, **kwargs)
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window}")
        self.window = window

    def compute_center(self, query: Tensor, length: Tensor, position: Tensor) -> Tensor:
        """p_t [B, T] in float32, given each source's unpadded length."""
        raise NotImplementedError

    def scale_by_distance(self, weights: Tensor, distance: Tensor) -> Tensor:
        return weights

    def compute_weights(self, query: Tensor, keys: Tensor, mask: Tensor | None, position: Tensor | None) -> Tensor:
        key_positions = ops.cast(ops.arange(ops.shape(keys)[-2]), "float32")
        length = ops.sum(ops.ones_like(key_positions) if mask is None else ops.cast(mask, "float32"), axis=-1)
        position = ops.arange(ops.shape(query)[1])[None] if position is None else position
        center = self.compute_center(query, length, ops.cast(position, "float32"))
        distance = key_positions - center[..., None]  # s - p_t
        window_mask = ops.abs(distance) <= self.window
        weights = super().compute_weights(query, keys, combine_masks(mask, window_mask), position)
        if len(weights.shape) == 4:  # All heads share one window.
            distance = distance[:, None]
        return self.scale_by_distance(weights, distance)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "window": self.window}


@keras.saving.register_keras_serializable("zoo")
class LocalMAttention(LocalAttention):
    """Monotonic: the window is centered on the target position, clamped to the source's last token.

    Example:
        >>> from zoo.attention import DotAttention
        >>> layer = LocalMAttention(DotAttention(), window=1)
        >>> ops.convert_to_numpy(layer(ops.ones((1, 1, 2)), ops.ones((1, 4, 2))).weights).tolist()
        [[[0.5, 0.5, 0.0, 0.0]]]
    """

    def compute_center(self, query: Tensor, length: Tensor, position: Tensor) -> Tensor:
        return ops.minimum(position, length - 1)  # p_t = t


@keras.saving.register_keras_serializable("zoo")
class LocalPAttention(LocalAttention):
    """Predictive: the window's center is predicted from the query, and the weights are multiplied by a Gaussian.

    As in the paper, the weights are not renormalized, so they sum to less than one.

    Args:
        scale: the factor of the sigmoid's input. Use a small one with a high learning rate. Otherwise the sigmoid
            saturates in the first steps, and the window stays at one end of the source permanently.
    """

    def __init__(self, attention: Attention, window: int = 10, scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(attention, window, **kwargs)
        self.scale = scale

    def build_score(self, query_width: int, key_width: int) -> None:
        self.from_query = Linear(query_width, activation="tanh", use_bias=False, dtype=self.dtype_policy)
        # 16-bit floats cannot resolve the positions of a long source.
        self.to_centre = Linear(1, use_bias=False, dtype="float32")
        self.from_query.build((None, query_width))
        self.to_centre.build((None, query_width))

    def compute_center(self, query: Tensor, length: Tensor, position: Tensor) -> Tensor:
        logit = self.scale * self.to_centre(self.from_query(query))[..., 0]
        return length * ops.sigmoid(logit)  # p_t = S sigmoid(v . tanh(W h))

    def scale_by_distance(self, weights: Tensor, distance: Tensor) -> Tensor:
        stddev = self.window / 2  # sigma = D / 2
        return weights * ops.exp(-ops.square(distance) / (2 * stddev**2))  # equation 11

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale}
