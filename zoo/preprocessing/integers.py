"""Integers in binary file headers, in graph ops."""

import tensorflow as tf


def decode_uint(digits: tf.Tensor, big_endian: tf.Tensor | bool = False) -> tf.Tensor:
    """The unsigned integers, in int64, whose bytes are the last axis of `digits`."""
    multipliers = tf.constant([256**index for index in range(digits.shape[-1])], tf.int64)
    return tf.reduce_sum(tf.cast(digits, tf.int64) * tf.where(big_endian, multipliers[::-1], multipliers), axis=-1)
