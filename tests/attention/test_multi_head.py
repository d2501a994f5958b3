import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from zoo.attention import MultiHeadAttention


def sample_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


@given(heads=st.sampled_from([1, 2, 4]), length=st.integers(2, 4), causal=st.booleans())
def test_multi_head_attention_matches_keras(heads, length, causal):
    query, values, keys = (sample_normal(2, length, width) for width in (8, 6, 3))
    mask = np.arange(length) < np.array([[length], [1]])
    layer = MultiHeadAttention(heads)
    keras_layer = keras.layers.MultiHeadAttention(heads, 8 // heads, use_bias=False)
    result = layer(query, values, keys, mask=mask, causal=causal)
    keras_layer(query, values, keys)
    projections = (layer.from_query, layer.from_key, layer.from_value, layer.to_output)
    kernels = zip(projections, keras_layer.weights, strict=True)
    keras_layer.set_weights([projection.get_weights()[0].reshape(kernel.shape) for projection, kernel in kernels])
    expected = keras_layer(
        query, values, keys, attention_mask=mask[:, None], use_causal_mask=causal, return_attention_scores=True
    )
    for tensor, reference in zip(result[:2], expected, strict=True):
        np.testing.assert_allclose(ops.convert_to_numpy(tensor), ops.convert_to_numpy(reference), atol=5e-3)


def test_causal_queries_align_with_last_cached_positions():
    layer = MultiHeadAttention(2)
    words = ops.convert_to_tensor(sample_normal(2, 5, 4))
    full_context = layer(words, words, causal=True).context
    cache = {"projected_keys": layer.project_keys(words), "projected_values": layer.project_values(words)}
    last_context = layer(words[:, 3:], None, causal=True, **cache).context
    np.testing.assert_allclose(ops.convert_to_numpy(last_context), ops.convert_to_numpy(full_context)[:, 3:], atol=1e-5)


def test_width_not_divisible_by_heads_raises():
    with pytest.raises(ValueError, match="width 4 is not divisible by heads=3"):
        MultiHeadAttention(3)(sample_normal(1, 2, 4), sample_normal(1, 2, 4))
