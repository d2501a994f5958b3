"""ModernBERT against a NumPy reference with dense masks. Texts are longer than the local window."""

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

import zoo
from tests.families.references import apply_dense, apply_gelu, apply_softmax, compute_attention, standardize_rows
from tests.families.tiny_checkpoints import (
    HEAD_COUNT,
    WEIGHTS_FILE,
    WIDTH,
)
from tests.families.tiny_modernbert import SPECIAL_IDS, write_modernbert
from zoo.families.frozen_backbones import load_text_backbone
from zoo.families.source import PretrainedSource
from zoo.inference.relevance import compute_relevance


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_modernbert(tmp_path_factory.mktemp("modernbert"))


@pytest.fixture(scope="module")
def backbone(checkpoint):
    return load_text_backbone(PretrainedSource(str(checkpoint.directory)), SPECIAL_IDS)


def apply_norm(weights, key, x):
    return standardize_rows(x) * weights[f"{key}.weight"]


def rotate_heads(x, theta):
    pairs = x.reshape(len(x), HEAD_COUNT, 2, -1)
    angles = np.arange(len(x))[:, None, None] * theta ** -np.linspace(0, 1, pairs.shape[-1], endpoint=False)
    rotated = (pairs[:, :, 0] + 1j * pairs[:, :, 1]) * np.exp(1j * angles)
    return np.stack([rotated.real, rotated.imag], axis=2).reshape(x.shape)


def compute_reference(weights, token_ids):
    """The last states, and each layer's attention weights."""
    x = apply_norm(weights, "embeddings.norm", weights["embeddings.tok_embeddings.weight"][token_ids])
    distances = np.abs(np.arange(len(x)) - np.arange(len(x))[:, None])
    attentions = []
    for block, theta, window in (("layers.0", 400.0, np.inf), ("layers.1", 9.0, 2)):
        normalized = x if block == "layers.0" else apply_norm(weights, f"{block}.attn_norm", x)
        query, key, value = np.split(apply_dense(weights, f"{block}.attn.Wqkv", normalized), 3, axis=1)
        bias = np.where(distances <= window, 0, -np.inf)
        context, attention = compute_attention(rotate_heads(query, theta), rotate_heads(key, theta), value, 0.5, bias)
        attentions.append(attention)
        x = x + apply_dense(weights, f"{block}.attn.Wo", context)
        hidden = apply_dense(weights, f"{block}.mlp.Wi", apply_norm(weights, f"{block}.mlp_norm", x))
        activated, gate = np.split(hidden, 2, axis=1)
        x = x + apply_dense(weights, f"{block}.mlp.Wo", apply_gelu(activated) * gate)
    return apply_norm(weights, "final_norm", x), attentions


def apply_head(weights, x):
    hidden = apply_norm(weights, "head.norm", apply_gelu(apply_dense(weights, "head.dense", x)))
    return apply_dense(weights, "classifier", hidden)


def test_padded_states_and_expanded_attention_match_reference(checkpoint, backbone):
    rows = [list(range(40, 51)), [7, 8, 9, 10, 11]]
    token_ids = tf.ragged.constant(rows).to_tensor(SPECIAL_IDS.pad)
    output = backbone(token_ids, token_ids != SPECIAL_IDS.pad)
    for row, ids in enumerate(rows):
        states, attentions = compute_reference(checkpoint.weights, ids)
        np.testing.assert_allclose(output.hidden_states[-1][row, : len(ids)], states, atol=1e-3)
        for index, expected in enumerate(attentions):
            actual = backbone.expand_attention(output.attentions[index], index, 11)[row, :, : len(ids), : len(ids)]
            np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_largest_tensor_of_local_layer_grows_linearly(backbone):
    def count_max_elements(length):
        specs = (tf.TensorSpec((1, length, WIDTH)), tf.TensorSpec((1, length), tf.bool))
        graph = tf.function(backbone.blocks[1], autograph=False).get_concrete_function(*specs).graph
        return max(tensor.shape.num_elements() or 0 for op in graph.get_operations() for tensor in op.outputs)

    assert count_max_elements(4000) == 4 * count_max_elements(1000) > 0


def test_relevance_of_chunked_layer_equals_that_of_dense_layer(backbone, monkeypatch):
    def trace_relevance():
        output = backbone(tf.range(40, 51)[None], tf.ones((1, 11), bool))
        return compute_relevance(backbone, output, output.hidden_states[-1][:, 3, 0])

    chunked = tf.function(trace_relevance, autograph=False)()
    monkeypatch.setattr("zoo.attention.sliding_window._count_chunks", lambda *_: 1)
    assert chunked.numpy().min() > 0
    np.testing.assert_allclose(chunked, tf.function(trace_relevance, autograph=False)(), atol=1e-5)


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_classifier_matches_reference(checkpoint, copy_checkpoint, pooling):
    config = {"architectures": ["ModernBertForSequenceClassification"], "classifier_pooling": pooling}
    pipeline = zoo.load(copy_checkpoint(checkpoint, config=config)).pipeline
    probabilities = pipeline.classify_texts(tf.constant(["a dog", "[SEP]"]), tf.constant(["cat", ""]))["probabilities"]
    rows = [[259, *b"a", 256, *b"og", 260, *b"cat", 260], [259, *b"[SEP]", 260]]
    for actual, token_ids in zip(probabilities, rows, strict=True):
        states, _ = compute_reference(checkpoint.weights, token_ids)
        logits = apply_head(checkpoint.weights, states[0] if pooling == "cls" else states.mean(axis=0))
        np.testing.assert_allclose(actual, apply_softmax(logits), atol=1e-3)


def test_tagger_matches_reference(checkpoint, copy_checkpoint):
    directory = copy_checkpoint(checkpoint, config={"architectures": ["ModernBertForTokenClassification"]})
    pipeline = zoo.load(directory).pipeline
    inputs = pipeline.preprocessor.encode(tf.constant(["dog dug"]))
    logits, _ = pipeline.model.tag_words(inputs | {"predicate": tf.constant([-1])})
    states, _ = compute_reference(checkpoint.weights, [259, 256, *b"og", 256, *b"ug", 260])
    np.testing.assert_allclose(logits[0], apply_head(checkpoint.weights, states[[1, 4]]), atol=1e-3)


def test_span_extractor_matches_reference(checkpoint, copy_checkpoint):
    directory = copy_checkpoint(checkpoint, config={"architectures": ["ModernBertForQuestionAnswering"]})
    weights = checkpoint.weights | {
        key: checkpoint.weights[key][:2] for key in ("classifier.weight", "classifier.bias")
    }
    save_file(weights, directory / WEIGHTS_FILE)
    token_ids = tf.constant([[259, *b"who", 260, *b"a cat", 260]])
    inputs = {"token_ids": token_ids, "padding_mask": token_ids > 0, "context_start": tf.constant([5])}
    logits = zoo.load(directory).pipeline.model(inputs)
    expected = apply_head(weights, compute_reference(weights, token_ids[0].numpy())[0])
    np.testing.assert_allclose(logits[0, :, 5:-1], expected[5:-1].T, atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mlp_bias": True}, "mlp_bias = True"),
        ({"layer_types": ["full_attention", "chunked_attention"]}, "layer_types = chunked_attention"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_type = yarn"),
    ],
)
def test_unsupported_field_is_rejected(checkpoint, copy_checkpoint, fields, message):
    with pytest.raises(zoo.InputError, match=message):
        _ = PretrainedSource(str(copy_checkpoint(checkpoint, config=fields))).model_config
