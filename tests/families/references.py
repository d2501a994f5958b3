"""NumPy reference implementations, which read a checkpoint's weights by key."""

import math

import numpy as np

from tests.families.tiny_checkpoints import BERT_VOCABULARY, HEAD_COUNT


def apply_dense(weights, key, x):
    return x @ weights[f"{key}.weight"].T + weights.get(f"{key}.bias", 0)


def standardize_rows(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def apply_layer_norm(weights, key, x):
    return standardize_rows(x) * weights[f"{key}.weight"] + weights[f"{key}.bias"]


def apply_softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def apply_gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))


def apply_tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def compute_attention(query, key, value, scale, bias=0):
    """The concatenated contexts of the heads [T, D], and their weights [heads, T, S]."""
    query, key, value = (np.array(np.split(x, HEAD_COUNT, axis=-1)) for x in (query, key, value))
    attention = apply_softmax(query @ key.transpose(0, 2, 1) * scale + bias)
    return np.hstack(attention @ value), attention


def compute_bert_states(weights, token_ids, segment_ids=0):
    """The last layer's hidden states and attention weights, for one window with its special tokens."""
    indices = {"word": token_ids, "position": np.arange(len(token_ids)), "token_type": segment_ids}
    x = sum(weights[f"embeddings.{table}_embeddings.weight"][rows] for table, rows in indices.items())
    x = apply_layer_norm(weights, "embeddings.LayerNorm", x)
    for block in ("encoder.layer.0", "encoder.layer.1"):
        projections = (apply_dense(weights, f"{block}.attention.self.{name}", x) for name in ("query", "key", "value"))
        context, attention = compute_attention(*projections, scale=0.5)
        x = x + apply_dense(weights, f"{block}.attention.output.dense", context)
        x = apply_layer_norm(weights, f"{block}.attention.output.LayerNorm", x)
        hidden = apply_gelu(apply_dense(weights, f"{block}.intermediate.dense", x))
        x = x + apply_dense(weights, f"{block}.output.dense", hidden)
        x = apply_layer_norm(weights, f"{block}.output.LayerNorm", x)
    return x, attention


def get_bert_ids(tokens):
    return [BERT_VOCABULARY.index(token) for token in tokens.split()]
