"""TensorFlow ops on batches whose rows differ in length."""

from typing import Any

import tensorflow as tf


def pad_ragged(rows: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """[B, (T), ...] -> [B, T, ...], padded with zeros to T >= 1, and its mask."""
    width = tf.maximum(tf.reduce_max(rows.row_lengths()), 1)
    dense = rows.to_tensor(shape=[rows.nrows(), width, *rows.shape[2:]])
    return tf.ensure_shape(dense, (None, None, *rows.shape[2:])), tf.sequence_mask(rows.row_lengths(), width)


def pad_rows(values: tf.Tensor, row_lengths: tf.Tensor) -> tf.Tensor:
    """The concatenated `values` of B rows -> [B, T, ...], padded with zeros or empty strings."""
    return tf.RaggedTensor.from_row_lengths(values, row_lengths, validate=False).to_tensor()


def repeat_token(token_id: int, counts: tf.Tensor) -> tf.RaggedTensor:
    """[B, (counts)], all equal to `token_id`."""
    counts = tf.cast(counts, tf.int64)
    return tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(counts)], token_id), counts)


def get_row_lengths(rows: tf.RaggedTensor) -> tf.Tensor:
    """[B] in int32."""
    return tf.cast(rows.row_lengths(), tf.int32)


def compute_row_offsets(sizes: tf.Tensor, row_ids: tf.Tensor) -> tf.Tensor:
    """For consecutive segments of these `sizes`, the offset of each within its row. `row_ids` is sorted."""
    starts = tf.cumsum(sizes, exclusive=True)
    return starts - tf.gather(starts, tf.searchsorted(row_ids, row_ids))


def gather_rows(structure: Any, indices: tf.Tensor) -> Any:
    """Gathers `indices` from each tensor of a nested structure, which may contain None."""
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, indices), structure)
