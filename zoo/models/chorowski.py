"""Attention-Based Models for Speech Recognition (Chorowski et al. 2015), with a CTC head (Kim et al. 2017)."""

from typing import Any, Literal

import keras
from keras import ops
from pydantic import NonNegativeFloat, PositiveInt

from zoo.attention import Normaliser
from zoo.attention.factory import make_attention
from zoo.common.settings import Rate
from zoo.common.types import EncoderOutput, Tensor
from zoo.layers.cells import CELLS, CellName
from zoo.layers.decoder import Memory
from zoo.layers.lexicon import Lexicon
from zoo.layers.norm import LayerNorm
from zoo.layers.spec_augment import SpecAugment
from zoo.layers.text_encoders import RecurrentEncoder
from zoo.models.bahdanau import BahdanauDecoder
from zoo.models.model import Prediction
from zoo.models.speech_model import SpeechModel
from zoo.primitives.linear import Linear
from zoo.primitives.masks import compute_masked_mean, count_tokens


class SpeechEncoder(keras.layers.Layer):
    """A log-mel spectrogram [B, F, bands] -> one output vector for every `stride` frames."""

    def __init__(self, stride: int, units: int, augment: SpecAugment, recurrences: RecurrentEncoder, **kwargs: Any):
        super().__init__(**kwargs)
        self.stride = stride
        self.augment = augment
        self.recurrences = recurrences
        self.from_frames = Linear(units, activation="relu")
        self.norm = LayerNorm()

    def call(self, frames: Tensor, padding_mask: Tensor = None, training: bool = False) -> EncoderOutput:
        mask = ops.ones_like(frames[..., 0], "bool") if padding_mask is None else ops.cast(padding_mask, "bool")
        # A microphone and its gain add a constant to each band's logarithm, so the mean is subtracted.
        x = (frames - compute_masked_mean(frames, mask)[:, None]) * ops.cast(mask, frames.dtype)[..., None]
        x = self.augment(x, mask, training=training)
        x = ops.pad(x, ((0, 0), (0, -ops.shape(x)[1] % self.stride), (0, 0)))
        x = ops.reshape(x, (ops.shape(x)[0], -1, self.stride * frames.shape[-1]))
        return self.recurrences(self.norm(self.from_frames(x)), mask[:, :: self.stride], training=training)


@keras.saving.register_keras_serializable("zoo")
class Chorowski(SpeechModel):
    """Bahdanau's decoder over a spectrogram, with attention by content and by the previous alignment.

    Args:
        bands: the number of mel bands of the spectrogram.
        stride: the number of 10 ms frames for each encoder output.
        units, encoder_units: the widths of the decoder's state and of the encoder's outputs.
        embedding, attention_units: the widths of an embedding and of the score's hidden layer.
        score: "additive" attends by content alone.
        ctc_loss: the weight of the CTC loss, relative to the decoder's. CTC enforces a monotonic alignment, which
            attention alone needs much more data to learn.
        masking, warping: `max_mask_fraction` and `max_warp` of `SpecAugment`.
    """

    has_ctc_head = True
    output_layer = "to_ctc"

    def __init__(
        self,
        vocabulary_size: int,
        bands: PositiveInt = 40,
        stride: PositiveInt = 4,
        units: PositiveInt = 128,
        encoder_units: PositiveInt = 256,
        encoder_layers: PositiveInt = 3,
        embedding: PositiveInt = 64,
        attention_units: PositiveInt = 64,
        score: Literal["location_aware", "additive"] = "location_aware",
        normaliser: Normaliser = "softmax",
        cell: CellName = "gru",
        dropout: Rate = 0.2,
        ctc_loss: NonNegativeFloat = 1.0,
        masking: Rate = 0.2,
        warping: Rate = 0.1,
        **kwargs: Any,
    ) -> None:
        recurrences = RecurrentEncoder(None, cell, encoder_units, encoder_layers, (False, True), dropout)
        attention = make_attention(score, normaliser, attention_units, max_length=0)
        lexicon = Lexicon(vocabulary_size, embedding)
        super().__init__(
            SpeechEncoder(stride, encoder_units, SpecAugment(masking, warping), recurrences),
            BahdanauDecoder(lexicon, attention, CELLS[cell](units), "learned", embedding, dropout),
            **kwargs,
        )
        self.stride = stride
        self.ctc_loss = ctc_loss
        self.to_ctc = Linear(vocabulary_size)
        self.spectrogram_shape = (None, bands)
        self.to_ctc.build((None, encoder_units))

    def compute_ctc_logits(self, memory: Memory) -> Tensor:
        """[B, S, V] in float32. The padding id is the CTC blank."""
        return ops.cast(self.to_ctc(memory.values), "float32")

    def compute_penalties(self, prediction: Prediction, training: bool) -> dict[str, Tensor]:
        token_counts = count_tokens(prediction.mask)
        label_lengths = ops.maximum(token_counts - 1, 0)  # CTC labels exclude the end token.
        logit_lengths = ops.maximum(count_tokens(prediction.memory.mask), 1)
        logits = self.compute_ctc_logits(prediction.memory)
        nll = ops.ctc_loss(prediction.labels, logits, label_lengths, logit_lengths, self.special_ids.pad)
        return {"ctc": self.ctc_loss * ops.where(token_counts > 0, nll, 0.0)}
