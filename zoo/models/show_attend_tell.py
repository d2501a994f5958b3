"""Show, Attend and Tell: Neural Image Caption Generation with Visual Attention (Xu et al. 2015)."""

from typing import Any, NamedTuple

import keras
from keras import ops
from pydantic import NonNegativeFloat, PositiveInt

from zoo.attention import AdditiveAttention, HardAttention, Normaliser
from zoo.attention.hard import MIN_WEIGHT
from zoo.common.settings import Probability, Rate
from zoo.common.types import Tensor
from zoo.layers.cells import CellState, LSTMCell
from zoo.layers.decoder import DecoderOutput, Memory
from zoo.layers.image_encoders import GridEncoder
from zoo.layers.lexicon import Lexicon
from zoo.layers.recurrent_decoder import RecurrentDecoder
from zoo.models.encoder_decoder import EncoderDecoder
from zoo.models.model import Prediction
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear


class CaptionState(NamedTuple):
    lstm: CellState
    sample: Tensor  # [N], whether hard attention samples a cell instead of using the expected context


class CaptionDecoder(RecurrentDecoder):
    """An LSTM that attends to the image before each word (sections 3.1.2 and 4.2.1)."""

    def __init__(
        self,
        lexicon: Lexicon,
        attention: AdditiveAttention | HardAttention,
        units: int,
        dropout: float,
        expectation_chance: float,
        sampled_decoding: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.lexicon = lexicon
        self.attention = attention
        self.expectation_chance = expectation_chance
        self.sampled_decoding = sampled_decoding
        self.cell = LSTMCell(units)
        self.query_width = units
        self.first_hidden = Linear(units, activation="tanh")
        self.first_memory = Linear(units, activation="tanh")
        self.gate = Linear(1, activation="sigmoid")
        self.from_word = Linear(self.cell.input_width)
        self.from_context = Linear(self.cell.input_width, use_bias=False)
        self.deep_output = Linear(lexicon.width)
        self.dropout = Dropout(dropout)
        self.seed = keras.random.SeedGenerator()

    def get_initial_state(self, memory: Memory, training: bool = False) -> CaptionState:
        mean = memory.summary
        sample = self.sampled_decoding
        if training:
            # One random decision applies to the whole batch and all its steps, as in the authors' code.
            sample = keras.random.uniform((), seed=self.seed) >= self.expectation_chance
        lstm = self.first_hidden(mean), self.first_memory(mean)  # h_0, c_0 = f_init(mean a_i)
        return CaptionState(lstm, ops.broadcast_to(sample, ops.shape(mean)[:1]))

    def step_cell(
        self, projected_input: Tensor, state: CaptionState, memory: Memory, training: bool
    ) -> tuple[DecoderOutput, CaptionState]:
        hidden = state.lstm[0]
        may_sample = isinstance(self.attention, HardAttention) and (training or self.sampled_decoding)
        options = {"sample": state.sample} if may_sample else {}
        context, weights, log_prob = self.attend_to_memory(hidden, memory, **options)
        context = self.gate(hidden) * context  # z_t = beta_t sum_i a_ti a_i
        lstm = self.cell(projected_input + self.from_context(context), state.lstm)
        features = ops.concatenate([lstm[0], context], axis=-1)
        return DecoderOutput(features, weights, log_prob), state._replace(lstm=lstm)

    def compute_readout(self, features: Tensor, embeddings: Tensor, training: bool) -> Tensor:
        features = self.dropout(features, training=training)
        # tanh(E y_t-1 + L_h h_t + L_z z_t), equation 7
        return self.dropout(ops.tanh(embeddings + self.deep_output(features)), training=training)


@keras.saving.register_keras_serializable("zoo")
class ShowAttendTell(EncoderDecoder):
    """The captioner, with soft or hard attention.

    Args:
        encoder: maps images to an `EncoderOutput`. By default the source is a precomputed feature map, [B, H, W, D].
        units, embedding, attention_units: the widths of the LSTM, an embedding and the score's hidden layer.
        doubly_stochastic: lambda, the weight of the penalty that spreads attention over the image.
        hard: whether to sample one cell for each token, and train by REINFORCE.
        reinforce_weight, entropy_weight: relative to a caption's summed cross-entropy. The defaults are the
            authors' 0.1 and 0.002 times 64, as their code sums these over a batch and averages the rest.
        expectation_chance: the probability that a training batch uses the expected context instead of sampling.
        sampled_decoding: whether to sample cells at inference too.
    """

    source_dtype = "float32"

    def __init__(
        self,
        vocabulary_size: int,
        encoder: keras.layers.Layer | None = None,
        units: PositiveInt = 512,
        embedding: PositiveInt = 256,
        attention_units: PositiveInt = 128,
        normaliser: Normaliser = "softmax",
        dropout: Rate = 0.3,
        doubly_stochastic: NonNegativeFloat = 1.0,
        hard: bool = False,
        reinforce_weight: NonNegativeFloat = 6.4,
        entropy_weight: NonNegativeFloat = 0.128,
        expectation_chance: Probability = 0.5,
        sampled_decoding: bool = False,
        **kwargs: Any,
    ) -> None:
        if sampled_decoding and not hard:
            raise ValueError("sampled_decoding needs a model with hard attention. Set hard = true.")
        soft_attention = AdditiveAttention(attention_units, normaliser)
        lexicon = Lexicon(vocabulary_size, embedding)
        attention = HardAttention(soft_attention, straight_through=False) if hard else soft_attention
        decoder = CaptionDecoder(lexicon, attention, units, dropout, expectation_chance, sampled_decoding)
        super().__init__(encoder or GridEncoder(), decoder, **kwargs)
        self.doubly_stochastic = doubly_stochastic
        self.hard = hard
        self.reinforce_weight = reinforce_weight
        self.entropy_weight = entropy_weight
        if hard:
            self.baseline = self.add_weight(
                shape=(), initializer="zeros", trainable=False, autocast=False, name="baseline"
            )

    @classmethod
    def find_unused_settings(cls, settings: dict[str, Any]) -> dict[str, str]:
        keys = [] if settings["hard"] else ["reinforce_weight", "entropy_weight", "expectation_chance"]
        return dict.fromkeys(keys, "the attention is soft")

    def compute_penalties(self, prediction: Prediction, training: bool) -> dict[str, Tensor]:
        mask = prediction.mask
        weights = prediction.attention * mask[:, :, None]
        is_caption = ops.max(mask, axis=1)
        # sum_i (1 - sum_t a_ti)^2, equation 14
        coverage_error = ops.sum(ops.square(1 - ops.sum(weights, axis=1)), axis=1)
        terms = {"doubly_stochastic": self.doubly_stochastic * coverage_error * is_caption}
        if not (self.hard and training):
            return terms

        # The reward is the mean log-likelihood of a word.
        reward = ops.stop_gradient(-ops.sum(prediction.compute_nll(), 1) / ops.maximum(ops.sum(mask, 1), 1))
        log_prob = ops.sum(prediction.log_prob * mask, axis=1)  # log p(s | a), or zero under the expected context
        entropy = -ops.sum(weights * ops.log(ops.maximum(weights, MIN_WEIGHT)), axis=(1, 2))  # H[s]
        terms["reinforce"] = -self.reinforce_weight * (reward - self.baseline) * log_prob
        terms["entropy_bonus"] = -self.entropy_weight * entropy
        mean_reward = ops.sum(reward) / ops.maximum(ops.sum(is_caption), 1)
        self.baseline.assign(0.9 * self.baseline + 0.1 * mean_reward)  # b_k = 0.9 b_k-1 + 0.1 r
        return terms
