"""Dropout with a random mask that is cheap to generate under XLA."""

import keras
import numpy as np
from keras import ops

from zoo.common.types import Tensor


class Dropout(keras.layers.Dropout):
    """Hashes each element's index with the seed. XLA fuses that with the adjacent ops, unlike Keras's generator."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        seed = ops.cast(self.seed_generator.next(), "uint32")
        indices = ops.cast(ops.reshape(ops.arange(ops.size(inputs)), ops.shape(inputs)), "uint32")
        keep_mask = _mix_bits(indices + _mix_bits(seed[0] + _mix_bits(seed[1]))) >= np.uint32(self.rate * 2**32)
        return inputs * (ops.cast(keep_mask, inputs.dtype) * (1 / (1 - self.rate)))


def _mix_bits(x: Tensor) -> Tensor:
    """MurmurHash3's finalizer, in which each input bit flips each high output bit with probability 0.5."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = ops.bitwise_xor(x, ops.right_shift(x, np.uint32(shift))) * np.uint32(factor)
    return x
