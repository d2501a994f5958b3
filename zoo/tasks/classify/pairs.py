"""Joining the two texts of a pair into one row of inputs."""

import tensorflow as tf

from zoo.common.ragged import get_row_lengths, repeat_token
from zoo.inference.text_preprocessors import RaggedInputs, TextPreprocessor


def tokenize_pairs(preprocessor: TextPreprocessor, first: tf.Tensor, second: tf.Tensor) -> RaggedInputs:
    """Sentences [B] -> the preprocessor's inputs, and each word's `segment_ids`. A single text's `second` is empty."""
    batch_size = tf.size(first)
    sentences = tf.concat([first, second], axis=0)
    words = tf.strings.split(sentences)
    inputs = preprocessor.tokenize(sentences, as_text=True)
    inputs["segment_ids"] = words.with_values(tf.cast(words.value_rowids() >= tf.cast(batch_size, tf.int64), tf.int32))
    first_inputs = {name: rows[:batch_size] for name, rows in inputs.items()}
    second_inputs = {name: rows[batch_size:] for name, rows in inputs.items()}
    if preprocessor.uses_subwords:
        tokenizer = preprocessor.tokenizer
        separators = repeat_token(tokenizer.special_ids.end, tf.where(second == "", 0, tokenizer.separator_count))
        first_inputs["token_ids"] = tf.concat([first_inputs["token_ids"], separators], axis=1)
        starts = second_inputs["word_start_indices"]
        offsets = tf.gather(get_row_lengths(first_inputs["token_ids"]), starts.value_rowids())
        second_inputs["word_start_indices"] = starts.with_values(starts.values + offsets)
    return {name: tf.concat([first_inputs[name], second_inputs[name]], axis=1) for name in inputs}
