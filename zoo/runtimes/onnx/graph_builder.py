"""Building an ONNX graph. Equal nodes are shared, loop invariants are hoisted, and unused nodes are dropped."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from zoo.runtimes.onnx.weights import WeightFile, make_array_key

OPSETS = {"": 23, "com.microsoft": 1}
IR_VERSION = 11  # the lowest that has those opsets
UNSUPPORTED_DOMAIN = "unsupported"  # of a placeholder node, which is an error only if an output depends on it


@dataclass(eq=False)
class Scope:
    """The main graph, a loop's body or a branch."""

    parent: Scope | None = None
    is_loop: bool = False
    inputs: list[Symbol] = field(default_factory=list)
    outputs: list[Symbol] = field(default_factory=list)
    nodes: dict[Hashable, Node] = field(default_factory=dict)  # in topological order


@dataclass(eq=False)
class Symbol:
    """A tensor whose value is known only at run time."""

    name: str
    scope: Scope
    type: onnx.TypeProto | None = None  # Subgraphs inherit most types, so only a few symbols need one.
    elements: Sequence[Value] | None = None  # the scalars of a vector, if each is known separately
    dimension: tuple[Symbol, int] | None = None  # for a scalar that is the size of a tensor's axis


@dataclass
class Node:
    op_type: str
    inputs: list[Symbol]
    outputs: list[Symbol]
    attributes: dict[str, Any]  # A subgraph is a `Scope`.


type Value = Any  # a `Symbol`, or a constant: an array, a number or a list


class GraphBuilder:
    """Each ONNX operator is a method, as in `graph.Add(x, 1)`. Integers are int64, which ONNX requires for shapes."""

    def __init__(self, weights: WeightFile) -> None:
        self.weights = weights
        self.root = Scope()
        self.scope = self.root
        self._counter = itertools.count()
        self._constants: dict[Hashable, tuple[Symbol, np.ndarray]] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self.add_node, op_type)

    def add_node(self, op_type: str, *inputs: Value, output_count: int | None = None, **attributes: Any) -> Any:
        """Returns the output, or a list of them if `output_count` is given."""
        symbols = list(map(self._make_symbol, inputs))
        has_subgraph = any(isinstance(value, Scope) for value in attributes.values())
        scope = self.scope
        while scope.parent and scope.is_loop and not has_subgraph and all(x.scope is not scope for x in symbols):
            scope = scope.parent
        key = (op_type, *symbols, next(self._counter) if has_subgraph else repr(attributes))
        if key not in scope.nodes:
            outputs = [Symbol(f"{op_type}_{next(self._counter)}", scope) for _ in range(output_count or 1)]
            scope.nodes[key] = Node(op_type, symbols, outputs, attributes)
        outputs = scope.nodes[key].outputs
        return outputs[0] if output_count is None else outputs

    def add_input(self, name: str = "", value_type: onnx.TypeProto | None = None) -> Symbol:
        self.scope.inputs.append(Symbol(name or f"input_{next(self._counter)}", self.scope, value_type))
        return self.scope.inputs[-1]

    def add_output(self, value: Value, name: str = "", value_type: onnx.TypeProto | None = None) -> None:
        """ONNX requires that each output is produced by its own node of the same graph."""
        scope = self.scope
        symbol = self._make_symbol(value)
        if name or symbol.scope is not scope or symbol in (*scope.inputs, *scope.outputs):
            output = Symbol(name or f"output_{next(self._counter)}", scope, value_type)
            scope.nodes[output] = Node("Identity", [symbol], [output], {})
            symbol = output
        scope.outputs.append(symbol)

    @contextmanager
    def open_scope(self, is_loop: bool = False) -> Iterator[Scope]:
        parent = self.scope
        self.scope = Scope(parent, is_loop)
        try:
            yield self.scope
        finally:
            self.scope = parent

    def make_vector(self, scalars: Sequence[Value]) -> Value:
        """Stacks scalars of one dtype."""
        if not any(isinstance(x, Symbol) for x in scalars):
            return np.array(scalars)

        def expand_scalar(x: Value) -> Value:
            if not isinstance(x, Symbol):
                return np.array([x])
            if x.dimension:
                return self.Shape(x.dimension[0], start=x.dimension[1], end=x.dimension[1] + 1)
            return self.Unsqueeze(x, [0])

        vectors = list(map(expand_scalar, scalars))
        vector = vectors[0] if len(vectors) == 1 else self.Concat(*vectors, axis=0)
        vector.elements = list(scalars)
        return vector

    def get_element(self, vector: Value, index: int) -> Value:
        if not isinstance(vector, Symbol):
            return np.asarray(vector[index])
        return vector.elements[index] if vector.elements else self.Gather(vector, index)

    def make_model(self, name: str) -> onnx.ModelProto:
        """Writes the weights that the outputs depend on. Raises `NotImplementedError` if they need a placeholder."""
        used: set[Symbol] = set()
        graph = _serialize_scope(self.root, used, name)
        for symbol, array in self._constants.values():
            if symbol in used:
                graph.initializer.append(self.weights.make_initializer(symbol.name, array))
        opsets = list(itertools.starmap(helper.make_opsetid, OPSETS.items()))
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="attention-zoo")

    def _make_symbol(self, value: Value) -> Symbol:
        if isinstance(value, Symbol):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        array = array.astype(np.int64) if array.dtype == np.int32 else array
        key = make_array_key(array)
        if key not in self._constants:
            self._constants[key] = (Symbol(f"constant_{next(self._counter)}", self.root), array)
        return self._constants[key][0]


def _serialize_scope(scope: Scope, used: set[Symbol], name: str) -> onnx.GraphProto:
    """Adds every symbol that the scope's outputs depend on to `used`."""
    used.update(scope.outputs)
    nodes = []
    for node in reversed(scope.nodes.values()):
        if used.isdisjoint(node.outputs):
            continue
        if node.attributes.get("domain") == UNSUPPORTED_DOMAIN:
            raise NotImplementedError(node.op_type)
        used.update(node.inputs)
        attributes = {
            key: _serialize_scope(value, used, key) if isinstance(value, Scope) else value
            for key, value in node.attributes.items()
        }
        input_names, output_names = ([x.name for x in symbols] for symbols in (node.inputs, node.outputs))
        nodes.append(helper.make_node(node.op_type, input_names, output_names, output_names[0], **attributes))
    inputs = scope.inputs if scope.parent else [x for x in scope.inputs if x in used]
    input_infos, output_infos = (
        [onnx.ValueInfoProto(name=x.name, type=x.type) for x in symbols] for symbols in (inputs, scope.outputs)
    )
    return helper.make_graph(nodes[::-1], name, input_infos, output_infos)
