"""From tags to spans, in graph ops."""

import tensorflow as tf

from zoo.common.bio_tags import OUTSIDE


def repair_bio_tags(tags: tf.Tensor) -> tf.Tensor:
    """string [B, T], in which an I-X that follows neither B-X nor I-X becomes a B-X."""
    labels = tf.strings.regex_replace(tags, "^[BI]-", "-")
    is_label_change = labels != tf.pad(labels, ((0, 0), (1, 0)), constant_values=OUTSIDE)[:, :-1]
    return tf.where(is_label_change, tf.strings.regex_replace(tags, "^I-", "B-"), tags)


def find_spans(tags: tf.Tensor, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
    """Valid tags [B, frames, T], padded with empty strings -> for each span, in order:

    its `row` and `frame`, its `first` and `last` word, its `label`, and as its `score` its tags' mean probability.
    """
    is_begin, is_continuation = (tf.strings.regex_full_match(tags, f"{prefix}-.*") for prefix in "BI")
    is_inside = is_begin | is_continuation
    is_last = is_inside & ~tf.pad(is_continuation[..., 1:], ((0, 0), (0, 0), (0, 1)))
    begin_indices = tf.where(is_begin)
    span_ids = tf.cumsum(tf.cast(tf.boolean_mask(is_begin, is_inside), tf.int32)) - 1
    return dict(zip(("row", "frame", "first"), tf.unstack(begin_indices, 3, axis=1), strict=True)) | {
        "last": tf.where(is_last)[:, 2],
        "label": tf.strings.regex_replace(tf.gather_nd(tags, begin_indices), "^B-", ""),
        "score": tf.math.segment_mean(tf.boolean_mask(probabilities, is_inside), span_ids),
    }
