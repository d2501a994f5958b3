"""Effective Approaches to Attention-based Neural Machine Translation (Luong et al. 2015)."""

from typing import Any, Literal, NamedTuple

import keras
from keras import ops
from pydantic import PositiveFloat, PositiveInt

from zoo.attention import Attention, LocalMAttention, LocalPAttention, Normaliser
from zoo.attention.factory import Score, make_attention
from zoo.common.settings import Rate
from zoo.common.types import Tensor
from zoo.layers.cells import CELLS, Cell, CellName, CellState
from zoo.layers.decoder import DecoderOutput, Memory
from zoo.layers.initial_state import InitialState, StateOrigin
from zoo.layers.lexicon import Lexicon
from zoo.layers.recurrent_decoder import RecurrentDecoder
from zoo.layers.text_encoders import EncoderName, make_encoder
from zoo.models.encoder_decoder import EncoderDecoder
from zoo.primitives.linear import Linear


class LuongState(NamedTuple):
    stack: tuple[CellState, ...]  # the first_cell layer first
    attentional: Tensor  # [N, D], of the previous step
    position: Tensor  # [N], in the target
    previous_alignments: dict[str, Tensor]


class LuongDecoder(RecurrentDecoder):
    """Updates its state, then attends with the new one (section 3)."""

    def __init__(
        self,
        lexicon: Lexicon,
        attention: Attention,
        cells: list[Cell],
        first_state: StateOrigin,
        input_feeding: bool,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        first_cell = cells[0]
        self.lexicon = lexicon
        self.attention = attention
        self.cells = cells
        self.query_width = first_cell.units
        self.first_state = InitialState(first_state, first_cell.units, first_cell.state_count * len(cells))
        self.from_word = Linear(first_cell.input_width)
        self.from_attentional = Linear(first_cell.input_width, use_bias=False) if input_feeding else None
        self.from_below = [Linear(cell.input_width) for cell in cells[1:]]
        self.to_attentional = Linear(lexicon.width, activation="tanh", use_bias=False)
        self.dropout = keras.layers.Dropout(dropout)

    def get_initial_state(self, memory: Memory, training: bool = False) -> LuongState:
        flat_state = self.first_state(memory.summary)
        state_count = self.cells[0].state_count
        stack = tuple(flat_state[start : start + state_count] for start in range(0, len(flat_state), state_count))
        batch_size = ops.shape(memory.summary)[0]
        attentional = ops.zeros((batch_size, self.lexicon.width), self.compute_dtype)
        return LuongState(stack, attentional, ops.zeros((batch_size,), "int32"), self.get_previous_alignments(memory))

    def step_cell(
        self, projected_input: Tensor, state: LuongState, memory: Memory, training: bool
    ) -> tuple[DecoderOutput, LuongState]:
        if self.from_attentional is not None:
            projected_input += self.from_attentional(state.attentional)  # input feeding, section 3.3
        stack = [self.cells[0](projected_input, state.stack[0])]
        for cell, from_below, cell_state in zip(self.cells[1:], self.from_below, state.stack[1:], strict=True):
            stack.append(cell(from_below(self.dropout(stack[-1][0], training=training)), cell_state))
        query = stack[-1][0]
        context, weights, log_prob = self.attend_to_memory(
            query, memory, position=state.position, **state.previous_alignments
        )
        attentional = self.to_attentional(ops.concatenate([context, query], axis=-1))  # h~_t = tanh(W_c [c_t; h_t])
        attentional = self.dropout(attentional, training=training)
        state = LuongState(tuple(stack), attentional, state.position + 1, self.get_previous_alignments(memory, weights))
        return DecoderOutput(attentional, weights, log_prob), state

    def compute_readout(self, features: Tensor, embeddings: Tensor, training: bool) -> Tensor:
        return features  # p(y_t) = softmax(W_s h~_t)


@keras.saving.register_keras_serializable("zoo")
class Luong(EncoderDecoder):
    """Stacked recurrences with global or local attention.

    Args:
        vocabulary_size: the size of the vocabulary that source and target share.
        units: the width of the decoder's states and of the encoder's outputs.
        embedding: the width of an embedding and of the attentional vector.
        attention_units: the width of the concat score's hidden layer.
        scope, window: attend to the whole source, or to `window` positions on each side of a center.
        centre_scale: the factor of the logit from which local-p computes its center.
        input_feeding: whether each step also takes the previous attentional vector as input.
        tied: whether the output layer reuses the embedding table.
        max_source_length: the maximum number of source tokens.
    """

    def __init__(
        self,
        vocabulary_size: int,
        units: PositiveInt = 256,
        embedding: PositiveInt = 128,
        attention_units: PositiveInt = 128,
        layers: PositiveInt = 1,
        score: Score = "general",
        normaliser: Normaliser = "softmax",
        scope: Literal["global", "local-m", "local-p"] = "global",
        window: PositiveInt = 10,
        input_feeding: bool = True,
        cell: CellName = "lstm",
        encoder: EncoderName = "bidirectional",
        encoder_layers: PositiveInt = 1,
        first_state: StateOrigin = "source",
        tied: bool = True,
        dropout: Rate = 0.2,
        max_source_length: PositiveInt = 2048,
        centre_scale: PositiveFloat = 1.0,
        **kwargs: Any,
    ) -> None:
        lexicon = Lexicon(vocabulary_size, embedding, tied=tied)
        attention = make_attention(score, normaliser, attention_units, max_source_length)
        if scope == "local-m":
            attention = LocalMAttention(attention, window)
        elif scope == "local-p":
            attention = LocalPAttention(attention, window, centre_scale)
        cells = [CELLS[cell](units) for _ in range(layers)]
        super().__init__(
            make_encoder(encoder, lexicon, cell, units, encoder_layers, dropout),
            LuongDecoder(lexicon, attention, cells, first_state, input_feeding, dropout),
            **kwargs,
        )

    @classmethod
    def find_unused_settings(cls, settings: dict[str, Any]) -> dict[str, str]:
        keys = {"global": ["window", "centre_scale"], "local-m": ["centre_scale"], "local-p": []}[settings["scope"]]
        return super().find_unused_settings(settings) | dict.fromkeys(keys, f"the scope is '{settings['scope']}'")
