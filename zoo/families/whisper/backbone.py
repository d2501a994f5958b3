"""Robust Speech Recognition via Large-Scale Weak Supervision (Radford et al. 2022)."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from zoo.common.errors import InputError
from zoo.common.types import EncoderOutput, JsonDict, Shape, Tensor
from zoo.layers.convolution import concatenate_neighbors
from zoo.layers.decoder import Decoder, Memory
from zoo.layers.lexicon import Lexicon
from zoo.layers.transformer import TransformerDecoder
from zoo.layers.transformer_block import BlockOutput, EncoderBlock, TransformerConfig, apply_blocks
from zoo.primitives.linear import Linear

MAX_PROMPT_LENGTH = 4  # the start of the transcript, the language, the task, and "no timestamps"


class WhisperEncoder(keras.layers.Layer):
    """A log-mel spectrogram [B, 2 S, bands] of fixed length -> states [B, S, D]. States are returned unchanged."""

    stride = 2

    def __init__(self, configs: Sequence[TransformerConfig], length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        width = configs[0].width
        self.states_shape = (length, width)
        self.convolutions = [Linear(width) for _ in range(2)]
        self.positions = self.add_weight(shape=self.states_shape, trainable=False, name="positions")
        self.blocks = [EncoderBlock(config) for config in configs]
        self.last_norm = configs[-1].make_final_norm()

    def build(self, x_shape: Shape) -> None:
        # A pass over the full length takes a second, so the layers are built on two positions.
        self._apply_stack(self._apply_convolutions(ops.ones((1, 4, x_shape[-1]), self.compute_dtype)), training=False)

    def call(self, x: Tensor, padding_mask: Tensor = None, training: bool = False) -> EncoderOutput:
        """`padding_mask` is ignored, since the model was trained to attend to its padding."""
        if tuple(x.shape[1:]) != tuple(self.states_shape):
            x = self._apply_convolutions(x)
            x = self._apply_stack(x + ops.cast(self.positions, x.dtype), training)
        return EncoderOutput(x, ops.ones_like(x[..., 0], "bool"))

    def _apply_convolutions(self, x: Tensor) -> Tensor:
        for stride, convolution in enumerate(self.convolutions, start=1):
            x = ops.gelu(convolution(concatenate_neighbors(x, stride)), approximate=False)
        return x

    def _apply_stack(self, x: Tensor, training: bool) -> Tensor:
        return self.last_norm(apply_blocks(self.blocks, x, training=training)[-1].hidden_states)


class SpeechDetection(NamedTuple):
    """The decoder's predictions from the first token alone, stored as `Memory.summary`."""

    language_index: Tensor  # [B], into `language_codes`
    no_speech_probability: Tensor  # [B]


class WhisperDecoder(TransformerDecoder):
    """A Transformer decoder with learned positions, whose prompt selects the language and the task.

    Args:
        language: a code such as "de", or empty to detect each example's.
    """

    def __init__(
        self, configs: Sequence[TransformerConfig], config: JsonDict, language: str, task: str, **kwargs: Any
    ) -> None:
        vocabulary_size = config["vocab_size"]
        width = configs[0].width
        super().__init__(Lexicon(vocabulary_size, width, tied=True), configs, **kwargs)
        self.positions = self.add_weight(shape=(config["max_target_positions"], width), name="positions")
        self.max_output_length = config["max_target_positions"] - MAX_PROMPT_LENGTH

        languages = {token.strip("<|>"): id_ for token, id_ in config.get("lang_to_id", {}).items()}
        self.language_codes = tuple(languages or ["en"])
        self.language_ids = np.array(list(languages.values()), "int32")
        self.is_language_allowed = np.array([language in ("", code) for code in languages])
        self.first_id = config["decoder_start_token_id"]
        self.task_id = config.get("task_to_id", {}).get(task)
        self.translate_id = config.get("task_to_id", {}).get("translate")
        self.no_speech_id = config["no_timestamps_token_id"] - 1
        self.context_start_id = config["no_timestamps_token_id"] - 2  # <|startofprev|>
        self.context_ids = np.zeros(0, "int32")  # the tokens before `first_id`

        upper_heads = product(range(len(configs) // 2, len(configs)), range(configs[0].heads))
        self.alignment_heads = tuple(map(tuple, config.get("alignment_heads") or upper_heads))
        # The checkpoint suppresses non-speech symbols such as ♪. Every id after the end token is a special one.
        special_ids = range(config["eos_token_id"] + 1, vocabulary_size)
        self.suppressed_ids = np.array([*(config.get("suppress_tokens") or ()), *special_ids], "int32")
        self.begin_suppressed_ids = np.array(config.get("begin_suppress_tokens") or (), "int32")

    def configure_prompt(self, translate: bool, context_ids: Sequence[int]) -> None:
        """Selects translation to English, and prepends `context_ids` as the text that precedes every window."""
        if translate:
            if self.translate_id is None:
                raise InputError("translate=true requires a multilingual Whisper. Remove it, or change the model.")
            self.task_id = self.translate_id
        max_context_length = self.positions.shape[0] // 2 - 1  # as in training
        if len(context_ids) > max_context_length:
            raise InputError(
                f"prompt has {len(context_ids):,} tokens, but the maximum is {max_context_length}. Shorten it."
            )
        if context_ids:
            self.context_ids = np.array([self.context_start_id, *context_ids], "int32")
            self.max_output_length -= len(self.context_ids)

    def build_memory(self, encoder_output: EncoderOutput) -> Memory:
        memory = super().build_memory(encoder_output)
        first_ids = ops.full((ops.shape(memory.mask)[0], 1), self.first_id, "int32")
        features = self.last_norm(self.apply_stack(first_ids, memory)[-1].hidden_states)
        logits = self.lexicon.compute_logits(features[:, 0])
        language_index = ops.zeros_like(first_ids[:, 0])
        if len(self.language_ids):
            language_logits = ops.where(self.is_language_allowed, ops.take(logits, self.language_ids, axis=1), -1e30)
            language_index = ops.top_k(language_logits, 1)[1][:, 0]  # Keras's argmax has ops that ONNX lacks.
        return memory._replace(summary=SpeechDetection(language_index, ops.softmax(logits)[:, self.no_speech_id]))

    def get_prompt_prefix(self, memory: Memory) -> Tensor:
        language_index = memory.summary.language_index
        columns = [ops.full_like(language_index, self.first_id)]
        if len(self.language_ids):
            columns += [ops.take(self.language_ids, language_index), ops.full_like(language_index, self.task_id)]
        context_ids = ops.tile(self.context_ids[None], (ops.shape(language_index)[0], 1))
        return ops.concatenate([context_ids, ops.stack(columns, axis=1)], axis=1)

    def embed_positions(self, x: Tensor, first_position: Tensor) -> Tensor:
        positions = ops.maximum(first_position + ops.arange(ops.shape(x)[1]), 0)
        # Undo the lexicon's embedding scale, which Whisper does not have.
        return x * self.lexicon.width**-0.5 + ops.take(ops.cast(self.positions, x.dtype), positions, axis=0)

    compute_attention_maps = Decoder.compute_attention_maps  # The maps of all heads would be a hundred times larger.

    def average_alignment_heads(self, outputs: list[BlockOutput]) -> Tensor:
        """Averages the checkpoint's `alignment_heads`, whose cross-attention aligns tokens with audio frames."""
        return ops.mean([outputs[layer].cross_weights[:, head] for layer, head in self.alignment_heads], axis=0)
