from itertools import combinations

import numpy as np
import pytest
import tensorflow as tf

from zoo.generation.context import prefill_decoder
from zoo.generation.kv_cache import KVCache
from zoo.layers.spec_augment import SpecAugment
from zoo.models import Chorowski

RNG = np.random.default_rng(0)
SOURCE = RNG.normal(size=(3, 14, 5)).astype("float32")
MASK = np.arange(14) < np.array([[14], [9], [0]])
TARGET = np.array([[5, 5, 6, 3], [4, 3, 0, 0], [0, 0, 0, 0]], "int32")


@pytest.fixture(scope="module")
def model():
    model = Chorowski(8, stride=2, units=8, encoder_units=6, encoder_layers=1, embedding=4, attention_units=5)
    model({"source": SOURCE, "target": TARGET})
    return model


def predict_batch(model, source=SOURCE, mask=MASK, target=TARGET):
    return model.predict_labels({"source": tf.constant(source), "source_mask": tf.constant(mask), "target": target})


def compute_ctc_losses(model, prediction):
    return model.compute_penalties(prediction, training=False)["ctc"].numpy()


def test_chorowski_ignores_padding_and_gain_and_empty_row_has_zero_ctc_loss(model):
    batched = predict_batch(model)
    log_gain = np.float32([3, 1, 0, 2, 5])
    single = predict_batch(model, SOURCE[1:2, :9] + log_gain, MASK[1:2, :9], TARGET[1:2, :2])
    np.testing.assert_allclose(batched.logits[1, :2], single.logits[0], atol=1e-4)
    expected_losses = [compute_ctc_losses(model, single)[0], 0]
    np.testing.assert_allclose(compute_ctc_losses(model, batched)[1:], expected_losses, atol=1e-4)


def test_ctc_loss_sums_all_alignments_without_end_token(model):
    prediction = predict_batch(model)
    frames = tf.nn.softmax(model.compute_ctc_logits(prediction.memory))[1, :5].numpy()
    blank, token = frames[:, [0, 4]].T
    probability = sum(
        blank[:start].prod() * token[start:end].prod() * blank[end:].prod() for start, end in combinations(range(6), 2)
    )
    assert compute_ctc_losses(model, prediction)[1] == pytest.approx(-np.log(probability), abs=1e-3)


def test_decode_step_passes_previous_alignments_like_teacher_forcing(model):
    prediction = predict_batch(model)
    previous_ids = tf.pad(TARGET, ((0, 0), (1, 0)), constant_values=model.special_ids.start)
    context = prefill_decoder(model.decoder, model.make_prompt(prediction.memory), prediction.memory)
    state = context.state
    for step in range(4):
        cache = KVCache([], index=step, first_slot=0, slots=tf.zeros((3, step + 1), tf.int32))
        logits, state = context.decode_step(previous_ids[:, step], state, context.memory, cache)
        np.testing.assert_allclose(logits, prediction.logits[:, step], atol=1e-4)
        np.testing.assert_allclose(state.previous_alignments["previous"], prediction.attention[:, step], atol=1e-5)


def test_spec_augment_masks_at_most_max_fraction_of_unpadded_length():
    layer = SpecAugment(max_mask_fraction=0.2, max_warp=0.1)
    ones = tf.ones((50, 200, 40))
    padding_mask = tf.sequence_mask([100] * 50, 200)
    assert np.all(layer(ones, padding_mask) == 1)
    is_masked = layer(ones, padding_mask, training=True).numpy() == 0
    masked_bands = is_masked.all(axis=1)
    masked_frames = is_masked.all(axis=2)
    assert 8 < masked_bands.sum(axis=1).max() <= 16
    assert 10 < masked_frames.sum(axis=1).max() <= 20
    assert not masked_frames[:, 100:].any()
