"""BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding (Devlin et al. 2019)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.common.types import Tensor
from zoo.layers.backbones import BackboneOutput, TextBackbone
from zoo.layers.transformer_block import EncoderBlock, TransformerConfig, apply_blocks
from zoo.primitives.dropout import Dropout


class BertBackbone(TextBackbone):
    """A post-norm Transformer encoder with learned positions, which include the first segment's embedding."""

    def __init__(
        self, vocabulary_size: int, max_length: int, configs: Sequence[TransformerConfig], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.width = configs[0].width
        self.layer_count = len(configs)
        self.max_length = max_length
        self.embeddings = self._add_table(vocabulary_size, "embeddings")
        self.positions = self._add_table(max_length, "positions")
        self.norm = configs[0].make_norm()
        self.dropout = Dropout(configs[0].dropout)
        self.blocks = [EncoderBlock(config) for config in configs]
        self.built = True
        self(ops.zeros((1, 2), "int32"), None)

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        return ops.take(self.embeddings, token_ids, axis=0)

    def call(self, inputs: Tensor, padding_mask: Tensor, training: bool = False) -> BackboneOutput:
        x = self.dropout(self._embed_inputs(inputs), training=training)
        outputs = apply_blocks(self.blocks, x, padding_mask, training=training)
        return BackboneOutput([output.hidden_states for output in outputs], [output.self_weights for output in outputs])

    def compute_pooled_state(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        x = self._embed_inputs(inputs)
        for block in self.blocks:
            x = block(x, padding_mask, first_only=block is self.blocks[-1]).hidden_states
        return x[:, 0]

    def _embed_inputs(self, inputs: Tensor) -> Tensor:
        x = self.embed_tokens(inputs) if len(inputs.shape) == 2 else ops.cast(inputs, "float32")
        return self.norm(x + ops.take(self.positions, ops.arange(ops.shape(x)[1]), axis=0))

    def _add_table(self, row_count: int, name: str) -> keras.Variable:
        initializer = keras.initializers.RandomNormal(stddev=0.02)
        return self.add_weight(shape=(row_count, self.width), initializer=initializer, autocast=False, name=name)
