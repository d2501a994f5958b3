"""Subgraphs that ONNX Runtime computes faster in another form."""

from collections.abc import Callable, Mapping
from math import isclose, sqrt
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.runtimes.onnx.graph_builder import GraphBuilder, Symbol, Value

# A pattern is (op type, the patterns of its inputs...). A string binds any value, and a number matches that constant.
type Pattern = Any

MASKED_SCORE = -1e30
CENTERED = ("Sub", "x", ("Mean", "x", -1))
MASKED_SOFTMAX = ("Softmax", ("SelectV2", "mask", "scores", MASKED_SCORE))
GELU = ("Mul", ("Mul", 0.5, "x"), ("Erfc", ("Mul", ("Neg", "x"), sqrt(0.5))))
TANH_ARGUMENT = ("Mul", sqrt(2 / np.pi), ("AddV2", "x", ("Mul", 0.044715, ("Pow", "x", 3))))
TANH_GELU = ("Mul", ("Mul", 0.5, "x"), ("AddV2", 1, ("Tanh", TANH_ARGUMENT)))


def _make_norm_pattern(x: Pattern) -> Pattern:
    return "Mul", ("Mul", x, ("Rsqrt", ("AddV2", ("Mean", ("Square", x), -1), "epsilon"))), "gain"


def _make_norm_builder(op_type: str) -> Callable[..., Symbol]:
    def build_norm(graph: GraphBuilder, x: Value, epsilon: Value, **weights: Value) -> Symbol:
        output: Symbol = graph.add_node(op_type, x, *weights.values(), epsilon=float(epsilon))
        return output

    return build_norm


def _build_masked_softmax(graph: GraphBuilder, mask: Value, scores: Value) -> Value:
    return graph.Softmax(graph.Add(scores, graph.Where(mask, 0.0, MASKED_SCORE)))


# The first match applies. `Where` is several times slower than arithmetic on the broadcast mask.
FUSIONS: list[tuple[Pattern, Callable[..., Symbol]]] = [
    (("AddV2", _make_norm_pattern(CENTERED), "bias"), _make_norm_builder("LayerNormalization")),
    (_make_norm_pattern(CENTERED), _make_norm_builder("LayerNormalization")),
    (_make_norm_pattern("x"), _make_norm_builder("RMSNormalization")),
    (GELU, lambda graph, x: graph.Gelu(x)),
    (TANH_GELU, lambda graph, x: graph.Gelu(x, approximate="tanh")),
    (MASKED_SOFTMAX, _build_masked_softmax),
    (
        ("SelectV2", "mask", MASKED_SOFTMAX, 0),
        lambda graph, mask, scores: graph.Mul(_build_masked_softmax(graph, mask, scores), graph.Where(mask, 1.0, 0.0)),
    ),
]


def apply_fusion(graph: GraphBuilder, tensor: tf.Tensor, values: Mapping[str, Value]) -> Symbol | None:
    """The fused form of the subgraph that ends in `tensor`, if any. `values` has all earlier tensors, by name."""
    for pattern, build in FUSIONS:
        bindings: dict[str, Value] = {}
        if _match_pattern(pattern, tensor, values, bindings):
            return build(graph, **bindings)
    return None


def _match_pattern(
    pattern: Pattern, tensor: tf.Tensor, values: Mapping[str, Value], bindings: dict[str, Value]
) -> bool:
    if isinstance(pattern, tuple):
        op_type, *input_patterns = pattern
        return tensor.op.type == op_type and all(
            _match_pattern(input_pattern, x, values, bindings)
            for input_pattern, x in zip(input_patterns, tensor.op.inputs, strict=True)
        )
    value = values[tensor.name]
    if isinstance(pattern, str):
        return bindings.setdefault(pattern, value) is value
    return not isinstance(value, Symbol) and value.size == 1 and isclose(value.item(), pattern, rel_tol=1e-6)
