import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from training.data.batches import BucketBatchSampler, Examples
from training.data.sequences import PADDING_INDEX, Sequences

SHAPES = st.lists(st.tuples(st.integers(1, 3), st.integers(0, 60), st.integers(1, 60)), min_size=1, max_size=80)


def make_sampler(shapes, batch_tokens):
    def load_batch(indices, shape):
        return {"indices": indices, "shape": np.array(shape)}

    return BucketBatchSampler(Examples(np.array(shapes), np.array(shapes)[:, 2], load_batch), batch_tokens, seed=1)


@given(SHAPES, st.integers(1, 300), st.integers(1, 3))
def test_epoch_covers_each_example_once_within_token_limit(shapes, batch_tokens, shard_count):
    sampler = make_sampler(shapes, batch_tokens)
    steps = range(sampler.steps_per_epoch, 2 * sampler.steps_per_epoch)
    epoch_indices = []
    for step in steps:
        indices, (target_count, source_length, target_length) = sampler.get_batch(step).values()
        assert len(indices) == 1 or len(indices) * max(source_length, target_count * target_length) <= batch_tokens
        indices = indices[indices != PADDING_INDEX]
        assert len(indices) > 0
        assert (np.array(shapes)[indices] <= (target_count, source_length, target_length)).all()
        shards = [sampler.get_batch(step, shard_index, shard_count)["indices"] for shard_index in range(shard_count)]
        assert set(np.concatenate(shards)) - {PADDING_INDEX} == set(indices)
        assert len(set(map(len, shards))) == 1
        epoch_indices += list(indices)
    assert sorted(epoch_indices) == list(range(len(shapes)))
    assert sum(map(sampler.count_tokens, steps)) == np.array(shapes)[:, 2].sum()


def test_bucketing_isolates_outlier_and_limits_shape_count():
    lengths = [*np.random.default_rng(0).integers(5, 40, 5000), 607]
    buckets = make_sampler([(1, length, length) for length in lengths], 1800).buckets
    assert list(buckets[-1].indices) == [5000]
    assert len(buckets) <= 8
    padded_token_count = sum(bucket.batch_count * bucket.batch_size * bucket.shape.token_count for bucket in buckets)
    assert padded_token_count < 1.25 * sum(lengths)


def test_dataset_with_start_step_matches_get_batch():
    sampler = make_sampler([(1, index % 9, index % 7 + 1) for index in range(50)], 40)
    for step, batch in enumerate(sampler.make_dataset(start=7).take(20), start=7):
        np.testing.assert_array_equal(batch["indices"], sampler.get_batch(step)["indices"])


@given(st.lists(st.text("123", min_size=1, max_size=5), min_size=1, max_size=9))
def test_pad_rows_returns_padded_ids_and_mask(texts):
    sequences = Sequences.from_texts(texts, lambda chunk: tf.strings.unicode_decode(chunk, "UTF-8") - ord("0"), pad=9)
    ids, mask = sequences.pad_rows(np.array([*range(len(texts)), PADDING_INDEX]), 5)
    assert ["".join(map(str, row)) for row in ids] == [text.ljust(5, "9") for text in [*texts, ""]]
    np.testing.assert_array_equal(mask, ids != 9)
