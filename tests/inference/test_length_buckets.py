import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from zoo.inference.length_buckets import map_length_buckets

RECORDED_BATCHES = []


def record_batch(lengths):
    RECORDED_BATCHES.append(lengths)
    return lengths


@tf.function(input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)
def compute_masks(lengths):
    def run_batch(rows):
        batch = tf.ensure_shape(tf.numpy_function(record_batch, [tf.gather(lengths, rows)], tf.int32), [None])
        return {"mask": tf.sequence_mask(batch), "text": tf.strings.as_string(batch)}

    return map_length_buckets(run_batch, lengths, lambda length: 100 // length)


@given(st.lists(st.integers(0, 150), max_size=30))
def test_length_buckets_respect_limits_and_match_unbatched_output(lengths):
    RECORDED_BATCHES.clear()
    outputs = compute_masks(tf.constant(lengths, tf.int32))
    np.testing.assert_array_equal(outputs["mask"], np.arange(max(lengths, default=0)) < np.array(lengths)[:, None])
    assert outputs["text"].numpy().tolist() == [b"%d" % length for length in lengths]
    assert all(len(batch) == 1 or len(batch) * max(batch) <= 100 for batch in RECORDED_BATCHES)
    assert all(max(batch) <= 2 * max(min(batch), 1) + 16 for batch in RECORDED_BATCHES)


def test_oversized_output_is_rejected_before_padding():
    with pytest.raises(tf.errors.InvalidArgumentError, match="100,000,000"):
        compute_masks(tf.constant([1_000_000] + [1] * 200))
