"""The base class of the models that classify a text or a pair of texts."""

from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from zoo.common.types import Batch, JsonDict, Shape, Tensor
from zoo.families.registry import BackboneKind, make_family
from zoo.families.source import PretrainedSource
from zoo.layers.word_embedding import WordEmbedding
from zoo.layers.word_pooling import Segment, WordStates, encode_words
from zoo.models.model import Model, Prediction, make_dummy_batch
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear
from zoo.storage.migrations import migrate_input_names

ENCODER_DROPOUT = 0.1  # BERT's default


class WordEmbeddingConfig(NamedTuple):
    size: int
    width: int
    dropout: float
    frozen: bool


class PoolerOutput(NamedTuple):
    features: Tensor  # [B, D], the input of the classification head
    attention: Tensor  # [B, hops, T], over the words
    between: Tensor = None  # [B, T, T], the word-to-word attention, if the model has any
    states: WordStates | None = None  # the backbone's outputs, if the model has one


class Classifier(Model):
    """Maps the words [B, T] of a text to logits [B, labels].

    The inputs are `words` and their `spelling`, or with a backbone those of `encode_words`. A pair of texts is one
    row, whose `segment_ids` [B, T] are 1 at the words of the second.

    Args:
        config: a checkpoint's config.json. Without one, the model learns an embedding for each word.
        hidden: the layer between the pooled features and the output layer.
        to_labels: the output layer, if it is not linear. The last axis of each of its weights is over the labels.
    """

    backbone_kind = BackboneKind.TEXT_ENCODER
    output_layer = "to_labels"
    has_pretrained_pooling: ClassVar[bool] = False  # If so, its tokens must be exactly those of the checkpoint.
    has_linear_head: ClassVar[bool] = False  # whether `to_labels` is applied directly to the pooled features

    def __init__(
        self,
        labels: int,
        config: JsonDict | None,
        words: WordEmbeddingConfig | None,
        hidden: keras.layers.Layer,
        dropout: float,
        to_labels: keras.layers.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.encoder = make_family(config).make_backbone(self.special_ids, ENCODER_DROPOUT) if config else None
        if words and not config:
            self.words = WordEmbedding(words.size, words.width, True, words.dropout, self.special_ids.unknown)
            self.words.table.trainable = not words.frozen
        width = (self.encoder or self.words).width
        self.segment_embedding = self.add_weight(shape=(width,), initializer="zeros", name="segment_embedding")
        self.hidden = hidden
        self.dropout = Dropout(dropout)
        self.to_labels = to_labels or Linear(labels)

    def build(self, shapes: dict[str, Shape]) -> None:
        self.classify_batch(make_dummy_batch(migrate_input_names(shapes)))

    def load_pretrained(self, source: PretrainedSource, labels: list[str]) -> None:
        source.load_weights(source.family.map_weights(self.encoder))
        source.load_weights(source.family.map_segment_weights(self.segment_embedding))

    def pool_words(
        self, x: Tensor, mask: Tensor, is_second: Tensor, states: WordStates | None, training: bool
    ) -> PoolerOutput:
        """Pools the word vectors `x` [B, T, D]. `states` are the backbone's outputs, or None without a backbone."""
        raise NotImplementedError

    def classify_batch(self, inputs: Batch, training: bool = False) -> tuple[Tensor, PoolerOutput]:
        """The logits in float32, and the pooled features with their attention."""
        mask = self.get_mask(inputs, "words")
        is_second = self._find_second_words(inputs)
        x, states = self._embed_words(inputs, is_second, training)
        pooled = self.pool_words(self.dropout(x, training=training), mask, is_second, states, training)
        if pooled.between is None and states:
            pooled = pooled._replace(between=states.last_attention)
        return self.compute_logits(pooled.features, training), pooled._replace(states=states)

    def predict_logits(self, inputs: Batch) -> Tensor:
        """The logits of `classify_batch` in inference. A subclass may skip what only the attention needs."""
        return self.classify_batch(inputs)[0]

    def compute_logits(self, features: Tensor, training: bool) -> Tensor:
        hidden = self.hidden(self.dropout(features, training=training))
        return ops.cast(self.to_labels(self.dropout(hidden, training=training)), "float32")

    def call(self, inputs: Batch, training: bool = False) -> Tensor:
        prediction = self.predict_labels(migrate_input_names(inputs), training)
        for penalty in self.compute_penalties(prediction, training).values():
            self.add_loss(ops.mean(penalty))
        return prediction.logits[:, 0]

    def predict_labels(self, batch: Batch, training: bool = False) -> Prediction:
        """In training, the batch also has `labels` [B, 1], or for multi-label data `label_indicators` [B, labels]."""
        logits, pooled = self.classify_batch(batch, training)
        mask = ops.cast(ops.any(self.get_mask(batch, "words"), axis=1, keepdims=True), "float32")
        if "label_indicators" in batch:
            # Each label is a binary decision, and softmax(0, z) = (1 - sigmoid(z), sigmoid(z)).
            binary_logits = ops.stack([ops.zeros_like(logits), logits], axis=-1)
            return Prediction(binary_logits, batch["label_indicators"], mask * ops.ones_like(logits), pooled.attention)
        return Prediction(logits[:, None], batch.get("labels"), mask, pooled.attention)

    def get_head_weights(self) -> list[keras.Variable]:
        pretrained_ids = set(map(id, (self.encoder or self.words).weights))
        return [weight for weight in self.trainable_weights if id(weight) not in pretrained_ids]

    def make_segment(self, inputs: Batch) -> Segment:
        """The subwords of a pair's second text, with their embedding."""
        is_second = self._find_second_words(inputs)
        word_starts = ops.cast(inputs["word_start_indices"], "int32")
        segment_start = ops.min(ops.where(is_second, word_starts, 2**30), axis=1, keepdims=True)
        token_mask = ops.arange(ops.shape(inputs["token_ids"])[1]) >= segment_start
        return Segment(ops.convert_to_tensor(self.segment_embedding), token_mask, ops.any(is_second, axis=1))

    def _find_second_words(self, inputs: Batch) -> Tensor:
        return ops.cast(inputs["segment_ids"], "bool") & self.get_mask(inputs, "words")

    def _embed_words(self, inputs: Batch, is_second: Tensor, training: bool) -> tuple[Tensor, WordStates | None]:
        if self.encoder is None:
            x = self.words(inputs["words"], inputs["spelling"], training=training)
            return x + ops.cast(is_second, x.dtype)[..., None] * ops.cast(self.segment_embedding, x.dtype), None
        states = encode_words(self.encoder, self.special_ids, inputs, self.make_segment(inputs), training)
        return states.hidden_states[-1], states
