"""CTC prefix scores, which prevent an attention decoder from skipping and repeating input (Hori et al. 2017)."""

from typing import Any, NamedTuple

import tensorflow as tf

from zoo.common.types import SpecialIds
from zoo.generation.context import DecodingContext
from zoo.generation.kv_cache import KVCache

LOG_ZERO = -1e30
MIN_LOG_PROB = -40.0  # of a frame, which keeps the cumulative sums within float32's precision


class ForwardVariables(NamedTuple):
    """By frame, the log-probability that the preceding frames emit exactly a hypothesis. Each is [N, 1 + S]."""

    non_blank: tf.Tensor  # and that the last of them is a token
    blank: tf.Tensor  # and that the last of them is a blank


def add_ctc_scores(
    context: DecodingContext, ctc_logits: tf.Tensor, frame_mask: tf.Tensor, weight: float, special_ids: SpecialIds
) -> DecodingContext:
    """A context whose steps score `(1 - weight) log p + weight log p_ctc`. Its prompt is the start token alone.

    Args:
        ctc_logits: [B, S, V], in which the padding id is the blank.
        frame_mask: [B, S], false at padding.
    """
    is_blank = tf.range(ctc_logits.shape[-1]) == special_ids.pad
    # Frames of padding are blanks.
    frames = tf.where(frame_mask[..., None], tf.nn.log_softmax(ctc_logits), tf.where(is_blank, 0.0, LOG_ZERO))
    blanks = tf.pad(tf.cumsum(frames[..., special_ids.pad], axis=1), ((0, 0), (1, 0)))

    def decode_step(token_ids: tf.Tensor, state: Any, memory: Any, cache: KVCache) -> tuple[tf.Tensor, Any]:
        decoder_state, previous, last_ids = state
        decoder_memory, frames = memory
        forward = tf.cond(
            cache.index == 0,
            lambda: previous,
            lambda: _extend_prefix(previous, last_ids, token_ids, frames, special_ids),
        )
        logits, decoder_state = context.decode_step(token_ids, decoder_state, decoder_memory, cache)
        ctc_log_probs = cache.gather_active(_score_next_tokens(forward, token_ids, frames, special_ids))
        scores = tf.where(is_blank, LOG_ZERO, (1 - weight) * tf.nn.log_softmax(logits) + weight * ctc_log_probs)
        # The search renormalizes, so the remaining probability mass is assigned to padding, which is never selected.
        remainder = tf.maximum(1 - tf.reduce_sum(tf.exp(scores), -1, keepdims=True), 1e-30)
        return tf.where(is_blank, tf.math.log(remainder), scores), (decoder_state, forward, token_ids)

    initial = ForwardVariables(tf.fill(tf.shape(blanks), LOG_ZERO), blanks)
    state = (context.state, initial, context.prompt.token_ids[:, -1])
    return context._replace(decode_step=decode_step, state=state, memory=(context.memory, frames))


def _extend_prefix(
    forward: ForwardVariables, last_ids: tf.Tensor, token_ids: tf.Tensor, frames: tf.Tensor, special_ids: SpecialIds
) -> ForwardVariables:
    """The forward variables after `token_ids` [N] are appended to hypotheses that end in `last_ids` [N]."""
    # A token that repeats the previous one needs a blank between them.
    entering = tf.where((token_ids == last_ids)[:, None], forward.blank, _sum_paths(forward))
    non_blank = _solve_recurrence(entering, _gather_emissions(frames, token_ids))
    blank_ids = tf.fill(tf.shape(token_ids), special_ids.pad)
    return ForwardVariables(non_blank, _solve_recurrence(non_blank, _gather_emissions(frames, blank_ids)))


def _score_next_tokens(
    forward: ForwardVariables, last_ids: tf.Tensor, frames: tf.Tensor, special_ids: SpecialIds
) -> tf.Tensor:
    """[N, V]: the log-probability of each next token and of the end, given a hypothesis as the prefix."""
    vocabulary_size = frames.shape[-1]
    batch_size, frame_count = tf.unstack(tf.shape(frames)[:2])
    total = _sum_paths(forward)
    scale = tf.reduce_max(total, 1, keepdims=True)
    after_any = tf.exp(total - scale)
    after_blank = tf.exp(forward.blank - scale)
    # p(g c ...) = sum_t p(the frames before t emit g) y_t(c)
    probabilities = tf.reshape(after_any[:, :-1], (batch_size, -1, frame_count)) @ tf.exp(frames)
    probabilities = tf.reshape(probabilities, (-1, vocabulary_size))
    repeated = tf.reduce_sum(after_blank[:, :-1] * tf.exp(_gather_emissions(frames, last_ids)), 1, keepdims=True)
    ids = tf.range(vocabulary_size)
    probabilities = tf.where(ids == last_ids[:, None], repeated, probabilities)
    probabilities = tf.where(ids == special_ids.end, after_any[:, -1:], probabilities)
    return tf.nn.log_softmax(tf.where(ids == special_ids.pad, LOG_ZERO, tf.math.log(probabilities + 1e-37)))


def _solve_recurrence(entering: tf.Tensor, emissions: tf.Tensor) -> tf.Tensor:
    """Solves `r_t+1 = (r_t + entering_t) y_t` from `r_0 = 0`, in log space and without a loop over the frames."""
    emissions = tf.maximum(emissions, MIN_LOG_PROB)
    total = tf.cumsum(emissions, axis=1)
    result = total + tf.math.cumulative_logsumexp(entering[:, :-1] - total + emissions, axis=1)
    return tf.pad(result, ((0, 0), (1, 0)), constant_values=LOG_ZERO)


def _sum_paths(forward: ForwardVariables) -> tf.Tensor:
    return tf.reduce_logsumexp(tf.stack(forward), axis=0)


def _gather_emissions(frames: tf.Tensor, token_ids: tf.Tensor) -> tf.Tensor:
    """[N, S]: the log-probability of each hypothesis's token in the frames of its example."""
    columns = tf.gather(frames, tf.reshape(token_ids, (tf.shape(frames)[0], -1)), axis=2, batch_dims=1)
    return tf.reshape(tf.transpose(columns, (0, 2, 1)), (-1, tf.shape(frames)[1]))
