"""A decoder-only Transformer for several texts that continue one long prefix, such as the questions about an image.

The prefix and its K texts are packed into one row, so the prefix is computed once. A token reads the prefix and the
earlier tokens of its own text, and each text's positions continue those of the prefix.
"""

from typing import Any

from keras import ops

from zoo.common.types import Cache, KeyValue, Prompt, Tensor
from zoo.layers.decoder import DecoderOutput, Memory, PrefillOutput, State
from zoo.layers.transformer import TransformerDecoder
from zoo.layers.transformer_block import BlockOutput, apply_blocks
from zoo.primitives.masks import count_tokens


class SharedPrefixDecoder(TransformerDecoder):
    """`memory.values` is the prefix's embeddings [B, S, D]. The blocks must have rotary positions.

    Call args:
        inputs: token ids [N, T], where each prefix's K texts are in consecutive rows.
        padding_mask: [N, T], false at padding, which may be in any column.

    The `weights` of its output are the self-attention on the prefix, averaged over the upper half of the layers.
    """

    def call(
        self, inputs: Tensor, memory: Memory, padding_mask: Tensor = None, training: bool = False
    ) -> DecoderOutput:
        padding_mask = ops.ones_like(inputs, "bool") if padding_mask is None else padding_mask
        prefix_length = memory.values.shape[1]
        outputs = self._apply_packed_stack(inputs, memory.values, padding_mask, training)
        upper_outputs = outputs[len(outputs) // 2 :]
        weights = sum(
            ops.mean(output.self_weights[:, :, prefix_length:, :prefix_length], 1) for output in upper_outputs
        )
        features = self.last_norm(outputs[-1].hidden_states[:, prefix_length:])
        shape = ops.shape(inputs)
        return DecoderOutput(
            ops.reshape(features, (*shape, self.lexicon.width)),
            ops.reshape(weights / len(upper_outputs), (*shape, prefix_length)),
            ops.zeros(shape, "float32"),
        )

    def make_prompt(self, token_ids: Tensor, memory: Memory, padding_mask: Tensor) -> Prompt:
        """Left-padded texts [N, T], with a placeholder column for each of the prefix's positions."""
        prefix_length = memory.values.shape[1]
        token_ids = ops.pad(token_ids, ((0, 0), (prefix_length, 0)))
        return Prompt(token_ids, ops.arange(ops.shape(token_ids)[1]) >= count_tokens(~padding_mask)[:, None])

    def prefill(self, prompt: Prompt, memory: Memory) -> PrefillOutput:
        """`prompt` is from `make_prompt`. Each row of the cache has its padding, then the prefix, then its text."""
        prefix_length = memory.values.shape[1]
        row_count, column_count = ops.shape(prompt.token_ids)
        text_length = column_count - prefix_length
        padding_counts = count_tokens(~prompt.padding_mask)[:, None]
        text_mask = ops.arange(text_length) >= padding_counts
        outputs = self._apply_packed_stack(prompt.token_ids[:, prefix_length:], memory.values, text_mask)

        text_count = row_count // ops.shape(memory.values)[0]
        rows = ops.arange(row_count)[:, None]
        columns = ops.arange(column_count - 1)
        packed_columns = ops.where(
            columns < padding_counts + prefix_length,
            ops.maximum(columns - padding_counts, 0),
            columns + rows % text_count * text_length,
        )
        indices = packed_columns + rows // text_count * (prefix_length + text_count * text_length)

        def unpack_rows(x: Tensor) -> Tensor:
            """[B, heads, S + K * T, head size] -> [N, heads, S + T - 1, head size]."""
            positions = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, x.shape[1], x.shape[3]))
            return ops.transpose(ops.take(positions, indices, axis=0), (0, 2, 1, 3))

        return PrefillOutput((), [KeyValue(*map(unpack_rows, output.key_value)) for output in outputs])

    def decode_step(
        self, token_ids: Tensor, state: State, memory: Any, cache: Cache, kernel: Tensor = None
    ) -> tuple[Tensor, State]:
        x = self.lexicon.embed_tokens(cache.gather_active(token_ids)[:, None])
        position = cache.gather_active(cache.position)
        hidden_states = apply_blocks(self.blocks, x, cache=cache, position=position)[-1].hidden_states
        return self.lexicon.compute_logits(self.last_norm(hidden_states)[:, 0], kernel), state

    def _apply_packed_stack(
        self, token_ids: Tensor, prefix: Tensor, padding_mask: Tensor, training: bool = False
    ) -> list[BlockOutput]:
        """Every block's output for the rows [B, S + K * T]."""
        prefix_length = prefix.shape[1]

        def pack_rows(text_values: Tensor, prefix_values: Tensor) -> Tensor:
            rows = ops.reshape(text_values, (ops.shape(prefix)[0], -1))
            return ops.concatenate([ops.zeros_like(rows[:, :1]) + prefix_values, rows], axis=1)

        is_token = ops.cast(padding_mask, "int32")
        position = pack_rows(prefix_length - 1 + ops.cumsum(is_token, axis=1), ops.arange(prefix_length))
        # A text's segment is its row, counted from 1. The prefix has segment 0, and padding has -1.
        text_segments = ops.where(padding_mask, 1 + ops.arange(ops.shape(token_ids)[0])[:, None], -1)
        segments = pack_rows(text_segments, ops.zeros(prefix_length, "int32"))
        mask = (segments[:, None] == 0) | (segments[:, None] == segments[:, :, None])
        texts = self.lexicon.embed_tokens(ops.reshape(token_ids, (ops.shape(prefix)[0], -1)))
        x = self.dropout(ops.concatenate([ops.cast(prefix, texts.dtype), texts], axis=1), training=training)
        return apply_blocks(self.blocks, x, mask, position=position, training=training)
