"""Sinusoidal positions (Vaswani et al. 2017, section 3.5)."""

import numpy as np
from keras import ops

from zoo.common.types import Tensor


def compute_sinusoids(positions: Tensor, width: int) -> Tensor:
    """[...] -> [..., width] in float32: sin(p / 10000^(2i / width)) at 2i, and its cosine at 2i + 1."""
    index = np.arange(width)
    frequency = 10000.0 ** (-(index - index % 2) / width)
    phase = index % 2 * np.pi / 2
    return ops.sin(ops.cast(positions, "float32")[..., None] * frequency.astype("float32") + phase.astype("float32"))


def add_positions(x: Tensor, start: Tensor = 0) -> Tensor:
    """`x` [B, T, D] plus the sinusoids of its positions, counted from `start`, a scalar or [B, 1]."""
    return x + ops.cast(compute_sinusoids(start + ops.arange(ops.shape(x)[1]), x.shape[-1]), x.dtype)
