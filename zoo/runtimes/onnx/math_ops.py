"""The ONNX equivalents of TensorFlow's arithmetic. `array_ops` describes the handlers."""

from functools import reduce
from string import ascii_lowercase
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.runtimes.onnx.array_ops import get_constant
from zoo.runtimes.onnx.graph_builder import GraphBuilder, Symbol, Value
from zoo.runtimes.onnx.weights import MAX_INT8

SAME_NAME_OPS = "Abs Cos Equal Erf Exp Floor Greater Less Log LogSoftmax Mul Neg Pow Reciprocal Relu Sigmoid Sign Sin"
SAME_NAME_OPS += " Softmax Softplus Sqrt Sub Tanh"
ELEMENTWISE_OPS = {name: name for name in SAME_NAME_OPS.split()} | {
    "BiasAdd": "Add",
    "FloorMod": "Mod",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
}
REDUCTIONS = {"All": "Min", "Any": "Max", "Max": "Max", "Mean": "Mean", "Min": "Min", "Prod": "Prod", "Sum": "Sum"}
MATMUL_EQUATIONS = {  # whether each operand is transposed
    "...a,ab->...b": (False, False),
    "...a,ba...->...b": (False, True),  # as TensorFlow writes the gradient of the previous one
    "...ab,...bc->...ac": (False, False),
    "...ab,...cb->...ac": (False, True),
    "...ab,...ac->...bc": (True, False),
}
ZERO_POINT = np.uint8(128)


def convert_elementwise(graph: GraphBuilder, op: tf.Operation, *inputs: Value) -> Value:
    return graph.add_node(ELEMENTWISE_OPS[op.type], *inputs)


def convert_addition(graph: GraphBuilder, op: tf.Operation, x: Value, y: Value) -> Value:
    """A checkpoint without biases has zeros in their place."""
    is_zero_bias = not isinstance(y, Symbol) and y.ndim == 1 and not y.any() and op.inputs[0].shape[-1:] == y.shape
    return x if is_zero_bias else graph.Add(x, y)


def convert_reduction(graph: GraphBuilder, op: tf.Operation, x: Value, axes: Value) -> Value:
    axes = graph.Reshape(axes, [-1]) if isinstance(axes, Symbol) else axes.reshape(-1)
    keep_dims = int(op.get_attr("keep_dims"))
    return graph.add_node(f"Reduce{REDUCTIONS[op.type]}", x, axes, keepdims=keep_dims, noop_with_empty_axes=1)


def convert_floor_division(graph: GraphBuilder, op: tf.Operation, x: Value, y: Value) -> Value:
    """ONNX's integer division truncates."""
    return (
        graph.Div(graph.Sub(x, graph.Mod(x, y)), y) if op.inputs[0].dtype.is_integer else graph.Floor(graph.Div(x, y))
    )


def convert_cumsum(graph: GraphBuilder, op: tf.Operation, x: Value, axis: Value) -> Value:
    return graph.CumSum(x, axis, **{name: int(op.get_attr(name)) for name in ("exclusive", "reverse")})


def convert_matmul(graph: GraphBuilder, op: tf.Operation, x: Value, y: Value) -> Value:
    names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return multiply_matrices(graph, x, y, *map(op.get_attr, names))


def multiply_matrices(graph: GraphBuilder, x: Value, y: Value, transposes_x: bool, transposes_y: bool) -> Value:
    if not (transposes_x or isinstance(y, Symbol)):
        return multiply_weights(graph, x, y.mT if transposes_y else y)
    if transposes_x or transposes_y:
        return graph.FusedMatMul(x, y, transA=int(transposes_x), transB=int(transposes_y), domain="com.microsoft")
    return graph.MatMul(x, y)


