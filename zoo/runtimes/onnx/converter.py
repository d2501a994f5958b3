"""Converting a traced TensorFlow function to an ONNX graph: constant folding and control flow."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper

from zoo.primitives.tensorflow_internals import get_branch_graphs, get_loop_graphs
from zoo.runtimes.onnx import array_ops, math_ops
from zoo.runtimes.onnx.fusions import apply_fusion
from zoo.runtimes.onnx.graph_builder import UNSUPPORTED_DOMAIN, GraphBuilder, Symbol, Value

HANDLERS = array_ops.HANDLERS | math_ops.HANDLERS
IDENTITY_OPS = {"Identity", "IdentityN", "ReadVariableOp", "StopGradient", "EnsureShape"}
# Running these eagerly would copy a weight, give a result that is not an array, or need a renamed attribute.
UNFOLDED_OPS = ("Transpose", "Shape", "Size", "Resource", "TensorList", "Squeeze")
MAX_TRIP_COUNT = 2**62


def convert_function(
    graph: GraphBuilder, function: Any, input_names: Sequence[str], output_names: Sequence[str], captures: list[Value]
) -> None:
    """Adds a concrete `function` to `graph`. `captures` are the values of its captured inputs."""
    inputs = []
    for name, tensor in zip(input_names, function.inputs, strict=False):
        value = graph.add_input(name, _make_tensor_type(tensor))
        inputs.append(graph.Cast(value, to=onnx.TensorProto.INT64) if tensor.dtype == tf.int32 else value)
    outputs = _inline_graph(graph, function.graph, [*inputs, *captures])
    for name, tensor, value in zip(output_names, function.outputs, outputs, strict=True):
        value = graph.Cast(value, to=onnx.TensorProto.INT32) if tensor.dtype == tf.int32 else value
        graph.add_output(value, name, _make_tensor_type(tensor))


def _make_tensor_type(tensor: tf.Tensor | tf.TensorSpec) -> onnx.TypeProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype.as_numpy_dtype))
    return helper.make_tensor_type_proto(element_type, None if tensor.shape.rank is None else list(tensor.shape))


def _inline_graph(graph: GraphBuilder, source: Any, inputs: Sequence[Value]) -> list[Value]:
    """Adds the ops of the `FuncGraph` `source` to the current scope, and returns the values of its outputs."""
    values = {tensor.name: value for tensor, value in zip(source.inputs, inputs, strict=True)}
    for op in source.get_operations():  # They are in topological order.
        if op.outputs and op.type != "Placeholder":
            outputs = _convert_op(graph, op, values)
            values.update(zip((tensor.name for tensor in op.outputs), outputs, strict=True))
    return [values[tensor.name] for tensor in source.outputs]


def _convert_op(graph: GraphBuilder, op: tf.Operation, values: Mapping[str, Value]) -> Sequence[Value]:
    inputs = [values[tensor.name] for tensor in op.inputs]
    if op.type == "Const":
        return [tf.make_ndarray(op.get_attr("value"))]
    if op.type in IDENTITY_OPS:
        return inputs
    if op.type in ("While", "StatelessWhile"):
        return _convert_loop(graph, op, inputs)
    if op.type in ("If", "StatelessIf"):
        return _convert_conditional(graph, op, inputs[0], inputs[1:])
    if not any(isinstance(x, Symbol) for x in inputs) and not op.type.startswith(UNFOLDED_OPS):
        return _fold_constants(op, inputs)
    if fused := apply_fusion(graph, op.outputs[0], values):
        return [fused]
    with suppress(NotImplementedError):
        if handler := HANDLERS.get(op.type):
            outputs = handler(graph, op, *inputs)
            return outputs if isinstance(outputs, list) else [outputs]
    placeholders: list[Value] = graph.add_node(op.type, domain=UNSUPPORTED_DOMAIN, output_count=len(op.outputs))
    return placeholders


def _fold_constants(op: tf.Operation, inputs: Sequence[Value]) -> list[Value]:
    """Runs `op` eagerly."""
    tensors = (tf.constant(value, tensor.dtype) for value, tensor in zip(inputs, op.inputs, strict=True))
    function = getattr(tf.raw_ops, op.type)
    names = list(inspect.signature(function).parameters)  # the inputs, then the attributes, then `name`
    arguments = {name: op.get_attr(name) for name in names[len(op.op_def.input_arg) : -1]}
    for name, argument in zip(names, op.op_def.input_arg, strict=False):
        is_list = bool(argument.number_attr)
        arguments[name] = list(islice(tensors, op.get_attr(argument.number_attr))) if is_list else next(tensors)
    outputs = function(**arguments)
    return [np.asarray(output) for output in tf.nest.flatten(outputs)]


def _convert_loop(graph: GraphBuilder, op: tf.Operation, inputs: Sequence[Value]) -> list[Value]:
    """TensorFlow passes every captured tensor as a loop variable. Here the body reads those from the outer scope."""
    condition, body = get_loop_graphs(op)
    indices = [index for index, output in enumerate(body.outputs) if _skip_identities(output) is not body.inputs[index]]

    def replace_variables(variables: Sequence[Value]) -> list[Value]:
        by_index = dict(zip(indices, variables, strict=True))
        return [by_index.get(index, value) for index, value in enumerate(inputs)]

    [should_start] = _inline_graph(graph, condition, inputs)
    with graph.open_scope(is_loop=True) as scope:
        for dtype in (tf.int64, tf.bool):  # the iteration's number and the condition
            graph.add_input(value_type=_make_tensor_type(tf.TensorSpec((), dtype)))
        outputs = _inline_graph(graph, body, replace_variables([graph.add_input() for _ in indices]))
        variables = [outputs[index] for index in indices]
        for value in (*_inline_graph(graph, condition, replace_variables(variables)), *variables):
            graph.add_output(value)
    initial_values = [inputs[index] for index in indices]
    results = graph.Loop(MAX_TRIP_COUNT, should_start, *initial_values, body=scope, output_count=len(indices))
    return replace_variables(results)


def _skip_identities(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def _convert_conditional(graph: GraphBuilder, op: tf.Operation, condition: Value, inputs: list[Value]) -> list[Value]:
    if not isinstance(condition, Symbol):
        return _inline_graph(graph, get_branch_graphs(op)[0 if condition else 1], inputs)
    branches = {}
    for name, branch in zip(("then_branch", "else_branch"), get_branch_graphs(op), strict=True):
        with graph.open_scope() as branches[name]:
            for value in _inline_graph(graph, branch, inputs):
                graph.add_output(value)
    outputs: list[Value] = graph.If(condition, **branches, output_count=len(op.outputs))
    return outputs
