"""Recurrent cells that hold only the weights that apply to their state.

A cell takes a `projected_input`: its input, already projected to the gates, with the bias. A model can then
project a whole sequence in one matrix product, before the loop.
"""

from typing import Any, Literal

import keras
from keras import ops

from zoo.common.types import Tensor
from zoo.primitives.linear import Linear

CellState = tuple[Tensor, ...]  # each [N, units]; the output comes first


class Cell(keras.layers.Layer):
    """`cell(projected_input [N, input_width], state) -> state`."""

    gate_count: int
    state_count: int  # tensors in the state

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.input_width = self.gate_count * units


@keras.saving.register_keras_serializable("zoo")
class LSTMCell(Cell):
    """The long short-term memory, as in Zaremba et al. 2014. Its state is (h, c)."""

    gate_count = 4
    state_count = 2

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.from_state = Linear(4 * units, use_bias=False)

    def call(self, projected_input: Tensor, state: CellState) -> CellState:
        hidden, cell_state = state
        gates = projected_input + self.from_state(hidden)
        input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)
        # c = f c + i g, with a forget bias of 1
        cell_state = ops.sigmoid(forget_gate + 1) * cell_state + ops.sigmoid(input_gate) * ops.tanh(candidate)
        return ops.sigmoid(output_gate) * ops.tanh(cell_state), cell_state  # h = o tanh(c)


@keras.saving.register_keras_serializable("zoo")
class GRUCell(Cell):
    """The gated recurrent unit of Cho et al. 2014, which resets before the matrix product. Its state is (h,)."""

    gate_count = 3
    state_count = 1

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.to_gates = Linear(2 * units, use_bias=False)
        self.to_candidate = Linear(units, use_bias=False)

    def call(self, projected_input: Tensor, state: CellState) -> CellState:
        [hidden] = state
        gate_input, candidate_input = ops.split(projected_input, [2 * self.units], axis=-1)
        update, reset = ops.split(ops.sigmoid(gate_input + self.to_gates(hidden)), 2, axis=-1)
        candidate = ops.tanh(candidate_input + self.to_candidate(reset * hidden))  # h~ = tanh(W x + U (r h))
        return (hidden + update * (candidate - hidden),)  # h = (1 - z) h + z h~


CellName = Literal["gru", "lstm"]
CELLS: dict[str, type[Cell]] = {"gru": GRUCell, "lstm": LSTMCell}
