"""Splitting recordings into windows at pauses, and joining the windows' outputs, in graph ops."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from zoo.common.ragged import compute_row_offsets, pad_rows
from zoo.inference.length_buckets import append_tensor, make_tensor_array
from zoo.inference.pipeline import Outputs
from zoo.preprocessing.assertions import assert_condition, assert_output_size, get_max_length
from zoo.preprocessing.audio import find_window_size
from zoo.preprocessing.limits import MAX_AUDIO_BYTES, MAX_ROWS, SAMPLE_RATE


def split_recordings(
    audio_bytes: tf.Tensor, decode_file: Callable[[tf.Tensor], tf.Tensor], max_samples: int
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Files [B] -> the samples of every window, and the index of each window's file."""
    byte_count = tf.reduce_sum(tf.cast(tf.strings.length(audio_bytes), tf.int64))
    is_within_limits = (tf.size(audio_bytes) <= MAX_ROWS) & (byte_count <= MAX_AUDIO_BYTES)
    message = f"A request may have {MAX_ROWS:,} rows and {MAX_AUDIO_BYTES:,} bytes. Split it."
    audio_bytes = assert_condition(audio_bytes, is_within_limits, message)

    def split_file(row: tf.Tensor, all_samples: tf.TensorArray, windows: tf.TensorArray) -> tuple[Any, ...]:
        def add_window(start: tf.Tensor, windows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            size = find_window_size(samples[start : start + max_samples + 1], max_samples)
            return start + size, append_tensor(windows, [[row, size]])

        samples = decode_file(audio_bytes[row])
        _, windows = tf.while_loop(lambda start, _: start < tf.size(samples), add_window, (0, windows))
        return row + 1, append_tensor(all_samples, samples), windows

    arrays = [append_tensor(make_tensor_array(x), x) for x in (tf.zeros([0]), tf.zeros((0, 2), tf.int32))]
    _, samples, windows = tf.while_loop(lambda row, *_: row < tf.size(audio_bytes), split_file, (0, *arrays))
    recording_ids, sample_counts = tf.unstack(windows.concat(), 2, axis=1)
    return tf.RaggedTensor.from_row_lengths(samples.concat(), sample_counts, validate=False), recording_ids


def join_windows(
    outputs: Outputs, sample_counts: tf.Tensor, recording_ids: tf.Tensor, batch_size: tf.Tensor, seconds_per_step: float
) -> Outputs:
    """Merges the windows' outputs by recording. `seconds_per_step` is the duration of one attention column."""

    def sum_windows(x: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(x, recording_ids, batch_size)

    def join_texts(texts: tf.Tensor) -> tf.Tensor:
        texts = tf.where(texts == "", "", texts + " ")
        return tf.strings.strip(tf.strings.unsorted_segment_join(texts, recording_ids, batch_size))

    joined = {
        "text": join_texts(outputs["text"]),
        "score": sum_windows(outputs["score"]),
        "language": tf.strings.regex_replace(join_texts(outputs["language"]), " .*", ""),  # of the first speech
        "truncated": sum_windows(tf.cast(outputs["truncated"], tf.int32)) > 0,
    }
    if "attention" not in outputs:
        return joined
    _, token_count, column_count = tf.unstack(tf.shape(outputs["attention"]), 3)
    lengths = sum_windows(outputs["length"])
    lengths = assert_output_size(lengths, batch_size, get_max_length(lengths), column_count)
    indices = tf.where(tf.sequence_mask(outputs["length"], token_count))
    by_token = {name: tf.gather_nd(outputs[name], indices) for name in outputs.keys() & {"tokens", "attention", "ctc"}}
    window_starts = tf.cast(compute_row_offsets(sample_counts, recording_ids), tf.float32) / SAMPLE_RATE
    by_token["offsets"] = tf.gather(window_starts, indices[:, 0])
    joined |= {name: pad_rows(values, lengths) for name, values in by_token.items()}
    return joined | {"length": lengths, "step": tf.fill([batch_size], seconds_per_step)}
