"""The base of the decoders that attend once per step of a recurrent cell."""

from contextlib import nullcontext
from functools import partial

import keras
from keras import ops, tree

from zoo.attention import Attention, AttentionOutput
from zoo.common.types import Cache, EncoderOutput, Prompt, Tensor
from zoo.layers.decoder import Decoder, DecoderOutput, Memory, PrefillOutput, State, compute_summary
from zoo.primitives.linear import cache_kernels
from zoo.primitives.shapes import repeat_rows
from zoo.primitives.unroll import select_state, unroll_masked_steps, unroll_steps


class RecurrentDecoder(Decoder):
    """Subclasses implement `get_initial_state`, `step_cell` and `compute_readout`. Only `step_cell` is in the loop."""

    attention: Attention
    from_word: keras.layers.Layer  # projects an embedding to the cell's gates
    dropout: keras.layers.Dropout
    query_width: int

    def get_initial_state(self, memory: Memory, training: bool = False) -> State:
        """The state before the first token, [B, ...]."""
        raise NotImplementedError

    def step_cell(
        self, projected_input: Tensor, state: State, memory: Memory, training: bool
    ) -> tuple[DecoderOutput, State]:
        """Attends, and updates the state."""
        raise NotImplementedError

    def compute_readout(self, features: Tensor, embeddings: Tensor, training: bool) -> Tensor:
        """From the features of `step_cell` and the previous token's embedding, the input of the output layer."""
        raise NotImplementedError

    def build_memory(self, encoder_output: EncoderOutput) -> Memory:
        values, mask, _, attention = encoder_output
        if not self.attention.built:
            self.attention.build((None, None, self.query_width), values.shape)
        return Memory(values, self.attention.project_keys(values), mask, compute_summary(encoder_output), attention)

    def attend_to_memory(self, query: Tensor, memory: Memory, **options: Tensor) -> AttentionOutput:
        """Attention for queries [N, D]. An example's hypotheses become its query axis, [B, K, D]."""
        batch_size = ops.shape(memory.values)[0]
        query = ops.reshape(query, (batch_size, -1, query.shape[-1]))
        options = {name: ops.reshape(x, (batch_size, -1, *ops.shape(x)[1:])) for name, x in options.items()}
        output = self.attention(query, memory.values, mask=memory.mask, projected_keys=memory.keys, **options)
        return AttentionOutput(*(ops.reshape(x, (-1, *ops.shape(x)[2:])) for x in output))

    def get_previous_alignments(self, memory: Memory, weights: Tensor = None) -> dict[str, Tensor]:
        """The options that pass a step's `weights` to the next `attend_to_memory`. The first step gets position 0."""
        if not self.attention.uses_previous_weights:
            return {}
        if weights is None:
            weights = ops.cast(memory.mask & (ops.arange(ops.shape(memory.mask)[1]) == 0), "float32")
        return {"previous": weights}

    def prefill(self, prompt: Prompt, memory: Memory) -> PrefillOutput:
        token_ids, padding_mask = prompt
        if token_ids.shape[1] == 1:
            return PrefillOutput(self.get_initial_state(memory))
        padding_mask = ops.ones_like(token_ids, "bool") if padding_mask is None else padding_mask
        # The last token is masked and not sliced off, since a loop needs at least one step.
        padding_mask = ops.pad(padding_mask[:, :-1], ((0, 0), (0, 1)), constant_values=False)
        _, state = self._unroll_cell(self.lexicon.embed_tokens(token_ids), memory, padding_mask, training=False)
        return PrefillOutput(state)

    def decode_step(
        self, token_ids: Tensor, state: State, memory: Memory, cache: Cache, kernel: Tensor = None
    ) -> tuple[Tensor, State]:
        embeddings = self.lexicon.embed_tokens(token_ids)
        output, state = self.step_cell(self.from_word(embeddings), state, memory, training=False)
        features = self.compute_readout(output.features, embeddings, training=False)
        return self.lexicon.compute_logits(cache.gather_active(features), kernel), state

    def call(
        self, token_ids: Tensor, memory: Memory, padding_mask: Tensor = None, training: bool = False
    ) -> DecoderOutput:
        embeddings = self.dropout(self.lexicon.embed_tokens(token_ids), training=training)
        output, _ = self._unroll_cell(embeddings, memory, padding_mask, training)
        return output._replace(features=self.compute_readout(output.features, embeddings, training))

    def _unroll_cell(
        self, embeddings: Tensor, memory: Memory, padding_mask: Tensor, training: bool
    ) -> tuple[DecoderOutput, State]:
        step_cell = partial(self.step_cell, memory=memory, training=training)

        def step_masked_cell(projected_input: Tensor, is_token: Tensor, state: State) -> tuple[DecoderOutput, State]:
            output, new_state = step_cell(projected_input, state)
            return output, select_state(is_token, new_state, state)

        targets_per_source = ops.shape(embeddings)[0] // ops.shape(memory.values)[0]
        state = tree.map_structure(
            partial(repeat_rows, times=targets_per_source), self.get_initial_state(memory, training)
        )
        with cache_kernels(self) if training else nullcontext():
            if padding_mask is None:
                return unroll_steps(step_cell, self.from_word(embeddings), state)
            return unroll_masked_steps(step_masked_cell, self.from_word(embeddings), padding_mask, state)
