"""The recurrences against Keras's layers, and each decoder against its paper."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from zoo.common.types import SpecialIds
from zoo.layers.text_encoders import Recurrence
from zoo.models import Bahdanau, Luong

_, _, START, END = SpecialIds()
RNG = np.random.default_rng(0)
SOURCE = np.array([[4, 5, 6, END]], "int32")
TARGET = np.array([[7, 5, END]], "int32")


def randomize_weights(layer):
    layer.set_weights([RNG.normal(0, 0.7, weight.shape) for weight in layer.weights])
    return layer


def apply_dense(layer, x):
    return x @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)


def compute_softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def build_and_encode(model):
    model.build({"source": (None, None)})
    return randomize_weights(model), model.encode(SOURCE).values.numpy()[0], model.decoder


def step_cell(cell, projected_input, state):
    return [
        part.numpy()[0] for part in cell(projected_input[None], tuple(tf.constant(x[None], "float32") for x in state))
    ]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_recurrence_matches_keras_on_unpadded_sequences(cell, backward):
    recurrence = Recurrence(cell, 3, backward)
    inputs = RNG.normal(size=(2, 5, 4)).astype("float32")
    lengths = [5, 2]
    mask = tf.sequence_mask(lengths, inputs.shape[1])
    recurrence(inputs, mask)
    outputs, last = randomize_weights(recurrence)(inputs, mask)
    kernel, bias = recurrence.from_input.get_weights()
    recurrent = np.concatenate(recurrence.cell.get_weights(), axis=1)
    options = {"return_sequences": True, "return_state": True, "go_backwards": backward}
    if cell == "gru":  # Keras's update gate is one minus the paper's
        keras_layer = keras.layers.GRU(3, reset_after=False, **options)
        sign = np.repeat([-1, 1, 1], 3)
        weights = [kernel * sign, recurrent * sign, bias * sign]
    else:
        keras_layer = keras.layers.LSTM(3, **options)
        weights = [kernel, recurrent, bias + np.repeat([0, 1, 0, 0], 3)]
    keras_layer.build(inputs.shape)
    keras_layer.set_weights(weights)
    for row, length in enumerate(lengths):
        expected, *expected_last = keras_layer(inputs[row : row + 1, :length])
        np.testing.assert_allclose(outputs[row, :length], expected[0, :: -1 if backward else 1], atol=1e-5)
        np.testing.assert_allclose([part[row] for part in last], [part[0] for part in expected_last], atol=1e-5)


def test_bahdanau_matches_paper_equations():
    model, encoder_states, decoder = build_and_encode(Bahdanau(8, 3, 4, 2, 5, 2))
    attention = decoder.attention
    table = decoder.lexicon.embeddings.numpy()
    logits = []
    state = np.tanh(apply_dense(decoder.first_state.from_summary, encoder_states[0, 2:]))  # backward h_1
    for token_id in [START, *TARGET[0, :-1]]:
        embedding = table[token_id] * np.sqrt(2)
        hidden = np.tanh(apply_dense(attention.from_query, state) + apply_dense(attention.from_key, encoder_states))
        context = compute_softmax(apply_dense(attention.to_score, hidden)[:, 0]) @ encoder_states
        pairs = apply_dense(decoder.to_pairs, np.concatenate([state, context, embedding]))
        logits.append(table @ pairs.reshape(2, -1).max(0) + decoder.lexicon.bias.numpy())
        projected_input = apply_dense(decoder.from_word, embedding) + apply_dense(decoder.from_context, context)
        [state] = step_cell(decoder.cell, projected_input, [state])
    np.testing.assert_allclose(model({"source": SOURCE, "target": TARGET})[0], logits, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [0.25] * 4), ({"score": "none", "encoder": "forward"}, [0, 0, 0, 1])],
    ids=["rnnsearch", "rnnencdec"],
)
def test_initial_attention_is_uniform_or_selects_last_state(settings, expected):
    model = Bahdanau(8, 3, 4, 2, 5, 2, **settings)
    model.build({"source": (None, None)})
    np.testing.assert_allclose(model.teacher_force(model.encode(SOURCE), TARGET).weights[0], [expected] * 3)


def test_luong_matches_paper_equations():
    model, encoder_states, decoder = build_and_encode(
        Luong(8, units=4, embedding=2, encoder="reversed", first_state="copied")
    )
    table = decoder.lexicon.embeddings.numpy()
    logits = []
    attentional = np.zeros(2)
    state = np.split(model.encode(SOURCE).summary.numpy()[0], 2)
    np.testing.assert_allclose(state[0], encoder_states[0])  # A reversed encoder ends at the first token.
    for token_id in [START, *TARGET[0, :-1]]:
        projected_input = apply_dense(decoder.from_word, table[token_id] * np.sqrt(2)) + apply_dense(
            decoder.from_attentional, attentional
        )
        state = step_cell(decoder.cells[0], projected_input, state)
        context = compute_softmax(apply_dense(decoder.attention.from_key, encoder_states) @ state[0]) @ encoder_states
        attentional = np.tanh(apply_dense(decoder.to_attentional, np.concatenate([context, state[0]])))
        logits.append(table @ attentional + decoder.lexicon.bias.numpy())
    np.testing.assert_allclose(model({"source": SOURCE, "target": TARGET})[0], logits, atol=1e-4)
