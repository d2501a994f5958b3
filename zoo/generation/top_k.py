import math

import tensorflow as tf

BLOCK_SIZE = 50


def find_top_k(x: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """A faster `tf.math.top_k` for rows [N, V]: the k largest values are in the k blocks with the largest maxima."""
    block_count = math.ceil(x.shape[1] / BLOCK_SIZE)
    if block_count <= 2 * k:
        return tuple(tf.math.top_k(x, k))
    padded = tf.pad(x, ((0, 0), (0, block_count * BLOCK_SIZE - x.shape[1])), constant_values=x.dtype.min)
    blocks = tf.reshape(padded, (-1, block_count, BLOCK_SIZE))
    block_indices = tf.math.top_k(tf.reduce_max(blocks, -1), k).indices
    candidates = tf.reshape(tf.gather(blocks, block_indices, batch_dims=1), (-1, k * BLOCK_SIZE))
    values, indices = tf.math.top_k(candidates, k)
    return values, BLOCK_SIZE * tf.gather(block_indices, indices // BLOCK_SIZE, batch_dims=1) + indices % BLOCK_SIZE
