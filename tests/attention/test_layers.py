"""Every attention layer against its equation. Nothing here needs TensorFlow, so any Keras backend can run it."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from zoo.attention import (
    AdditiveAttention,
    AttentionPooling,
    DotAttention,
    GeneralAttention,
    HardAttention,
    LocalMAttention,
    LocalPAttention,
    LocationAttention,
    LocationAwareAttention,
    MultiHeadAttention,
    ScaledDotAttention,
)

WIDTH = 4


def to_numpy(tensor):
    return ops.convert_to_numpy(ops.cast(tensor, "float32"))


def compute_additive_score(layer, q, k):
    w, u, v = (to_numpy(part.kernel) for part in (layer.from_query, layer.from_key, layer.to_score))
    return v[:, 0] @ np.tanh(q @ w + k @ u + to_numpy(layer.from_key.bias))


SCORES = {
    "dot": (DotAttention, lambda layer, q, k: q @ k),
    "scaled_dot": (ScaledDotAttention, lambda layer, q, k: q @ k / np.sqrt(WIDTH)),
    "general": (GeneralAttention, lambda layer, q, k: q @ to_numpy(layer.from_key.kernel).T @ k),
    "additive": (lambda **options: AdditiveAttention(5, **options), compute_additive_score),
}
LAYERS = {
    **{name: make_layer for name, (make_layer, _) in SCORES.items()},
    "smooth": lambda: AdditiveAttention(5, normaliser="smooth"),
    "location": lambda: LocationAttention(9),
    "local_m": lambda: LocalMAttention(AdditiveAttention(5), window=1),
    "local_p": lambda: LocalPAttention(GeneralAttention(), window=8),
    "hard": lambda: HardAttention(GeneralAttention(), seed=1),
    "multi_head": lambda: MultiHeadAttention(2, dropout=0.1),
}
parametrize_layers = pytest.mark.parametrize("make_layer", LAYERS.values(), ids=LAYERS)


def make_inputs(seed=0, batch_size=2, query_count=3, key_count=5):
    """A query, values, keys and a padding mask."""
    rng = np.random.default_rng(seed)
    query = rng.normal(size=(batch_size, query_count, WIDTH)).astype("float32")
    values = rng.normal(size=(batch_size, key_count, 6)).astype("float32")
    keys = rng.normal(size=(batch_size, key_count, WIDTH)).astype("float32")
    return query, values, keys, np.arange(key_count) < rng.integers(1, key_count + 1, (batch_size, 1))


@pytest.mark.parametrize("normaliser", ["softmax", "smooth"])
@pytest.mark.parametrize("name", SCORES)
@given(seed=st.integers(0, 99), sizes=st.tuples(*[st.integers(1, 4)] * 3))
def test_attention_matches_equation(name, normaliser, seed, sizes):
    make_layer, score = SCORES[name]
    layer = make_layer(normaliser=normaliser)
    query, values, keys, mask = make_inputs(seed, *sizes)
    layer(query, values, keys)
    layer.set_weights([np.random.default_rng(seed).normal(size=weight.shape) for weight in layer.weights])

    scores = np.array([[[score(layer, q, k) for k in ks] for q in qs] for qs, ks in zip(query, keys, strict=True)])
    unnormalized = np.exp(scores) if normaliser == "softmax" else 1 / (1 + np.exp(-scores - to_numpy(layer.bias)))
    weights = unnormalized * mask[:, None] / (unnormalized * mask[:, None]).sum(-1, keepdims=True)

    result = layer(query, values, keys, mask=mask)
    np.testing.assert_allclose(to_numpy(result.weights), weights, atol=2e-3)
    np.testing.assert_allclose(to_numpy(result.context), weights @ values, atol=5e-3)
    assert not to_numpy(result.log_prob).any()


@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: LocalMAttention(layer, window=9)])
def test_location_aware_attention_from_config_matches_equation(wrap):
    query, values, keys, mask = make_inputs()
    previous = np.random.default_rng(1).dirichlet(np.ones(5), (2, 3)).astype("float32")
    layer = wrap(LocationAwareAttention.from_config(LocationAwareAttention(7, filters=3, reach=2).get_config()))
    weights = to_numpy(layer(query, values, keys, mask=mask, previous=previous).weights)
    inner = getattr(layer, "attention", layer)
    w, u, v, f, location_kernel = (
        to_numpy(part.kernel)
        for part in (inner.from_query, inner.from_key, inner.to_score, inner.convolution, inner.from_location)
    )
    assert f.shape == (5, 3)
    for b, t in np.ndindex(2, 3):
        location = np.stack([np.correlate(previous[b, t], row, "same") for row in f.T], axis=1)
        unnormalized = np.exp(np.tanh(query[b, t] @ w + keys[b] @ u + location @ location_kernel) @ v[:, 0]) * mask[b]
        np.testing.assert_allclose(weights[b, t], unnormalized / unnormalized.sum(), atol=2e-3)


@parametrize_layers
def test_precomputed_keys_give_same_context(make_layer):
    layer = make_layer()
    query, values, keys, mask = make_inputs()
    direct = layer(query, values, keys, mask=mask)
    precomputed = layer(query, values, mask=mask, projected_keys=layer.project_keys(ops.convert_to_tensor(keys)))
    np.testing.assert_allclose(to_numpy(precomputed.context), to_numpy(direct.context), atol=1e-6)


@parametrize_layers
def test_padding_does_not_change_context(make_layer):
    layer = make_layer()
    query, values, keys, mask = make_inputs()
    padded_values, padded_keys = (np.pad(x, ((0, 0), (0, 3), (0, 0)), constant_values=9) for x in (values, keys))
    padded = layer(query, padded_values, padded_keys, mask=np.pad(mask, ((0, 0), (0, 3))))
    np.testing.assert_allclose(
        to_numpy(padded.context), to_numpy(layer(query, values, keys, mask=mask).context), atol=1e-5
    )


@parametrize_layers
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_is_close_and_normalizes_in_float32(make_layer, precision, set_dtype_policy):
    float32_layer = make_layer()
    query, values, keys, mask = make_inputs()
    expected = float32_layer(query, values, keys, mask=mask)
    set_dtype_policy(precision)
    layer = make_layer()
    layer(query, values, keys)
    layer.set_weights(float32_layer.get_weights())
    result = layer(query, values, keys, mask=mask)
    dtypes = [keras.backend.standardize_dtype(x.dtype) for x in result]
    assert dtypes == [precision.removeprefix("mixed_"), "float32", "float32"]
    np.testing.assert_allclose(to_numpy(result.context), to_numpy(expected.context), atol=0.06)


def make_functional_model(layer, **options):
    query, values, keys = (keras.Input((None, width)) for width in (WIDTH, 6, WIDTH))
    mask = keras.Input((None,), dtype="bool")
    scaled = keras.layers.Dense(WIDTH, kernel_initializer="identity")(query)
    return keras.Model([query, values, keys, mask], layer(scaled, values, keys, mask=mask, **options).context)


@parametrize_layers
def test_layer_round_trips_through_keras_file(make_layer, tmp_path):
    model = make_functional_model(make_layer())
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(to_numpy(loaded(list(make_inputs()))), to_numpy(model(list(make_inputs()))), atol=1e-6)


@parametrize_layers
@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_fully_masked_row_has_zero_context_and_trains_without_nan(make_layer, precision, set_dtype_policy):
    set_dtype_policy(precision)
    model = make_functional_model(make_layer())
    query, values, keys, mask = make_inputs()
    mask[0] = False
    assert not to_numpy(model([query, values, keys, mask], training=True))[0].any()
    model.compile(keras.optimizers.SGD(), "mse", auto_scale_loss=False)
    model.train_on_batch([query, values, keys, mask], np.ones((2, 3, model.output_shape[-1]), "float32"))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize("normaliser", ["softmax", "smooth"])
def test_padding_has_zero_weight_with_scores_near_float16_minimum(normaliser, set_dtype_policy):
    set_dtype_policy("mixed_float16")
    query = np.full((1, 1, 1), -240, "float32")
    keys = np.array([[[250], [250], [0]]], "float32")
    result = DotAttention(normaliser)(query, keys, mask=np.array([[True, True, False]]))
    np.testing.assert_allclose(to_numpy(result.weights), [[[0.5, 0.5, 0]]], atol=1e-6)


def test_keras_mask_on_values_is_applied():
    values = keras.layers.Embedding(9, WIDTH, mask_zero=True)(np.array([[4, 5, 0]]))
    weights = to_numpy(DotAttention()(ops.ones((1, 1, WIDTH)), values).weights)
    assert weights[0, 0, 2] == 0
    assert weights.sum() == pytest.approx(1)


def test_hard_attention_sample_frequencies_match_weights():
    weights = np.array([0.1, 0.6, 0.3, 0.0], "float32")
    keys = np.log(weights + 1e-3).reshape(1, 4, 1)
    values = np.eye(4, dtype="float32")[None]
    layer = HardAttention(DotAttention(), seed=0)
    result = layer(np.ones((1, 5000, 1), "float32"), values, keys, mask=weights[None] > 0, training=True)
    samples = to_numpy(result.context)[0]
    assert set(samples.ravel()) == {0, 1}
    assert not samples[:, 3].any()
    np.testing.assert_allclose(samples.mean(0), weights, atol=0.02)
    np.testing.assert_allclose(np.exp(to_numpy(result.log_prob)[0]), samples @ weights, atol=5e-3)


def compute_masked_softmax(scores, attention_mask):
    unnormalized = np.exp(scores) * attention_mask
    return unnormalized / unnormalized.sum(-1, keepdims=True)


def test_location_attention_ignores_keys_and_enforces_max_length():
    layer = LocationAttention(7)
    query, values, keys, mask = make_inputs()
    weights = to_numpy(layer(query, values, keys, mask=mask).weights)
    np.testing.assert_allclose(
        weights, compute_masked_softmax(query @ to_numpy(layer.kernel)[:, :5], mask[:, None]), atol=2e-3
    )
    with pytest.raises(ValueError, match="max_length is 7"):
        layer(*make_inputs(key_count=8)[:3])


@given(seed=st.integers(0, 99), window=st.integers(1, 3))
def test_local_m_centers_on_target_position_clamped_to_source_length(seed, window):
    query, values, keys, mask = make_inputs(seed, query_count=9, key_count=7)
    center = np.minimum(np.arange(9), mask.sum(1, keepdims=True) - 1)
    attention_mask = mask[:, None] & (np.abs(np.arange(7) - center[..., None]) <= window)
    layer = LocalMAttention(DotAttention(), window)
    for wrapped in (layer, HardAttention(layer)):
        weights = to_numpy(wrapped(query, values, keys, mask=mask).weights)
        np.testing.assert_allclose(
            weights, compute_masked_softmax(query @ keys.swapaxes(1, 2), attention_mask), atol=2e-3
        )


@given(seed=st.integers(0, 99), window=st.integers(1, 3))
def test_local_p_equals_windowed_softmax_times_gaussian(seed, window):
    layer = LocalPAttention(DotAttention(), window)
    query, values, keys, mask = make_inputs(seed, key_count=9)
    weights = to_numpy(layer(query, values, keys, mask=mask).weights)
    logit = np.tanh(query @ to_numpy(layer.from_query.kernel)) @ to_numpy(layer.to_centre.kernel)
    distance = np.arange(9) - mask.sum(1)[:, None, None] / (1 + np.exp(-logit))
    window_weights = compute_masked_softmax(query @ keys.swapaxes(1, 2), mask[:, None] & (np.abs(distance) <= window))
    np.testing.assert_allclose(weights, window_weights * np.exp(-(distance**2) / (2 * (window / 2) ** 2)), atol=2e-3)


@parametrize_layers
def test_keras_masks_propagate_through_stacked_layers(make_layer):
    ids = keras.Input((None,), dtype="int32")
    words = keras.layers.Embedding(9, WIDTH, mask_zero=True)(ids)
    first = make_layer()(words, words, mask=ops.ones_like(ids, "bool")).context
    model = keras.Model(
        ids, [DotAttention()(first, first).weights, DotAttention()(first, ops.tanh(words), first).weights]
    )
    for predict in (model, model.predict_on_batch):
        for weights in predict(np.array([[4, 5, 0, 0], [1, 2, 3, 0]])):
            assert not to_numpy(weights)[0, :, 2:].any()
            assert to_numpy(weights)[1, :, :3].all()


@parametrize_layers
def test_rank_2_query_matches_length_1_query(make_layer):
    layer = make_layer()
    query, values, keys, mask = make_inputs(batch_size=5, query_count=1)
    single = layer(query[:, 0], values, keys, mask=mask)
    with_time_axis = layer(query, values, keys, mask=mask)
    np.testing.assert_allclose(to_numpy(single.context), to_numpy(with_time_axis.context)[:, 0], atol=1e-6)
    np.testing.assert_allclose(to_numpy(single.weights), to_numpy(with_time_axis.weights)[..., 0, :], atol=1e-6)


@pytest.mark.parametrize("batch_size", [2, 3])
@pytest.mark.parametrize("wrap", [HardAttention, LocalMAttention, LocalPAttention])
def test_wrapped_multi_head_attention_processes_rows_independently(wrap, batch_size):
    layer = wrap(MultiHeadAttention(2))
    tensors = make_inputs(batch_size=batch_size)[:3]
    expected = [to_numpy(layer(*(x[row : row + 1] for x in tensors)).context)[0] for row in range(batch_size)]
    np.testing.assert_allclose(to_numpy(layer(*tensors).context), expected, atol=2e-3)
    output = layer(*tensors, training=True)
    assert output.context.shape == (batch_size, 3, WIDTH)
    assert output.log_prob.shape == (batch_size, 3)


def test_hard_attention_learns_alignment_with_fit():
    rng = np.random.default_rng(0)
    target_one_hot = np.eye(4, dtype="float32")[rng.integers(4, size=256)]
    numbers = rng.normal(size=(256, 4))
    keys = keras.Input((4, 1))
    values = keras.Input((4, 1))
    output = HardAttention(GeneralAttention(), seed=0)(ops.ones_like(keys[:, 0]), values, keys)
    model = keras.Model([keys, values], output.context)
    model.compile(keras.optimizers.Adam(0.2), "mse")
    data = [target_one_hot[..., None], numbers[..., None]]
    model.fit(data, (target_one_hot * numbers).sum(1), epochs=5, verbose=0)
    assert (to_numpy(keras.Model([keys, values], output.weights)(data)) * target_one_hot).sum(1).mean() > 0.8


def test_pooling_matches_equation_ignores_padding_and_accepts_grids():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 6, 4)).astype("float32")
    mask = np.arange(6) < np.array([[6], [2]])
    layer = AttentionPooling(units=5, hops=3)
    context, weights, _ = map(keras.ops.convert_to_numpy, layer(values, mask=mask))
    queries, kernel, bias = layer.get_weights()
    unnormalized = np.exp(queries @ np.tanh(values @ kernel + bias).transpose(0, 2, 1)) * mask[:, None]
    np.testing.assert_allclose(weights, unnormalized / unnormalized.sum(-1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(context, weights @ values, atol=1e-5)
    assert [tuple(x.shape) for x in AttentionPooling()(values.reshape(2, 2, 3, 4))] == [(2, 4), (2, 2, 3), (2,)]


def test_dropout_affects_context_only_in_training():
    query = np.zeros((1, 50, 2), "float32")
    values = np.eye(8, dtype="float32")[None]
    layer = AdditiveAttention(4, dropout=0.5)
    context, weights, _ = map(keras.ops.convert_to_numpy, layer(query, values, training=True))
    assert np.mean(context == 0) == pytest.approx(0.5, abs=0.1)
    assert weights.min() > 0
    np.testing.assert_allclose(context[context > 0], 2 * weights[context > 0], atol=1e-6)
    np.testing.assert_allclose(layer([query, values]).context, weights, atol=1e-6)
    assert type(layer).from_config(layer.get_config()).dropout.rate == 0.5


def test_keras_argument_error_names_replacement():
    x = np.ones((1, 2, 4), "float32")
    with pytest.raises(TypeError, match=r"Use heads.*Use head_size"):
        MultiHeadAttention(num_heads=2, key_dim=4)
    with pytest.raises(ValueError, match="head_size"):
        MultiHeadAttention(2, 16)
    with pytest.raises(TypeError, match="causal=True"):
        MultiHeadAttention(3, head_size=5)(x, x, use_causal_mask=True)
