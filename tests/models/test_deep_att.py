from itertools import product

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from training.objectives.likelihood import compute_likelihood_terms
from training.tasks.tagging.metrics import compute_role_scores
from zoo.common.types import NO_PREDICATE
from zoo.generation.viterbi import decode_valid_tags
from zoo.models import DeepAtt

TAGS = ["O", "B-A", "I-A", "B-V", "I-V"]
BATCH = {
    "words": np.array([[2, 3, 4, 5], [6, 1, 0, 0]], "int32"),
    "spelling": np.arange(16, dtype="int32").reshape(2, 4, 2),
    "predicate": np.array([2, 0], "int32"),
}
TAG_IDS = np.array([[1, 2, 3, 0], [3, 1, 0, 0]], "int32")


def build_model(sublayer="convolutional", **settings):
    model = DeepAtt(8, len(TAGS), 6, 2, layers=1, heads=2, sublayer=sublayer, feed_forward=5, **settings)
    model(BATCH)
    return model


@pytest.mark.parametrize("sublayer", ["feed_forward", "recurrent", "convolutional"])
def test_deep_att_ignores_padding_uses_predicate_and_supports_mixed_precision(sublayer, set_dtype_policy):
    model = build_model(sublayer)
    single = {"words": BATCH["words"][1:, :2], "spelling": BATCH["spelling"][1:, :2], "predicate": np.array([0])}
    np.testing.assert_allclose(model(BATCH)[1, :2], model(single)[0], atol=1e-4)
    assert not np.allclose(model(single), model({**single, "predicate": np.array([1])}), atol=1e-2)
    set_dtype_policy("mixed_float16")
    mixed_model = build_model(sublayer)
    mixed_model.set_weights(model.get_weights())
    np.testing.assert_allclose(mixed_model(BATCH), model(BATCH), atol=0.05)


@pytest.mark.parametrize("predicate", [NO_PREDICATE, 0, 1, 2])
def test_towards_predicate_restricts_attention_in_alternate_layers(predicate):
    model = DeepAtt(8, len(TAGS), 6, 2, layers=3, heads=2, towards_predicate=True)
    words = {"words": [[2, 3, 4, 0]], "spelling": BATCH["spelling"][:1], "predicate": [predicate]}
    inputs = {name: tf.constant(value) for name, value in words.items()}
    model(inputs)
    attention = model.tag_words(inputs)[1][0].numpy()
    for layer, word in product(range(3), range(3)):
        first, last = sorted((word, predicate)) if layer == 1 and predicate != NO_PREDICATE else (0, 2)
        assert np.flatnonzero(attention[layer, 0, word]).tolist() == list(range(first, last + 1))


def test_hidden_kernels_exclude_output_layer():
    model = build_model()
    kernels = model.get_hidden_kernels()
    assert len(kernels) == 5
    assert all(kernel is not model.to_tags.kernel for kernel in kernels)


def test_loss_equals_smoothed_cross_entropy_without_padding():
    model = build_model()
    prediction = model.predict_labels(tf.nest.map_structure(tf.constant, {**BATCH, "tags": TAG_IDS}))
    terms = compute_likelihood_terms(model, prediction, 0.2)
    expected_losses = keras.losses.categorical_crossentropy(tf.one_hot(TAG_IDS, len(TAGS)), model(BATCH), True, 0.2)
    np.testing.assert_allclose(sum(terms.values()), np.sum(expected_losses * (BATCH["words"] > 0)), atol=1e-4)


@given(seed=st.integers(0, 999), length=st.integers(1, 4))
def test_viterbi_matches_brute_force(seed, length):
    logits = np.random.default_rng(seed).normal(size=(1, 4, len(TAGS))).astype("float32")

    def is_valid(ids):
        tags = [TAGS[i] for i in ids]
        return all(
            tag[0] != "I" or previous_tag[2:] == tag[2:] for previous_tag, tag in zip(["O", *tags], tags, strict=False)
        )

    candidates = filter(is_valid, product(range(len(TAGS)), repeat=length))
    best = max(candidates, key=lambda ids: logits[0, range(length), ids].sum())
    assert tuple(decode_valid_tags(logits, tf.range(4)[None] < length, TAGS)[0, :length]) == best


@pytest.mark.parametrize(
    ("predicted", "expected", "precision", "recall"),
    [
        ("B-A0 B-V B-A1 I-A1", "B-A0 B-V B-A1 O", 50, 50),  # Only an exact span match counts.
        ("B-V B-V O B-A1", "B-A0 B-V B-C-V B-A1", 100, 50),  # Verb spans are not scored.
        ("B-A1 B-V O B-A0", "B-A1 B-V B-C-A1 B-A0", 50, 50),  # A partial discontinuous argument is incorrect.
        ("B-A1 B-V B-C-A1 B-R-A1", "B-A1 B-V B-C-A1 O", 50, 100),  # A discontinuous argument counts once.
        ("O B-V B-C-A1 O", "O B-V B-A1 O", 100, 100),  # A continuation without a preceding span is an argument.
    ],
)
def test_role_scores_follow_conll_2005(predicted, expected, precision, recall):
    scores = compute_role_scores([predicted.split()], [expected.split()])
    assert (scores["precision"], scores["recall"]) == (precision, recall)
    assert scores["f1"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert scores["roles"]["A1"]["count"] == 1
    assert "V" not in scores["roles"]
