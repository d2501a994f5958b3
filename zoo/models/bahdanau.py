"""Neural Machine Translation by Jointly Learning to Align and Translate (Bahdanau et al. 2015)."""

from typing import Any, Literal, NamedTuple

import keras
from keras import ops
from pydantic import PositiveInt

from zoo.attention import Attention, Normaliser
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
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear
from zoo.primitives.masks import count_tokens


class LastAnnotation(Attention):
    """RNNencdec, the paper's baseline, has no attention: the context of every step is the encoder's last state."""

    def compute_weights(self, query: Tensor, keys: Tensor, mask: Tensor | None, position: Tensor | None) -> Tensor:
        last_indices = count_tokens(mask) - 1 + ops.zeros(ops.shape(query)[:2], "int32")
        return ops.one_hot(last_indices, ops.shape(keys)[1], dtype="float32")


class BahdanauState(NamedTuple):
    cell: CellState
    previous_alignments: dict[str, Tensor]


class BahdanauDecoder(RecurrentDecoder):
    """Attends with the previous state, then updates it (appendix A.2.2)."""

    def __init__(
        self,
        lexicon: Lexicon,
        attention: Attention,
        cell: Cell,
        first_state: StateOrigin,
        maxout_units: int,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.lexicon = lexicon
        self.attention = attention
        self.cell = cell
        self.query_width = cell.units
        self.first_state = InitialState(first_state, cell.units, cell.state_count)
        self.from_word = Linear(cell.input_width)
        self.from_context = Linear(cell.input_width, use_bias=False)
        self.to_pairs = Linear(2 * maxout_units)
        self.dropout = Dropout(dropout)

    def get_initial_state(self, memory: Memory, training: bool = False) -> BahdanauState:
        cell_state = self.first_state(memory.summary)  # s_0 = tanh(W_s backward h_1)
        return BahdanauState(cell_state, self.get_previous_alignments(memory))

    def step_cell(
        self, projected_input: Tensor, state: BahdanauState, memory: Memory, training: bool
    ) -> tuple[DecoderOutput, BahdanauState]:
        hidden = state.cell[0]
        # c_i = sum_j a(s_i-1, h_j) h_j
        context, weights, log_prob = self.attend_to_memory(hidden, memory, **state.previous_alignments)
        features = ops.concatenate([hidden, context], axis=-1)
        cell_state = self.cell(projected_input + self.from_context(context), state.cell)  # s_i = f(s_i-1, y_i-1, c_i)
        next_state = BahdanauState(cell_state, self.get_previous_alignments(memory, weights))
        return DecoderOutput(features, weights, log_prob), next_state

    def compute_readout(self, features: Tensor, embeddings: Tensor, training: bool) -> Tensor:
        features = ops.concatenate([self.dropout(features, training=training), embeddings], axis=-1)
        pairs = self.to_pairs(features)  # t~_i = U_o s_i-1 + C_o c_i + V_o E y_i-1
        return self.dropout(ops.maximum(*ops.split(pairs, 2, axis=-1)), training=training)  # maxout


@keras.saving.register_keras_serializable("zoo")
class Bahdanau(EncoderDecoder):
    """RNNsearch, or with `score="none"` and a forward encoder, RNNencdec.

    Args:
        vocabulary_size: the size of the vocabulary that source and target share.
        units, encoder_units: the widths of the decoder's state and of the encoder's outputs.
        embedding, attention_units, maxout_units: the widths of an embedding, the score's hidden layer and the readout.
        tied: whether the output layer reuses the embedding table, which needs `maxout_units == embedding`.
        max_source_length: the maximum number of source tokens.
    """

    def __init__(
        self,
        vocabulary_size: int,
        units: PositiveInt = 256,
        encoder_units: PositiveInt = 256,
        embedding: PositiveInt = 128,
        attention_units: PositiveInt = 128,
        maxout_units: PositiveInt = 128,
        score: Literal[Score, "none"] = "additive",
        normaliser: Normaliser = "softmax",
        cell: CellName = "gru",
        encoder: EncoderName = "bidirectional",
        encoder_layers: PositiveInt = 1,
        first_state: StateOrigin = "source",
        tied: bool = True,
        dropout: Rate = 0.2,
        max_source_length: PositiveInt = 2048,
        **kwargs: Any,
    ) -> None:
        if score == "none" and encoder != "forward":
            raise ValueError(
                f"score = none needs encoder = forward, not {encoder}: only its last output encodes the whole source."
            )
        lexicon = Lexicon(vocabulary_size, embedding, maxout_units, tied)
        attention = (
            LastAnnotation()
            if score == "none"
            else make_attention(score, normaliser, attention_units, max_source_length, score_initializer="zeros")
        )
        super().__init__(
            make_encoder(encoder, lexicon, cell, encoder_units, encoder_layers, dropout),
            BahdanauDecoder(lexicon, attention, CELLS[cell](units), first_state, maxout_units, dropout),
            **kwargs,
        )
