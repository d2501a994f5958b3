"""Whether Whisper's output for a window is speech or a hallucination. The thresholds are those of openai/whisper."""

import tensorflow as tf

NO_SPEECH_THRESHOLD = 0.6
LOG_PROB_THRESHOLD = -1.0
COMPRESSION_RATIO_THRESHOLD = 2.4
# For ringing and music, the no-speech probability is often low. But the first token's is then below about 0.13.
FIRST_TOKEN_THRESHOLD = -2.0
MAX_STOCK_PHRASE_LENGTH = 4  # tokens, as in "Thanks for watching!"
RETRY_NGRAM_SIZE = 4  # A retry forbids repeating this many tokens. Sampling would make an export nondeterministic.


def compute_compression_ratio(token_ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """[B]: the number of bigrams over the number of distinct ones. A graph has no zlib, which openai/whisper uses."""
    ids = tf.cast(token_ids, tf.int64)
    bigrams = ids[:, :-1] * 2**32 + ids[:, 1:]
    bigrams = tf.where(tf.sequence_mask(lengths - 1, tf.shape(bigrams)[1]), bigrams, -1)
    bigrams = -tf.math.top_k(-bigrams, tf.shape(bigrams)[1]).values  # in ascending order
    is_new = bigrams != tf.pad(bigrams, ((0, 0), (1, 0)), constant_values=-1)[:, :-1]
    return tf.cast(lengths - 1, tf.float32) / tf.maximum(tf.math.count_nonzero(is_new, 1, dtype=tf.float32), 1)


def is_speech(
    no_speech: tf.Tensor, mean_log_prob: tf.Tensor, first_log_prob: tf.Tensor, is_loop: tf.Tensor, lengths: tf.Tensor
) -> tf.Tensor:
    """[B]. A confident output is kept however short it is, and whatever its no-speech probability."""
    is_confident = (mean_log_prob > LOG_PROB_THRESHOLD) & ~is_loop
    is_hallucination = (first_log_prob < FIRST_TOKEN_THRESHOLD) & (is_loop | (lengths <= MAX_STOCK_PHRASE_LENGTH))
    return (is_confident | (no_speech <= NO_SPEECH_THRESHOLD)) & ~is_hallucination
