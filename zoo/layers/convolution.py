from typing import Any

import keras
from keras import ops

from zoo.common.types import Tensor
from zoo.primitives.linear import Linear


def concatenate_neighbors(x: Tensor, stride: int = 1) -> Tensor:
    """[B, T, D] -> [B, T / stride, 3 D], on which a linear layer is a convolution of width 3."""
    x = ops.pad(x, ((0, 0), (1, 1), (0, 0)))
    return ops.concatenate([x[:, :-2:stride], x[:, 1:-1:stride], x[:, 2::stride]], axis=-1)


class GatedConvolution(keras.layers.Layer):
    """A gated linear unit over each word and its two neighbors (Dauphin et al. 2017). Padding is zeroed first."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_window = Linear(2 * units)

    def call(self, x: Tensor, padding_mask: Tensor) -> Tensor:
        window = concatenate_neighbors(x * ops.cast(padding_mask[..., None], x.dtype))
        return ops.glu(self.from_window(window))  # (X W + b) sigmoid(X V + c)
