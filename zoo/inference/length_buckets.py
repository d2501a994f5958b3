"""Processing a request in batches bucketed by length, so that short rows are not padded to the longest."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from zoo.inference.pipeline import Outputs
from zoo.preprocessing.assertions import assert_output_size

MAX_ENCODER_TOKENS = 2048
MIN_ENCODER_TOKENS = 384  # On a CPU, matrix products are near their peak speed from this many rows.


def map_length_buckets(
    function: Callable[[tf.Tensor], Outputs], lengths: tf.Tensor, get_max_rows: Callable[[tf.Tensor], tf.Tensor]
) -> Outputs:
    """Applies `function` to batches of row indices, and returns its outputs for all N rows in their original order.

    A batch has between 1 and `get_max_rows(max_length)` rows, each at least about half of its `max_length`.
    The outputs are zero-padded to one shape.
    """
    row_count = tf.size(lengths)
    lengths, order = tf.math.top_k(tf.maximum(tf.cast(lengths, tf.int32), 1), row_count)
    # Tracing before the loop gives the specs of the loop variables.
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.int32))
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in traced.structured_outputs.items()}

    def run_batch(
        start: tf.Tensor, batches: dict[str, Any], max_shapes: Outputs
    ) -> tuple[tf.Tensor, dict[str, Any], Outputs]:
        candidates = lengths[start : start + tf.maximum(get_max_rows(lengths[start]), 1)]
        stop = start + tf.math.count_nonzero(2 * candidates + 16 >= lengths[start], dtype=tf.int32)
        outputs = traced(order[start:stop])
        batches = {name: append_tensor(batches[name], outputs[name]) for name in specs}
        max_shapes = {name: tf.maximum(max_shapes[name], tf.shape(outputs[name])) for name in specs}
        # The longest rows come first, so an oversized request fails early.
        for name, spec in specs.items():
            if spec.shape.rank > 1:
                row_size = tf.reduce_prod(tf.cast(max_shapes[name][1:], tf.float64))
                stop = assert_output_size(stop, row_count, row_size)
        return stop, batches, max_shapes

    # Each array starts with a batch of zero rows, so that an empty request has outputs too.
    max_shapes = {name: tf.zeros([spec.shape.rank], tf.int32) for name, spec in specs.items()}
    batches = {
        name: make_tensor_array(spec).write(0, tf.zeros([0] * spec.shape.rank, spec.dtype))
        for name, spec in specs.items()
    }
    _, batches, max_shapes = tf.while_loop(
        lambda start, *_: start < row_count, run_batch, (0, batches, max_shapes), parallel_iterations=1
    )
    inverse_order = tf.math.invert_permutation(order)
    return {
        name: tf.gather(_concatenate_padded_batches(batches[name], max_shapes[name], spec), inverse_order)
        for name, spec in specs.items()
    }


def map_encoder_batches(function: Callable[[tf.Tensor], Outputs], lengths: tf.Tensor) -> Outputs:
    """`map_length_buckets` for a model whose time is proportional to the number of tokens, including the padding."""

    def get_max_rows(max_length: tf.Tensor) -> tf.Tensor:
        is_similar = (lengths <= max_length) & (16 * lengths >= 15 * max_length)
        similar_count = tf.math.count_nonzero(is_similar, dtype=tf.int32)
        return tf.clip_by_value(similar_count, MIN_ENCODER_TOKENS // max_length, MAX_ENCODER_TOKENS // max_length)

    return map_length_buckets(function, lengths, get_max_rows)


def append_tensor(items: tf.TensorArray, item: tf.Tensor) -> tf.TensorArray:
    return items.write(items.size(), item)


def make_tensor_array(spec: tf.TensorSpec | tf.Tensor) -> tf.TensorArray:
    """A dynamic array for tensors of any size that have the dtype and rank of `spec`."""
    return tf.TensorArray(spec.dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None] * spec.shape.rank)


def _concatenate_padded_batches(batches: tf.TensorArray, max_shape: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    if spec.shape.rank == 1:
        return batches.concat()

    def pad_batch(index: tf.Tensor, padded: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        batch = batches.read(index)
        padding = tf.concat([[0], (max_shape - tf.shape(batch))[1:]], axis=0)
        batch = tf.pad(batch, tf.stack([0 * padding, padding], axis=1), constant_values=tf.zeros((), spec.dtype))
        return index + 1, padded.write(index, batch)

    _, padded = tf.while_loop(lambda index, _: index < batches.size(), pad_batch, (0, make_tensor_array(spec)))
    return tf.ensure_shape(padded.concat(), [None] * spec.shape.rank)
