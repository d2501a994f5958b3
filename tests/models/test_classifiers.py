"""Each classifier against a NumPy implementation of its paper's equations."""

import numpy as np
import pytest
import tensorflow as tf

from zoo.models import Decomposable, SelfAttentive

WORDS = np.array([[4, 5, 6, 7, 8], [9, 4, 5, 0, 0]], "int32")
BATCH = {"words": WORDS, "spelling": WORDS[..., None], "segment_ids": np.array([[0, 0, 0, 1, 1], [0, 1, 1, 0, 0]])}
BATCH = {name: tf.constant(x) for name, x in BATCH.items()}


def build_with_random_weights(model):
    model(BATCH)
    model.set_weights([np.random.default_rng(0).normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    return model


def compute_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def embed_second_row(model):
    """The input vectors of the second row's three words."""
    x = model.words(BATCH["words"], BATCH["spelling"]).numpy()[1, :3]
    return x + np.array([[0], [1], [1]], "float32") * model.segment_embedding.numpy()


def test_self_attentive_logits_and_penalty_match_equations():
    model = build_with_random_weights(
        SelfAttentive(3, 10, embedding=4, units=6, attention_units=5, hops=2, penalty=0.5)
    )
    h = model.recurrences(tf.constant(embed_second_row(model)[None]), tf.ones((1, 3), bool)).values[0].numpy()
    w1, b, w2 = (x.numpy() for x in (*model.pooling.from_value.weights, model.pooling.queries))
    a = compute_softmax(w2 @ np.tanh(h @ w1 + b).T)
    prediction = model.predict_labels(BATCH)
    np.testing.assert_allclose(prediction.logits[1], model.to_labels(model.hidden((a @ h).reshape(1, -1))), atol=1e-4)
    penalty = model.compute_penalties(prediction, training=True)["redundancy"][1]
    assert float(penalty) == pytest.approx(0.5 * np.linalg.norm(a @ a.T - np.eye(2)) ** 2, abs=1e-4)


def test_decomposable_logits_and_attention_match_equations():
    model = build_with_random_weights(Decomposable(3, 10, embedding=4, units=6, differences=False))
    a, b = np.split(model.from_word(embed_second_row(model)).numpy(), [1])
    e = model.attend(a).numpy() @ model.attend(b).numpy().T
    v1, v2 = (
        model.compare(np.hstack(pair)).numpy().sum(0)
        for pair in ((a, compute_softmax(e) @ b), (b, compute_softmax(e.T) @ a))
    )
    logits, pooled = model.classify_batch(BATCH)
    np.testing.assert_allclose(logits[1:], model.to_labels(model.hidden(np.hstack([v1, v2])[None])), atol=1e-3)
    np.testing.assert_allclose(pooled.between[1, :1, 1:3], compute_softmax(e), atol=1e-4)
