from typing import Any

import keras
from keras import ops

from zoo.common.types import Tensor
from zoo.primitives.masks import count_tokens


class SpecAugment(keras.layers.Layer):
    """In training, applies two frequency masks and two time masks to a spectrogram [B, F, bands] (Park et al. 2019).

    Args:
        max_mask_fraction: the maximum fraction of the bands in one frequency mask. A time mask covers at most half
            that fraction of a recording's frames.
        max_warp: the maximum relative scaling of the frequency axis, which simulates another speaker (Jaitly and
            Hinton 2013).
    """

    def __init__(self, max_mask_fraction: float, max_warp: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_mask_fraction = max_mask_fraction
        self.max_warp = max_warp
        self.seed = keras.random.SeedGenerator()

    def call(self, x: Tensor, padding_mask: Tensor, training: bool = False) -> Tensor:
        if not training:
            return x
        batch_size, frame_count, band_count = ops.shape(x)
        band_indices = ops.arange(band_count, dtype="float32")
        warp_factors = 1 + self.max_warp * keras.random.uniform((batch_size, 1, 1), -1, 1, seed=self.seed)
        warped_indices = ops.minimum(band_indices * warp_factors, band_count - 1)
        interpolation = ops.relu(1 - ops.abs(band_indices[:, None] - warped_indices))
        band_mask = self._sample_mask(band_count, ops.full((batch_size,), band_count), self.max_mask_fraction)
        frame_mask = self._sample_mask(frame_count, count_tokens(padding_mask), self.max_mask_fraction / 2)
        keep_mask = ops.cast(band_mask[:, None] & frame_mask[..., None], x.dtype)
        return ops.matmul(x, ops.cast(interpolation, x.dtype)) * keep_mask

    def _sample_mask(self, size: Tensor, lengths: Tensor, max_fraction: float) -> Tensor:
        """[B, size], false in two random spans within each row's length."""
        width, start = ops.split(keras.random.uniform((ops.shape(lengths)[0], 2, 2), seed=self.seed), 2, axis=-1)
        width = max_fraction * width
        start = start * (1 - width)
        lengths = ops.cast(ops.maximum(lengths, 1), "float32")[:, None, None]
        relative_positions = ops.cast(ops.arange(size), "float32") / lengths
        return ops.all((relative_positions < start) | (relative_positions >= start + width), axis=1)
