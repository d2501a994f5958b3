"""The base class of the models that generate text."""

from typing import Any

import keras
from keras import ops

from zoo.common.types import Batch, Prompt, Shape, Tensor
from zoo.families.source import PretrainedSource
from zoo.layers.backbones import EncoderDecoderBackbone
from zoo.layers.decoder import Decoder, DecoderOutput, Memory
from zoo.models.model import Model, Prediction
from zoo.primitives.masks import zero_padded_rows
from zoo.primitives.shapes import repeat_rows


class EncoderDecoder(Model):
    """Maps `{"source": ..., "target": ids [N, T]}` to logits [N, T, V] for that same target.

    A target ends with the end token and padding; the model shifts it. `source_mask` and `target_mask` are optional
    padding masks. A source may have K targets, in consecutive rows, which then share its encoding. With plain Keras:

        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0))
        model.fit({"source": source, "target": target}, target)
    """

    source_dtype = "int32"

    def __init__(self, encoder: keras.layers.Layer, decoder: Decoder, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder
        self.decoder = decoder

    def build(self, shapes: dict[str, Shape]) -> None:
        # A pass on constants creates every weight here, and none inside a traced loop.
        source = ops.ones((1, *(size or 2 for size in shapes["source"][1:])), self.source_dtype)
        self.teacher_force(self.encode(source), ops.ones((1, 2), "int32"))

    def load_pretrained(self, source: PretrainedSource, labels: list[str]) -> None:
        source.load_weights(source.family.map_weights(EncoderDecoderBackbone(self.encoder, self.decoder)))

    def encode(self, source: Tensor, mask: Tensor = None, training: bool = False) -> Memory:
        if mask is None and self.source_dtype == "int32":
            mask = self.get_mask({"source": source}, "source")
        return self.decoder.build_memory(self.encoder(source, mask, training=training))

    def make_prompt(self, memory: Memory) -> Prompt:
        """The tokens before the first one of the target."""
        token_ids = ops.full((ops.shape(memory.mask)[0], 1), self.special_ids.start, "int32")
        prefix = self.decoder.get_prompt_prefix(memory)
        return Prompt(token_ids if prefix is None else ops.concatenate([prefix, token_ids], axis=1))

    def teacher_force(self, memory: Memory, target: Tensor, training: bool = False) -> DecoderOutput:
        token_ids, prefix_length = self._shift_target(memory, target)
        output = self.decoder(token_ids, memory, training=training)
        return DecoderOutput(*(x[:, prefix_length:] for x in output)) if prefix_length else output

    def compute_attention_maps(self, memory: Memory, target: Tensor) -> dict[str, Tensor]:
        """The attention weights with which the model generates `target`, by kind. Rows of padding are zero."""
        token_ids, prefix_length = self._shift_target(memory, target)
        target_mask = self.get_mask({"target": target}, "target")
        maps = {
            kind: zero_padded_rows(weights[..., prefix_length:, :], target_mask)
            for kind, weights in self.decoder.compute_attention_maps(token_ids, memory).items()
        }
        if memory.attention is not None:
            maps["encoder_attention"] = zero_padded_rows(memory.attention, memory.mask)
        return maps

    def predict_labels(self, batch: Batch, training: bool = False) -> Prediction:
        target = ops.cast(batch["target"], "int32")
        mask = ops.cast(self.get_mask(batch, "target"), "float32")
        memory = self.encode(batch["source"], batch.get("source_mask"), training)
        features, weights, log_prob = self.teacher_force(memory, target, training)
        return Prediction(self.decoder.lexicon.compute_logits(features), target, mask, weights, log_prob, memory)

    def call(self, inputs: Batch, training: bool = False) -> Tensor:
        prediction = self.predict_labels(inputs, training)
        for penalty in self.compute_penalties(prediction, training).values():
            self.add_loss(ops.sum(penalty) / ops.sum(prediction.mask))
        return prediction.logits

    def _shift_target(self, memory: Memory, target: Tensor) -> tuple[Tensor, int]:
        """The decoder's input for `target`, and how many of its tokens precede the start token."""
        token_ids = ops.pad(target, ((0, 0), (1, 0)), constant_values=self.special_ids.start)[:, :-1]
        prefix = self.decoder.get_prompt_prefix(memory)
        if prefix is None:
            return token_ids, 0
        repeated = repeat_rows(prefix, ops.shape(target)[0] // ops.shape(prefix)[0])
        return ops.concatenate([repeated, token_ids], axis=1), prefix.shape[1]
