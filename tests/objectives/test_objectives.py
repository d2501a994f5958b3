import numpy as np
import pytest
import tensorflow as tf

from training.objectives.likelihood import compute_likelihood_loss
from training.objectives.r_drop import compute_r_drop_loss
from training.objectives.self_critical import compute_self_critical_loss
from zoo.models import Bahdanau, Luong, ShowAttendTell, Transformer

TARGET = tf.constant([[5, 6, 7, 8, 3], [9, 4, 3, 0, 0]])
TEXT_BATCH = {"source": tf.constant([[4, 5, 6, 3], [9, 3, 0, 0]]), "target": TARGET}
IMAGE_BATCH = {"source": tf.random.stateless_normal((1, 2, 2, 4), (0, 0)), "target": TARGET}
MODELS = {
    "transformer": (lambda rate: Transformer(12, 8, 6, heads=2, layers=1, encoder_layers=1, dropout=rate), TEXT_BATCH),
    "bahdanau": (
        lambda rate: Bahdanau(12, units=8, encoder_units=4, embedding=4, maxout_units=4, dropout=rate),
        TEXT_BATCH,
    ),
    "luong": (lambda rate: Luong(12, units=8, embedding=4, dropout=rate), TEXT_BATCH),
    "with_penalty": (lambda rate: ShowAttendTell(12, units=8, embedding=4, dropout=rate), IMAGE_BATCH),
}


def build_model(name, dropout):
    make_model, batch = MODELS[name]
    model = make_model(dropout)
    model(batch)
    return model, batch


def convert_to_floats(terms):
    return {name: float(term) for name, term in terms.items()}


@pytest.mark.parametrize("name", MODELS)
def test_r_drop_without_dropout_matches_likelihood_loss(name):
    model, batch = build_model(name, dropout=0.0)
    actual = compute_r_drop_loss(model, batch, 0.1, alpha=5.0)
    expected = compute_likelihood_loss(model, batch, 0.1) | {"disagreement": 0}
    assert convert_to_floats(actual) == pytest.approx(convert_to_floats(expected), abs=1e-4)


@pytest.mark.parametrize("name", ["bahdanau", "with_penalty"])
def test_recurrent_loop_gradients_match_in_training_and_inference_modes(name):
    model, batch = build_model(name, dropout=0.0)
    weights = [weight.value for weight in model.trainable_weights]

    @tf.function(autograph=False)
    def compute_gradients(training):
        nll = model.predict_labels(batch, training).compute_nll()
        return list(map(tf.convert_to_tensor, tf.gradients(nll, weights)))

    for actual, expected in zip(compute_gradients(True), compute_gradients(False), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_r_drop_disagreement_equals_symmetric_kl_divergence(name, monkeypatch):
    model, batch = build_model(name, dropout=0.3)
    predict_labels = model.predict_labels
    predictions = []

    def record_prediction(_, *args, **kwargs):
        predictions.append(predict_labels(*args, **kwargs))
        return predictions[0]

    monkeypatch.setattr(type(model), "predict_labels", record_prediction)
    disagreement = compute_r_drop_loss(model, batch, 0.1, alpha=3.0)["disagreement"]
    log_p, log_q = np.split(tf.nn.log_softmax(predictions[0].logits).numpy(), 2)
    divergences = (np.exp(log_p) * (log_p - log_q) + np.exp(log_q) * (log_q - log_p)).sum(-1)[TARGET.numpy() > 0]
    assert 1e-5 < float(disagreement) == pytest.approx(3.0 * divergences.sum() / 2 / 2, rel=1e-3)


def test_self_critical_loss_applies_advantage_only_to_likelihood():
    model, batch = build_model("with_penalty", dropout=0.0)
    terms = compute_self_critical_loss(model, batch | {"reward": tf.constant([[1.0, 3.0]])})
    low_reward_nll, high_reward_nll = np.sum(model.predict_labels(batch).compute_nll(), axis=1)
    penalty = float(compute_likelihood_loss(model, batch, 0)["doubly_stochastic"])
    expected = {"policy": high_reward_nll - low_reward_nll, "doubly_stochastic": penalty}
    assert convert_to_floats(terms) == pytest.approx(expected)
