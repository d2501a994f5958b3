"""Word alignments between any two languages, from a multilingual encoder without training (Dou and Neubig 2021)."""

import numpy as np
import tensorflow as tf

from zoo.attention import DotAttention
from zoo.common.errors import InputError
from zoo.families.frozen_backbones import load_text_backbone
from zoo.families.source import PretrainedSource
from zoo.inference.pipeline import trace_function
from zoo.inference.text_preprocessors import SubwordPreprocessor
from zoo.layers.word_pooling import encode_words
from zoo.tasks.translate.attention_aligner import (
    Alignments,
    Pair,
    align_in_batches,
    make_sentence_tensors,
    validate_layer,
)

THRESHOLD = 1e-3
MAX_SUBWORDS = 4000  # of one side


class WordAligner:
    """Computes attention between two sentences in both directions, and aligns words whose subwords attend mutually.

    Args:
        layer: the layer whose states are compared, from 1. The default is at two thirds of the depth.
    """

    def __init__(self, name: str, layer: int | None = None) -> None:
        source = PretrainedSource(name)
        self.layer_count = source.family.layer_count
        self.layer = max(2 * self.layer_count // 3, 1) if layer is None else layer
        validate_layer(self.layer, self.layer_count)
        self.preprocessor = SubwordPreprocessor(source.load_tokenizer())
        self.special_ids = self.preprocessor.tokenizer.special_ids
        self.backbone = load_text_backbone(source, self.special_ids, self.layer)
        self.attention = DotAttention(dtype="float32")
        text_spec = tf.TensorSpec([None], tf.string)
        self._traced_find_mutual_pairs = trace_function(self._find_mutual_pairs, text_spec, text_spec)

    def __call__(self, pairs: list[Pair]) -> list[Alignments | InputError]:
        """A pair that exceeds `MAX_SUBWORDS` has its error as its result."""
        length_error = InputError(f"The source or target has more than {MAX_SUBWORDS:,} subwords. Split it.")
        sides = tf.constant([" ".join(side) for pair in pairs for side in pair], tf.string)
        lengths = self.preprocessor.count_tokens(sides).numpy().reshape(-1, 2).max(axis=1, initial=0)
        errors = [length_error if length > MAX_SUBWORDS else None for length in lengths]
        return align_in_batches(self._align_batch, pairs, errors)

    def _align_batch(self, pairs: list[Pair]) -> list[Alignments]:
        mutual_pairs = self._traced_find_mutual_pairs(*make_sentence_tensors(pairs)).numpy()
        alignments: list[Alignments] = [[] for _ in pairs]
        for row, source_index, target_index in np.unique(mutual_pairs, axis=0).tolist():
            alignments[row].append((source_index, target_index))
        return alignments

    def _find_mutual_pairs(self, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """[M, 3]: the row, source word index and target word index of each subword pair above `THRESHOLD` both ways."""
        source_states, source_mask, source_word_ids = self._encode_subwords(sources)
        target_states, target_mask, target_word_ids = self._encode_subwords(targets)
        forward = self.attention(source_states, target_states, mask=target_mask).weights
        backward = self.attention(target_states, source_states, mask=source_mask).weights
        is_mutual = tf.minimum(forward, tf.linalg.matrix_transpose(backward)) > THRESHOLD
        indices = tf.cast(tf.where(is_mutual), tf.int32)
        source_indices = tf.gather_nd(source_word_ids, indices[:, :2])
        target_indices = tf.gather_nd(target_word_ids, indices[:, ::2])
        return tf.stack([indices[:, 0], source_indices, target_indices], axis=1)

    def _encode_subwords(self, sentences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each subword's state, mask and word index."""
        inputs = self.preprocessor.encode(sentences)
        mask = inputs["padding_mask"]
        positions = tf.broadcast_to(tf.range(tf.shape(mask)[1]), tf.shape(mask))
        word_starts = tf.where(inputs["words_mask"], inputs["word_start_indices"], tf.int32.max)
        word_ids = tf.searchsorted(word_starts, positions, "right") - 1
        subword_inputs = inputs | {"word_start_indices": positions, "words_mask": mask}
        outputs = encode_words(self.backbone, self.special_ids, subword_inputs)
        return outputs.hidden_states[-1], mask, word_ids
