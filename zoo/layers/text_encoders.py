"""Encoders that map right-padded token ids [B, S] and their mask to hidden states."""

from typing import Any, Literal

import keras
from keras import ops

from zoo.common.types import EncoderOutput, Tensor
from zoo.layers.cells import CELLS, CellName, CellState
from zoo.layers.convolution import GatedConvolution
from zoo.layers.lexicon import Lexicon
from zoo.layers.positions import add_positions
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear
from zoo.primitives.unroll import select_state, unroll_masked_steps

EncoderName = Literal["bidirectional", "forward", "reversed", "convolutional"]


def make_encoder(
    name: EncoderName, lexicon: Lexicon, cell: CellName, units: int, layers: int, dropout: float
) -> keras.layers.Layer:
    """An encoder whose outputs have width `units`."""
    if name == "convolutional":
        return ConvolutionalEncoder(lexicon, units, layers, dropout)
    backwards = {"bidirectional": (False, True), "forward": (False,), "reversed": (True,)}[name]
    return RecurrentEncoder(lexicon, cell, units, layers, backwards, dropout)


class Recurrence(keras.layers.Layer):
    """One cell run over sequences [B, S, D] -> its outputs in the source's order, and its last state."""

    def __init__(self, cell: CellName, units: int, backward: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell = CELLS[cell](units)
        self.backward = backward
        self.from_input = Linear(self.cell.input_width)

    def call(self, inputs: Tensor, padding_mask: Tensor) -> tuple[Tensor, CellState]:
        def step_cell(projected_input: Tensor, is_token: Tensor, state: CellState) -> tuple[Tensor, CellState]:
            state = select_state(is_token, self.cell(projected_input, state), state)
            return state[0], state

        def reverse_backward_sequence(x: Tensor) -> Tensor:
            return ops.flip(x, 1) if self.backward else x

        projected_inputs = reverse_backward_sequence(self.from_input(inputs))
        zeros = (ops.zeros((ops.shape(inputs)[0], self.cell.units), self.compute_dtype),) * self.cell.state_count
        outputs, last_state = unroll_masked_steps(
            step_cell, projected_inputs, reverse_backward_sequence(padding_mask), zeros
        )
        return reverse_backward_sequence(outputs), last_state


class RecurrentEncoder(keras.layers.Layer):
    """Stacked recurrences. Its summary is every layer's last state, from the backward pass if there is one.

    Args:
        lexicon: if None, the source is already embedded, [B, S, D].
        backwards: for each of a layer's passes, whether it runs right to left. `units` is divided among them.
    """

    def __init__(
        self,
        lexicon: Lexicon | None,
        cell: CellName,
        units: int,
        layers: int,
        backwards: tuple[bool, ...],
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if units % len(backwards):
            raise ValueError(f"A bidirectional encoder needs an even width, not {units}.")
        self.lexicon = lexicon
        self.dropout = Dropout(dropout)
        units_per_pass = units // len(backwards)
        self.stack = [[Recurrence(cell, units_per_pass, backward) for backward in backwards] for _ in range(layers)]

    def call(self, source: Tensor, padding_mask: Tensor, training: bool = False) -> EncoderOutput:
        values = source if self.lexicon is None else self.lexicon.embed_tokens(source)
        summary = []
        for passes in self.stack:
            values = self.dropout(values, training=training)
            outputs, states = zip(*(recurrence(values, padding_mask) for recurrence in passes), strict=True)
            values = ops.concatenate(outputs, axis=-1)  # h_j = [forward h_j; backward h_j]
            summary += states[-1]
        return EncoderOutput(values, padding_mask, ops.concatenate(summary, axis=-1))


class ConvolutionalEncoder(keras.layers.Layer):
    """Residual gated convolutions of width 3 over words and their positions (after Gehring et al. 2017)."""

    def __init__(self, lexicon: Lexicon, units: int, layers: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lexicon = lexicon
        self.dropout = Dropout(dropout)
        self.from_word = Linear(units)
        self.convolutions = [GatedConvolution(units) for _ in range(layers)]

    def call(self, ids: Tensor, padding_mask: Tensor, training: bool = False) -> EncoderOutput:
        values = self.from_word(add_positions(self.lexicon.embed_tokens(ids)))
        for convolution in self.convolutions:
            update = convolution(self.dropout(values, training=training), padding_mask)
            values = (values + update) * 0.5**0.5  # The scale preserves the variance.
        return EncoderOutput(values, padding_mask)
