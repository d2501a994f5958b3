import pytest
import tensorflow as tf

from zoo.tasks.transcribe.speech_detection import compute_compression_ratio, is_speech


@pytest.mark.parametrize(
    ("no_speech", "mean_log_prob", "first_log_prob", "is_loop", "length", "expected"),
    [
        (0.9, -0.3, -0.4, False, 2, True),
        (0.9, -1.2, -0.4, False, 20, False),
        (0.9, -0.3, -0.4, True, 90, False),
        (0.1, -1.5, -3.0, False, 20, True),
        (0.4, -2.1, -4.5, False, 1, False),
        (0.1, -0.4, -3.0, True, 90, False),
        (0.1, -0.2, -0.4, True, 90, True),
    ],
    ids=["short and confident", "unlikely", "loop in silence", "difficult speech", "ringing", "music", "repetition"],
)
def test_is_speech_rejects_hallucinated_output(no_speech, mean_log_prob, first_log_prob, is_loop, length, expected):
    assert bool(is_speech(*map(tf.constant, (no_speech, mean_log_prob, first_log_prob, is_loop, length)))) is expected


def test_compression_ratio_counts_bigrams_without_padding():
    ids = tf.constant([[1, 2, 1, 2, 1, 2, 1], [1, 2, 3, 0, 0, 0, 0]])
    assert compute_compression_ratio(ids, tf.constant([7, 3])).numpy().tolist() == [3, 1]