def multiply_weights(graph: GraphBuilder, x: Value, matrix: np.ndarray) -> Value:
    """`x @ matrix`. In int8, each row of `x` has its own scale, so no row depends on the rest of its batch."""
    quantized = graph.weights.quantize_matrix(matrix)
    if quantized is None and matrix.mT.flags.c_contiguous:  # A transposed weight is not stored again.
        return graph.FusedMatMul(x, matrix.mT, transB=1, domain="com.microsoft")
    if quantized is None:
        return graph.MatMul(x, matrix)
    int8_matrix, column_scales = quantized
    row_limits = graph.ReduceMax(graph.Abs(x), [-1])
    uint8_rows = graph.QuantizeLinear(graph.Div(x, row_limits), 1 / MAX_INT8, ZERO_POINT)
    scales = (row_limits, column_scales / MAX_INT8)
    return graph.MatMulIntegerToFloat(uint8_rows, int8_matrix, *scales, ZERO_POINT, domain="com.microsoft")


def convert_einsum(graph: GraphBuilder, op: tf.Operation, *inputs: Value) -> Value:
    equation = op.get_attr("equation").decode()
    letters = "".join(dict.fromkeys(filter(str.isalpha, equation)))
    canonical_equation = equation.translate(str.maketrans(letters, ascii_lowercase[: len(letters)]))
    if canonical_equation in MATMUL_EQUATIONS:
        return multiply_matrices(graph, inputs[0], inputs[1], *MATMUL_EQUATIONS[canonical_equation])
    return graph.Einsum(*inputs, equation=equation)


def convert_convolution(graph: GraphBuilder, op: tf.Operation, x: Value, kernel: Value) -> Value:
    padding = {b"SAME": "SAME_UPPER", b"VALID": "VALID"}.get(op.get_attr("padding"))
    if padding is None or isinstance(kernel, Symbol) or op.get_attr("data_format") != b"NHWC":
        raise NotImplementedError
    options = {name: op.get_attr(name)[1:3] for name in ("strides", "dilations")}
    output = graph.Conv(
        graph.Transpose(x, perm=[0, 3, 1, 2]), kernel.transpose(3, 2, 0, 1), auto_pad=padding, **options
    )
    return graph.Transpose(output, perm=[0, 2, 3, 1])


HANDLERS: dict[str, Any] = {
    **dict.fromkeys(ELEMENTWISE_OPS, convert_elementwise),
    **dict.fromkeys(REDUCTIONS, convert_reduction),
    "AddN": lambda graph, op, *inputs: reduce(graph.Add, inputs),
    "AddV2": convert_addition,
    "ArgMax": lambda graph, op, x, axis: graph.ArgMax(x, axis=get_constant(axis), keepdims=0),
    "BatchMatMulV2": convert_matmul,
    "Conv2D": convert_convolution,
    "Cumsum": convert_cumsum,
    "DivNoNan": lambda graph, op, x, y: graph.Where(graph.Equal(y, 0.0), 0.0, graph.Div(x, y)),
    "Einsum": convert_einsum,
    "Erfc": lambda graph, op, x: graph.Sub(1.0, graph.Erf(x)),
    "FloorDiv": convert_floor_division,
    "MatMul": convert_matmul,
    "NotEqual": lambda graph, op, x, y: graph.Not(graph.Equal(x, y)),
    "ReluGrad": lambda graph, op, gradient, y: graph.Where(graph.Greater(y, 0.0), gradient, 0.0),
    "Rsqrt": lambda graph, op, x: graph.Reciprocal(graph.Sqrt(x)),
    "RsqrtGrad": lambda graph, op, y, gradient: graph.Mul(gradient, graph.Mul(graph.Pow(y, 3.0), -0.5)),
    "SigmoidGrad": lambda graph, op, y, gradient: graph.Mul(gradient, graph.Mul(y, graph.Sub(1.0, y))),
    "SqrtGrad": lambda graph, op, y, gradient: graph.Div(graph.Mul(gradient, 0.5), y),
    "Square": lambda graph, op, x: graph.Mul(x, x),
    "SquaredDifference": lambda graph, op, x, y: graph.Mul(graph.Sub(x, y), graph.Sub(x, y)),
    "TanhGrad": lambda graph, op, y, gradient: graph.Mul(gradient, graph.Sub(1.0, graph.Mul(y, y))),
    "TopKV2": lambda graph, op, x, k: graph.TopK(x, graph.make_vector([k]), output_count=2),
}
