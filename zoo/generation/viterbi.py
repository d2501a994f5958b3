"""The best valid sequence of BIO tags, in graph ops."""

import tensorflow as tf

from zoo.common.bio_tags import OUTSIDE
from zoo.generation.logits_processors import FORBIDDEN_SCORE
from zoo.primitives.unroll import unroll_steps


def decode_valid_tags(logits: tf.Tensor, mask: tf.Tensor, tags: list[str]) -> tf.Tensor:
    """Viterbi over `logits` [B, T, tags] -> ids [B, T], in which I-X only follows B-X or I-X."""
    tag_ids = tf.range(len(tags))
    is_inside = tf.constant([tag.startswith("I-") for tag in tags])
    begin_ids = tf.constant([tags.index(f"B-{tag[2:]}" if tag.startswith("I-") else tag) for tag in tags])
    outside_scores = tf.one_hot(tags.index(OUTSIDE), len(tags), 0.0, FORBIDDEN_SCORE)

    def extend_paths(scores: tf.Tensor, path_scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`path_scores` [B, tags] is of the best path that ends in each tag. Any tag but I-X follows their argmax."""
        span_ids = tf.where(path_scores >= tf.gather(path_scores, begin_ids, axis=1), tag_ids, begin_ids)
        backpointers = tf.where(is_inside, span_ids, tf.argmax(path_scores, 1, tf.int32)[:, None])
        return backpointers, tf.gather(path_scores, backpointers, batch_dims=1) + scores

    def follow_backpointers(backpointers: tf.Tensor, current_ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return current_ids, tf.gather(backpointers, current_ids, batch_dims=1)

    scores = tf.where(mask[..., None], tf.nn.log_softmax(logits), outside_scores)
    initial_scores = tf.tile(outside_scores[None], (tf.shape(mask)[0], 1))
    backpointers, path_scores = unroll_steps(extend_paths, scores, initial_scores)
    reversed_ids, _ = unroll_steps(follow_backpointers, backpointers[:, ::-1], tf.argmax(path_scores, 1, tf.int32))
    return reversed_ids[:, ::-1]
