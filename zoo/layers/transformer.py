"""The Transformer's encoder and decoder stacks. Each takes token ids [N, T] or input embeddings [N, T, D]."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.attention import RelativePositionBias
from zoo.common.types import Cache, EncoderOutput, KeyValue, Prompt, Tensor
from zoo.layers.decoder import Decoder, DecoderOutput, Memory, PrefillOutput, State, compute_summary
from zoo.layers.lexicon import Lexicon
from zoo.layers.positions import add_positions
from zoo.layers.transformer_block import BlockOutput, DecoderBlock, EncoderBlock, TransformerConfig, apply_blocks
from zoo.primitives.dropout import Dropout
from zoo.primitives.linear import Linear
from zoo.primitives.masks import count_tokens
from zoo.primitives.shapes import repeat_rows


class TransformerEncoder(keras.layers.Layer):
    """A block for each of `configs`, which must have equal `heads`, since the attention weights are stacked.

    Args:
        position_bias: a bias that all blocks share. It replaces the sinusoids, as rotary positions do.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        configs: Sequence[TransformerConfig],
        position_bias: RelativePositionBias | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.lexicon = lexicon
        self.dropout = Dropout(configs[0].dropout)
        self.position_bias = position_bias
        self.adds_sinusoids = position_bias is None and configs[0].rotary_base is None
        self.blocks = [EncoderBlock(config, position_bias) for config in configs]
        self.last_norm = configs[-1].make_final_norm()

    def call(self, inputs: Tensor, padding_mask: Tensor, training: bool = False) -> EncoderOutput:
        x = self.lexicon.embed_tokens(inputs) if len(inputs.shape) == 2 else inputs
        x = add_positions(x) if self.adds_sinusoids else x
        outputs = apply_blocks(self.blocks, self.dropout(x, training=training), padding_mask, training=training)
        attention = ops.stack([output.self_weights for output in outputs], axis=1)
        return EncoderOutput(self.last_norm(outputs[-1].hidden_states), padding_mask, attention=attention)


class TransformerDecoder(Decoder):
    """A causal block for each of `configs`. If none has cross-attention, the memory is None.

    Args:
        alignment_layer: the layer whose cross-attention, averaged over heads, is the model's `attention`.
        pooled: add the source's summary to every embedding.
        position_bias: as in the encoder.
        alignment_head: use only that layer's first head, at the step whose input is the token (Garg et al. 2019).
    """

    def __init__(
        self,
        lexicon: Lexicon,
        configs: Sequence[TransformerConfig],
        alignment_layer: int = -1,
        pooled: bool = False,
        position_bias: RelativePositionBias | None = None,
        alignment_head: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.alignment_layer = alignment_layer
        self.alignment_head = alignment_head
        self.lexicon = lexicon
        self.dropout = Dropout(configs[0].dropout)
        self.position_bias = position_bias
        self.adds_sinusoids = position_bias is None and configs[0].rotary_base is None
        self.blocks = [DecoderBlock(config, position_bias) for config in configs]
        self.last_norm = configs[-1].make_final_norm()
        self.from_summary = Linear(configs[0].width) if pooled else None

    def build_memory(self, encoder_output: EncoderOutput) -> Memory:
        summary = None if self.from_summary is None else self.from_summary(compute_summary(encoder_output))
        keys = [block.project_memory(encoder_output.values) for block in self.blocks]
        return Memory(encoder_output.values, keys, encoder_output.mask, summary, encoder_output.attention)

    def get_cache_shapes(self) -> list[tuple[int, int]]:
        return [(block.self_attention.key_value_heads, block.head_size) for block in self.blocks]

    def prefill(self, prompt: Prompt, memory: Memory) -> PrefillOutput:
        if prompt.token_ids.shape[1] == 1:
            return PrefillOutput(())
        # The last token is dropped from the output and not the input, which could then be empty.
        outputs = self.apply_stack(prompt.token_ids, memory, prompt.padding_mask)
        return PrefillOutput((), [KeyValue(*(x[:, :, :-1] for x in output.key_value)) for output in outputs])

    def decode_step(
        self, token_ids: Tensor, state: State, memory: Memory, cache: Cache, kernel: Tensor = None
    ) -> tuple[Tensor, State]:
        hidden_states = self.apply_stack(token_ids[:, None], memory, cache=cache)[-1].hidden_states
        features = self.last_norm(hidden_states)[:, 0]
        return self.lexicon.compute_logits(features, kernel), state

    def call(
        self, inputs: Tensor, memory: Memory, padding_mask: Tensor = None, training: bool = False
    ) -> DecoderOutput:
        outputs = self.apply_stack(inputs, memory, padding_mask, training=training)
        features = self.last_norm(outputs[-1].hidden_states)
        weights = None if memory is None else self.compute_alignment(outputs)
        return DecoderOutput(features, weights, ops.zeros(ops.shape(inputs)[:2], "float32"))

    def compute_attention_maps(self, token_ids: Tensor, memory: Memory) -> dict[str, Tensor]:
        outputs = self.apply_stack(token_ids, memory)
        maps = {"decoder_attention": ops.stack([output.self_weights for output in outputs], axis=1)}
        if memory is not None:
            cross_weights = [output.cross_weights for output in outputs if output.cross_weights is not None]
            maps |= {"attention": self.compute_alignment(outputs), "cross_attention": ops.stack(cross_weights, axis=1)}
        return maps

    def apply_stack(
        self,
        inputs: Tensor,
        memory: Memory | None,
        padding_mask: Tensor = None,
        cache: Cache | None = None,
        training: bool = False,
    ) -> list[BlockOutput]:
        first_position = 0 if cache is None else cache.position
        if padding_mask is not None:  # Positions count from the first token after the left padding.
            first_position = -count_tokens(~padding_mask)[:, None]
        x = self.lexicon.embed_tokens(inputs) if len(inputs.shape) == 2 else inputs
        x = self.embed_positions(x, first_position)
        keys = None if memory is None else memory.keys
        mask = None if memory is None else memory.mask
        if memory is not None and self.from_summary is not None:
            x += repeat_rows(memory.summary, ops.shape(x)[0] // ops.shape(memory.summary)[0])[:, None]
        x = self.dropout(x, training=training) if cache is None else cache.gather_active(x)
        return apply_blocks(self.blocks, x, padding_mask, keys, memory_mask=mask, cache=cache, training=training)

    def embed_positions(self, x: Tensor, first_position: Tensor) -> Tensor:
        """`x` [N, T, D] plus its position embeddings. `first_position` is a scalar or [N, 1]."""
        return add_positions(x, first_position) if self.adds_sinusoids else x

    def compute_alignment(self, outputs: list[BlockOutput]) -> Tensor:
        """The model's `attention` [N, T, S]."""
        weights = self.average_alignment_heads(outputs)
        weights = ops.reshape(weights, (*ops.shape(outputs[0].hidden_states)[:2], ops.shape(weights)[-1]))
        return ops.pad(weights[:, 1:], ((0, 0), (0, 1), (0, 0))) if self.alignment_head else weights

    def average_alignment_heads(self, outputs: list[BlockOutput]) -> Tensor:
        weights = outputs[self.alignment_layer].cross_weights
        return weights[:, 0] if self.alignment_head else ops.mean(weights, axis=1)
