"""A logits processor that prevents repetition loops, with rules on words instead of subwords."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from zoo.generation.logits_processors import FORBIDDEN_SCORE, LogitsProcessor

MAX_PERIOD = 5  # subwords


class NoRepeatWordsProcessor(LogitsProcessor):
    """Forbids a word directly after itself, a repeated trigram of words, and a third repetition of a subword n-gram.

    A word is identified by the sum of a random hash for each of its subwords.

    Args:
        tokens: the text of each id, with a leading space if it begins a word. Digits may repeat, as in 1000.
    """

    max_forbidden_candidates = 5

    def __init__(self, tokens: Sequence[str], pad_id: int = 0) -> None:
        self.pad_id = pad_id
        self.is_digit = np.array([token[-1:].isdigit() for token in tokens])
        self.starts_word = np.array([token.startswith(" ") for token in tokens], np.int32)
        self.hashes = np.random.default_rng(0).integers(1, 2**48, len(tokens))
        self.hashes[pad_id] = 0

    def process_candidates(
        self, token_ids: tf.Tensor, step: tf.Tensor, candidates: tf.Tensor, log_probs: tf.Tensor
    ) -> tf.Tensor:
        is_repeat = self._find_word_repeats(token_ids, candidates) | self._find_subword_loops(token_ids, candidates)
        return tf.where(is_repeat, FORBIDDEN_SCORE, log_probs)

    def _find_word_repeats(self, token_ids: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        row_count = tf.shape(token_ids)[0]
        word_count = tf.shape(token_ids)[1] + 3
        # The start token is word 2, so that every word has two before it.
        word_indices = 2 + tf.cumsum(tf.gather(self.starts_word, token_ids), axis=1)
        segment_ids = word_indices + word_count * tf.range(row_count)[:, None]
        words = tf.math.unsorted_segment_sum(tf.gather(self.hashes, token_ids), segment_ids, row_count * word_count)
        words = tf.reshape(words, (row_count, word_count))

        index = word_indices[:, -1:] + tf.gather(self.starts_word, candidates)
        prefix, second, first = (tf.gather(words, index - distance, batch_dims=1) for distance in range(3))
        word = prefix + tf.gather(self.hashes, candidates)
        is_bigram = (words[:, None, :-2] == first[..., None]) & (words[:, None, 1:-1] == second[..., None])
        return (word == second) | tf.reduce_any(is_bigram & (words[:, None, 2:] == word[..., None]), axis=-1)

    def _find_subword_loops(self, token_ids: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        """Whether a candidate makes the last 3 p tokens repeat with a period of p."""
        lengths = tf.math.count_nonzero(token_ids[:, 1:] != self.pad_id, axis=1, keepdims=True, dtype=tf.int32)
        # The newest token is first. Before the start, every value is distinct.
        indices = lengths - tf.range(3 * MAX_PERIOD)
        recent = tf.where(indices > 0, tf.gather(token_ids, tf.maximum(indices, 0), batch_dims=1), indices - 1)
        is_loop = tf.zeros_like(candidates, tf.bool)
        for period in range(1, MAX_PERIOD + 1):
            is_periodic = tf.reduce_all(recent[:, : 2 * period - 1] == recent[:, period : 3 * period - 1], 1, True)
            is_loop |= is_periodic & (candidates == recent[:, period - 1 : period])
        return is_loop & ~tf.gather(self.is_digit, candidates)
