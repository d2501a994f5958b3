import itertools

import numpy as np
import pytest
import tensorflow as tf

from training.objectives.likelihood import compute_likelihood_loss
from zoo.common.types import SpecialIds
from zoo.models import ShowAttendTell

PAD, _, START, END = SpecialIds()
SIZES = {"units": 3, "embedding": 2, "attention_units": 2, "dropout": 0.0}


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def build_model_and_source(cell_count, **settings):
    rng = np.random.default_rng(0)
    model = ShowAttendTell(6, **SIZES, **settings)
    model.build({"source": (None, 1, cell_count, 4)})
    for weight in model.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    return model, rng.normal(size=(1, 1, cell_count, 4)).astype("float32")


def make_batch(source, target, batch_size=1):
    return {"source": tf.repeat(source, batch_size, axis=0), "target": tf.constant([target] * batch_size)}


def test_logits_and_penalty_match_paper_equations():
    model, source = build_model_and_source(cell_count=5)
    decoder = model.decoder
    attention = decoder.attention
    cells = source[0, 0]
    target = [4, 5, END]

    def apply_dense(layer, x):
        return x @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)

    h, c = (np.tanh(apply_dense(layer, cells.mean(0))) for layer in (decoder.first_hidden, decoder.first_memory))
    logits = []
    coverage = 0
    for token_id in [START, *target[:-1]]:
        embedding = decoder.lexicon.embeddings.numpy()[token_id] * np.sqrt(2)
        hidden = np.tanh(apply_dense(attention.from_query, h) + apply_dense(attention.from_key, cells))
        exp_scores = np.exp(apply_dense(attention.to_score, hidden))[:, 0]
        alpha = exp_scores / exp_scores.sum()
        z = compute_sigmoid(apply_dense(decoder.gate, h)) * (alpha @ cells)
        gates = (
            apply_dense(decoder.from_word, embedding)
            + apply_dense(decoder.from_context, z)
            + apply_dense(decoder.cell.from_state, h)
        )
        i, f, g, o = np.split(gates, 4)
        c = compute_sigmoid(f + 1) * c + compute_sigmoid(i) * np.tanh(g)
        h = compute_sigmoid(o) * np.tanh(c)
        readout = np.tanh(embedding + apply_dense(decoder.deep_output, np.concatenate([h, z])))
        logits.append(decoder.lexicon.outputs.numpy() @ readout + decoder.lexicon.bias.numpy())
        coverage += alpha

    np.testing.assert_allclose(model(make_batch(source, target))[0], logits, atol=1e-4)
    penalty = compute_likelihood_loss(model, make_batch(source, [*target, PAD]), 0)["doubly_stochastic"]
    np.testing.assert_allclose(penalty, ((1 - coverage) ** 2).sum(), rtol=1e-4)


def test_expected_reinforce_gradient_equals_exact_gradient_for_any_baseline(monkeypatch):
    target = [4, END]
    # The reward is a mean over tokens, so a weight equal to their count makes the objective E[cross-entropy].
    settings = {"reinforce_weight": len(target), "entropy_weight": 0, "doubly_stochastic": 0, "expectation_chance": 0}
    model, source = build_model_and_source(cell_count=3, hard=True, **settings)
    paths = np.array(list(itertools.product(range(3), repeat=len(target))))  # every sequence of sampled cells

    def force_samples(paths):
        positions = iter([paths.T[0], *paths.T])  # Keras runs the first step once before its loop.
        monkeypatch.setattr(
            model.decoder.attention, "sample_positions", lambda _: tf.constant(next(positions)[:, None])
        )

    def compute_gradient(tape, loss):
        gradients = tape.gradient(loss, model.trainable_weights)
        return np.concatenate([tf.convert_to_tensor(gradient).numpy().ravel() for gradient in gradients])

    def estimate_gradient(path, baseline):
        force_samples(path[None])
        model.baseline.assign(baseline)
        with tf.GradientTape() as tape:
            loss = sum(compute_likelihood_loss(model, make_batch(source, target), 0).values())
        return compute_gradient(tape, loss)

    force_samples(paths)
    batch = make_batch(source, target, len(paths))
    with tf.GradientTape() as tape:
        output = model.teacher_force(model.encode(batch["source"]), batch["target"], training=True)
        path_probabilities = tf.reduce_prod(tf.gather(output.weights, paths, batch_dims=2), axis=1)
        logits = model.decoder.lexicon.compute_logits(output.features)
        nll = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["target"], logits), axis=1)
        expected_loss = tf.reduce_sum(path_probabilities * nll)
    exact_gradient = compute_gradient(tape, expected_loss)
    assert float(tf.reduce_sum(path_probabilities)) == pytest.approx(1, abs=1e-5)

    for baseline in (0.0, -3.0):
        estimates = np.stack([estimate_gradient(path, baseline) for path in paths])
        np.testing.assert_allclose(path_probabilities.numpy() @ estimates, exact_gradient, atol=1e-4)


def test_sampling_is_decided_per_batch_and_baseline_averages_reward():
    model, source = build_model_and_source(cell_count=3, hard=True)
    sampled_batch_count = 0
    for _ in range(20):
        previous_baseline = model.baseline.numpy()
        prediction = model.predict_labels(make_batch(source, [4, 5, END], batch_size=8), training=True)
        terms = model.compute_penalties(prediction, training=True)
        sampled = terms["reinforce"].numpy() != 0
        assert sampled.all() or not sampled.any()
        sampled_batch_count += sampled.all()
        assert (terms["entropy_bonus"].numpy() < 0).all()
        expected_baseline = 0.9 * previous_baseline - 0.1 * np.mean(prediction.compute_nll())
        assert model.baseline.numpy() == pytest.approx(expected_baseline, rel=1e-4)
    assert 4 <= sampled_batch_count <= 16


@pytest.mark.parametrize("sampled_decoding", [False, True])
def test_inference_samples_only_with_sampled_decoding(sampled_decoding):
    model, source = build_model_and_source(cell_count=3, hard=True, sampled_decoding=sampled_decoding)
    logits = model(make_batch(source, [4, 5, END], batch_size=50)).numpy()
    assert np.allclose(logits, logits[0], atol=1e-5) != sampled_decoding
