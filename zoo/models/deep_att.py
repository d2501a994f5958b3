"""Deep Semantic Role Labeling with Self-Attention (Tan et al. 2018)."""

from itertools import cycle
from typing import Any, Literal

import keras
from keras import ops
from pydantic import PositiveInt

from zoo.common.settings import Rate
from zoo.common.types import NO_PREDICATE, Batch, Tensor
from zoo.families.registry import BackboneKind
from zoo.layers.convolution import GatedConvolution
from zoo.layers.layer_mix import LayerMix
from zoo.layers.positions import add_positions
from zoo.layers.text_encoders import Recurrence
from zoo.layers.transformer_block import FeedForward, Residual, TransformerConfig
from zoo.layers.word_embedding import WordEmbedding
from zoo.models.tagger import Tagger
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear

Sublayer = Literal["feed_forward", "recurrent", "convolutional"]


class BidirectionalLSTM(keras.layers.Layer):
    """Two LSTMs in opposite directions, summed."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.passes = [Recurrence("lstm", units, backward) for backward in (False, True)]

    def call(self, x: Tensor, padding_mask: Tensor) -> Tensor:
        return sum(recurrence(x, padding_mask)[0] for recurrence in self.passes)


class DeepAttBlock(keras.layers.Layer):
    """A nonlinear sublayer, then self-attention: the reverse of a Transformer's order."""

    def __init__(self, config: TransformerConfig, sublayer: Sublayer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        sequence_layer_class = BidirectionalLSTM if sublayer == "recurrent" else GatedConvolution
        self.nonlinear = FeedForward(config) if sublayer == "feed_forward" else sequence_layer_class(config.width)
        self.self_attention = config.make_attention()
        self.residuals = [Residual(config) for _ in range(2)]

    def call(
        self, x: Tensor, padding_mask: Tensor, attention_mask: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`padding_mask` [B, T] is false at padding. `attention_mask` may also exclude words from self-attention."""
        residual = self.residuals[0]
        options = {"training": training} if isinstance(self.nonlinear, FeedForward) else {"padding_mask": padding_mask}
        x = residual(x, self.nonlinear(residual.normalize_input(x), **options), training=training)

        residual = self.residuals[1]
        query = residual.normalize_input(x)
        context, weights, _ = self.self_attention(query, query, mask=attention_mask, training=training)
        return residual(x, context, training=training), weights


@keras.saving.register_keras_serializable("zoo")
class DeepAtt(Tagger):
    """Tags `{"words": [B, T], "spelling": [B, T, F], "predicate": [B]}`.

    Args:
        vocabulary_size, tags: the numbers of words and of tags. With `vocabulary_size=0`, a frozen encoder's `states`
            [B, T, layers, D] and their `words_mask` replace the inputs `words` and `spelling`.
        embedding, flag_embedding: the widths of the word and predicate flag embeddings. A layer's width is their sum.
        sublayer, feed_forward: the nonlinear sublayer, and its hidden width if it is the feed-forward one.
        positions: the origin of the positions: the sentence's "start", as in the paper, or the "predicate".
        spelling: whether to add embeddings of a word's affixes and shape, which also cover unknown words.
        pre_norm: whether to normalize each sublayer's input. The paper normalizes the residual sum.
        word_dropout: the dropout rate of word ids (the spelling is kept), or of the elements of a word's state.
        dropout, attention_dropout, relu_dropout: the rates for sublayer outputs, attention weights and hidden layers.
        max_source_length: the maximum number of words in a sentence.
        frozen_words: whether to freeze the pretrained vectors, so that words absent from training stay comparable.
        towards_predicate: in every second layer, a word attends only to the span from itself to the predicate.
            That span's content, such as the start of a clause, indicates whether the word has a role.
    """

    backbone_kind = BackboneKind.TEXT_ENCODER
    freezes_backbone = True

    def __init__(
        self,
        vocabulary_size: int,
        tags: int,
        embedding: PositiveInt = 96,
        flag_embedding: PositiveInt = 32,
        layers: PositiveInt = 4,
        heads: PositiveInt = 4,
        sublayer: Sublayer = "convolutional",
        feed_forward: PositiveInt = 384,
        positions: Literal["start", "predicate"] = "predicate",
        spelling: bool = True,
        pre_norm: bool = True,
        word_dropout: Rate = 0.1,
        dropout: Rate = 0.2,
        attention_dropout: Rate = 0.0,
        relu_dropout: Rate = 0.0,
        max_source_length: PositiveInt = 512,
        frozen_words: bool = False,
        towards_predicate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.positions = positions
        self.towards_predicate = towards_predicate
        width = embedding + flag_embedding
        config = TransformerConfig(width, heads, feed_forward, pre_norm, dropout, attention_dropout, relu_dropout)
        if vocabulary_size:
            self.words = WordEmbedding(vocabulary_size, embedding, spelling, word_dropout, self.special_ids.unknown)
            self.words.table.trainable = not frozen_words
        else:
            self.words = LayerMix(embedding, word_dropout)
        self.flags = WordEmbedding(3, flag_embedding)
        self.dropout = Dropout(dropout)
        self.blocks = [DeepAttBlock(config, sublayer) for _ in range(layers)]
        self.last_norm = config.make_final_norm()
        self.to_tags = Linear(tags)

    @classmethod
    def find_unused_settings(cls, settings: dict[str, Any]) -> dict[str, str]:
        keys = [] if settings["sublayer"] == "feed_forward" else ["feed_forward", "relu_dropout"]
        return dict.fromkeys(keys, f"the sublayer is '{settings['sublayer']}'")

    def tag_words(self, inputs: Batch, training: bool = False) -> tuple[Tensor, Tensor]:
        predicate = ops.cast(inputs["predicate"], "int32")[:, None]
        padding_mask = self.get_mask(inputs, "words")
        word_indices = ops.arange(ops.shape(padding_mask)[1])[None]
        flags = ops.where(predicate == NO_PREDICATE, 2, ops.cast(word_indices == predicate, "int32"))
        words = (inputs["states"], flags == 1) if "states" in inputs else (inputs["words"], inputs["spelling"])
        x = ops.concatenate([self.words(*words, training=training), self.flags(flags)], axis=-1)
        x = add_positions(x, start=-predicate if self.positions == "predicate" else 0)

        masks = [padding_mask]
        if self.towards_predicate:
            masks.append(padding_mask[:, None] & _make_predicate_mask(predicate, word_indices))
        x = self.dropout(x, training=training)
        attentions = []
        for block, attention_mask in zip(self.blocks, cycle(masks), strict=False):
            x, weights = block(x, padding_mask, attention_mask, training=training)
            attentions.append(weights)
        return ops.cast(self.to_tags(self.last_norm(x)), "float32"), ops.stack(attentions, axis=1)


def _make_predicate_mask(predicate: Tensor, word_indices: Tensor) -> Tensor:
    """[B, T, S]: whether index s is between word t and the predicate p [B, 1]. All true without a predicate."""
    # (s - t)(s - p) <= 0
    is_between = (word_indices[:, None] - word_indices[..., None]) * (word_indices - predicate)[:, None] <= 0
    return is_between | (predicate == NO_PREDICATE)[..., None]
