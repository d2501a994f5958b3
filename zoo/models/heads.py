"""The models that take their backbone from a hub checkpoint, of any registered family of the right kind.

Recipes and `.keras` files store these class names, which are those of each kind's first family. In each, `config` is
the checkpoint's resolved config.json, and `max_source_length` is the limit on an input's length.
"""

from typing import Any

import keras
from keras import ops
from pydantic import PositiveInt

from zoo.common.bio_tags import OUTSIDE
from zoo.common.settings import Rate
from zoo.common.types import Batch, JsonDict, Shape, Tensor
from zoo.families.labels import map_head_weights, read_sequence_labels, read_token_tags
from zoo.families.registry import BackboneKind, make_family
from zoo.families.source import PretrainedSource
from zoo.layers.word_pooling import Segment, encode_start_state, encode_words
from zoo.models.classifier import Classifier, PoolerOutput
from zoo.models.encoder_decoder import EncoderDecoder
from zoo.models.speech_model import SpeechModel
from zoo.models.tagger import Tagger
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear


@keras.saving.register_keras_serializable("zoo")
class BertTagger(Tagger):
    """Tags each word from the last state of its first subword. A learned embedding marks the predicate, if any.

    Args:
        dropout: the rate for the embeddings, each sublayer's output and the last states.
    """

    backbone_kind = BackboneKind.TEXT_ENCODER

    def __init__(
        self,
        config: JsonDict,
        tags: int,
        dropout: Rate = 0.1,
        max_source_length: PositiveInt = 10_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.encoder = make_family(config).make_backbone(self.special_ids, dropout)
        self.dropout = Dropout(dropout)
        self.to_tags = Linear(tags)
        self.segment_embedding = self.add_weight(
            shape=(self.encoder.width,), initializer="zeros", name="segment_embedding"
        )

    def load_pretrained(self, source: PretrainedSource, labels: list[str]) -> None:
        source.load_weights(source.family.map_weights(self.encoder))
        trained_tags = read_token_tags(source.config)
        tags = [tag if tag in trained_tags else f"I{tag[1:]}" for tag in labels]  # A head may have no B tags.
        if set(tags) & set(trained_tags) - {OUTSIDE}:
            source.load_weights(map_head_weights(source.family.token_head_key, self.to_tags, tags, trained_tags))

    def tag_words(self, inputs: Batch, training: bool = False) -> tuple[Tensor, Tensor]:
        word_starts = ops.cast(inputs["word_start_indices"], "int32")
        is_predicate = ops.arange(ops.shape(word_starts)[1]) == ops.cast(inputs["predicate"], "int32")[:, None]
        predicate_start = ops.max(ops.where(is_predicate, word_starts, -1), axis=1, keepdims=True)
        token_mask = ops.arange(ops.shape(inputs["token_ids"])[1]) == predicate_start
        segment = Segment(ops.convert_to_tensor(self.segment_embedding), token_mask)
        states = encode_words(self.encoder, self.special_ids, inputs, segment, training)
        logits = self.to_tags(self.dropout(states.hidden_states[-1], training=training))
        return ops.cast(logits, "float32"), states.attention

    def get_head_weights(self) -> list[keras.Variable]:
        return [self.segment_embedding, *self.to_tags.weights]


@keras.saving.register_keras_serializable("zoo")
class BertClassifier(Classifier):
    """Labels a text from its start token (Devlin et al. 2019, section 4.1).

    Its attention is that token's in the last layer, averaged over the heads.
    """

    has_pretrained_pooling = True

    def __init__(
        self,
        labels: int,
        config: JsonDict,
        dropout: Rate = 0.1,
        max_source_length: PositiveInt = 10_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(labels, config, None, make_family(config).make_pooler(), dropout, **kwargs)

    def load_pretrained(self, source: PretrainedSource, labels: list[str]) -> None:
        super().load_pretrained(source, labels)
        trained_labels = [label.casefold() for label in read_sequence_labels(source.config)]
        if trained_labels:
            labels = [label.casefold() for label in labels]
            table = map_head_weights(source.family.sequence_head_key, self.to_labels, labels, trained_labels)
            source.load_weights(table | source.family.map_pooler_weights(self.hidden))

    def pool_words(self, x: Tensor, mask: Tensor, is_second: Tensor, states: Any, training: bool) -> PoolerOutput:
        return PoolerOutput(states.start_state, ops.mean(states.start_attention, axis=1, keepdims=True))

    def predict_logits(self, inputs: Batch) -> Tensor:
        encoder: Any = self.encoder
        state = encode_start_state(encoder, self.special_ids, inputs, self.make_segment(inputs))
        return self.compute_logits(state, training=False)


@keras.saving.register_keras_serializable("zoo")
class T5(EncoderDecoder):
    """A pretrained text-to-text model.

    Args:
        dropout: the rate for the embeddings and each sublayer's output.
    """

    backbone_kind = BackboneKind.TEXT_TO_TEXT
    fits_float16 = False  # T5's feed-forward layers were trained in bfloat16, and output values above 65,504.

    def __init__(
        self,
        vocabulary_size: int,
        config: JsonDict,
        dropout: Rate = 0.1,
        max_source_length: PositiveInt = 1024,
        **kwargs: Any,
    ) -> None:
        family = make_family({"model_type": "t5"} | config)
        super().__init__(*family.make_backbone(vocabulary_size, dropout), **kwargs)


@keras.saving.register_keras_serializable("zoo")
class Whisper(SpeechModel):
    """A pretrained speech-to-text model. The source is a spectrogram, or the encoder's states.

    Args:
        language: a code such as "de". By default it is the config's, or else is detected for each example.
        frozen: whether the encoder's weights are excluded from training.
        dropout: the rate for each sublayer's output.
    """

    backbone_kind = BackboneKind.SPEECH_TO_TEXT
    has_fixed_window = True
    detects_speech = True

    def __init__(
        self,
        vocabulary_size: int,
        config: JsonDict,
        language: str | None = None,
        frozen: bool | None = None,
        dropout: Rate = 0.0,
        **kwargs: Any,
    ) -> None:
        config = {"model_type": "whisper"} | config | ({"prompt_language": language} if language else {})
        super().__init__(*make_family(config).make_backbone(vocabulary_size, dropout), **kwargs)
        self.stride = self.encoder.stride
        self.spectrogram_shape = (self.stride * self.encoder.states_shape[0], config.get("num_mel_bins", 80))
        self.language_codes = self.decoder.language_codes
        self.max_output_length = self.decoder.max_output_length
        self.states_shape = self.encoder.states_shape if frozen else None

    def build(self, shapes: dict[str, Shape]) -> None:
        self.encoder.build(shapes["source"])
        self.encoder.trainable = self.states_shape is None
        super().build({"source": (None, *self.encoder.states_shape)})  # States skip the slow encoder.
