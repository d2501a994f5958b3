"""Small functions in ONNX Runtime, against TensorFlow or NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from zoo.attention import MultiHeadAttention
from zoo.inference.onnx_sessions import WEIGHTS_FILE
from zoo.layers.activations import get_activation
from zoo.layers.norm import LayerNorm
from zoo.runtimes.onnx.converter import convert_function
from zoo.runtimes.onnx.graph_builder import GraphBuilder
from zoo.runtimes.onnx.weights import WeightFile, quantize_columns

X = np.random.default_rng(0).normal(size=(3, 5, 4)).astype("float32")


@pytest.fixture
def convert_to_onnx(tmp_path):
    """Converts a function of one tensor, whose first two axes are dynamic. Returns its callable and its model."""

    def convert_unary_function(function, width=4, int8=False):
        traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec((None, None, width)))
        variables = {variable.handle.ref(): variable for variable in traced.variables}
        captures = [variables.get(tensor.ref(), tensor).numpy() for tensor in traced.captured_inputs]
        with (tmp_path / WEIGHTS_FILE).open("wb") as file:
            graph = GraphBuilder(WeightFile(file, int8))
            convert_function(graph, traced, ["x"], ["y"], captures)
            model = graph.make_model("test")
        onnx.save(model, tmp_path / "test.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "test.onnx")
        return lambda x: session.run(None, {"x": x})[0], model

    return convert_unary_function


def make_indices(x, *shape):
    return tf.reshape(tf.range(tf.shape(x)[0] * np.prod(shape, dtype="int32")) % 3, (-1, *shape))


def make_gradient(function):
    return lambda x: tf.convert_to_tensor(tf.gradients(tf.square(function(x)), x)[0])


def double_until_large(x):
    def run_step(count, y):
        return count + 1, tf.cond(count % 2 == 0, lambda: y * 2, lambda: y + tf.abs(x))

    return tf.while_loop(lambda _, y: tf.reduce_max(y) < 100, run_step, (0, x))[1]


FUNCTIONS = {
    "slices": lambda x: x[1:, None, ::-2, -1],
    "ellipsis": lambda x: x[..., None, 1:3][:, tf.shape(x)[1] - 2],
    "batch gather": lambda x: tf.gather(x, make_indices(x, 2, 2), batch_dims=1),
    "batch gather on a later axis": lambda x: tf.gather(x, make_indices(x, 2), axis=2, batch_dims=1),
    "floor division": lambda x: tf.cast(10 * x, tf.int32) // 3 + tf.cast(10 * x, tf.int32) % -4,
    "segment sum": lambda x: tf.math.unsorted_segment_sum(x, make_indices(x, 5), 4),
    "scatter": lambda x: tf.scatter_nd(tf.range(tf.shape(x)[0])[::-1, None], x, tf.shape(x) * [2, 1, 1]),
    "boolean select": lambda x: tf.where(x > 0, x > 1, x < -1),
    "padding": lambda x: tf.pad(x, ((0, 1), (tf.shape(x)[0], 0), (0, 0)), constant_values=2.0),
    "cumulative sum": lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True),
    "zero bias": lambda x: x[..., :1] + np.zeros(4, "float32"),
    "convolution": lambda x: tf.nn.conv2d(x[None], X[:2, :2, :, None], 2, "SAME"),
    "loop with a branch": double_until_large,
    "map": lambda x: tf.map_fn(lambda row: row - row[0], x),
    "gradient of a slice": make_gradient(lambda x: x[:, 1::2, 0]),
    "gradient of a concatenation": make_gradient(lambda x: tf.concat([x, 2 * x[:, :2]], axis=1)),
    "gradient of broadcasting": make_gradient(lambda x: tf.tanh(x * tf.reduce_mean(x, 1, keepdims=True))),
    "gradient of a square root": make_gradient(lambda x: tf.norm(tf.sigmoid(x), axis=-1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_matches_tensorflow(convert_to_onnx, name):
    run_onnx, _ = convert_to_onnx(FUNCTIONS[name])
    np.testing.assert_allclose(run_onnx(X), tf.function(FUNCTIONS[name], autograph=False)(X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("make_function", "expected_op"),
    [
        (LayerNorm, "LayerNormalization"),
        (lambda: LayerNorm(use_bias=False), "LayerNormalization"),
        (lambda: LayerNorm(0.1, centred=False), "RMSNormalization"),
        (lambda: get_activation("gelu"), "Gelu"),
        (lambda: get_activation("gelu_new"), "Gelu"),
    ],
)
def test_layer_is_fused_into_one_node(convert_to_onnx, make_function, expected_op):
    function = make_function()
    function(X)
    for weight in getattr(function, "weights", ()):
        weight.assign(np.arange(4.0))
    run_onnx, model = convert_to_onnx(lambda x: function(x))
    assert [node.op_type for node in model.graph.node] == [expected_op, "Identity"]
    np.testing.assert_allclose(run_onnx(X), function(X), atol=1e-5)


def test_fully_masked_attention_row_has_zero_weights(convert_to_onnx):
    layer = MultiHeadAttention(2)

    def compute_weights(x):
        return layer(x, x, mask=(x[..., 0] > 0) & (tf.range(tf.shape(x)[0])[:, None] > 0)).weights

    expected = compute_weights(tf.constant(X)).numpy()
    assert not expected[0].any()
    np.testing.assert_allclose(convert_to_onnx(compute_weights)[0](X), expected, atol=1e-6)


def test_unsupported_op_is_an_error_only_if_an_output_needs_it(convert_to_onnx):
    np.testing.assert_array_equal(convert_to_onnx(lambda x: (tf.math.lgamma(x), -x)[1])[0](X), -X)
    with pytest.raises(NotImplementedError, match="Lgamma"):
        convert_to_onnx(tf.math.lgamma)


def test_int8_product_is_accurate_and_independent_of_other_rows(convert_to_onnx):
    random = np.random.default_rng(0)
    kernel = tf.Variable(np.abs(random.normal(size=(256, 256))), dtype=tf.float32)  # Equal signs could saturate.
    x = np.abs(random.normal(size=(3, 2, 256)), dtype="float32") * np.float32([1, 1000, 0])[:, None, None]
    run_onnx, model = convert_to_onnx(lambda x: tf.einsum("...i,io->...o", x, kernel), width=256, int8=True)
    assert "MatMulIntegerToFloat" in [node.op_type for node in model.graph.node]
    np.testing.assert_allclose(run_onnx(x), x @ kernel.numpy(), rtol=0.01)
    np.testing.assert_array_equal(run_onnx(x)[:1], run_onnx(x[:1]))


@given(st.integers(0, 2**16), st.integers(2, 9))
def test_quantized_row_pairs_cannot_saturate(seed, row_count):
    matrix = np.random.default_rng(seed).standard_cauchy((row_count, 5)).astype("float32") * np.float32([0, 1, 1, 1, 1])
    values, scales = quantize_columns(matrix)
    assert np.abs(values[:-1:2].astype(int) + values[1::2]).max() <= 128
    assert (np.abs(values * scales - matrix) <= 0.501 * scales).all()
