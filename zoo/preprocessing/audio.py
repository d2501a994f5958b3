"""Log-mel spectrograms and pause detection, as graph ops that training and serving share."""

import numpy as np
import tensorflow as tf

from zoo.preprocessing.limits import SAMPLE_RATE

HOP_LENGTH = 160  # in samples: 10 ms
FRAME_LENGTH = 400  # in samples: 25 ms
SEGMENT_LENGTH = SAMPLE_RATE // 10  # in samples: loudness is measured over segments of 100 ms
BAND_BINS = 20  # of 10 Hz each


def compute_band_powers(samples: tf.Tensor) -> tf.Tensor:
    """[segments, bands] from 200 to 3,000 Hz, which excludes mains hum and most high-frequency noise."""
    padded = tf.pad(samples, [[0, tf.maximum(SEGMENT_LENGTH - tf.size(samples), 0)]])
    spectra = tf.signal.stft(padded, SEGMENT_LENGTH, SEGMENT_LENGTH, SEGMENT_LENGTH)
    powers = tf.square(tf.abs(spectra[:, 20:300]))
    return tf.reduce_mean(tf.reshape(powers, (-1, 280 // BAND_BINS, BAND_BINS)), axis=2)


def compute_loudness(samples: tf.Tensor) -> tf.Tensor:
    """In decibels, for each complete segment."""
    return _convert_to_decibels(tf.reduce_mean(compute_band_powers(samples), axis=1))


def is_stationary(samples: tf.Tensor) -> tf.Tensor:
    """Whether every band's power stays near its mean, as in silence, white noise or a constant tone of any level."""
    powers = compute_band_powers(samples)
    peaks = _convert_to_decibels(tf.reduce_max(powers, axis=0)) - _convert_to_decibels(tf.reduce_mean(powers, axis=0))
    # In 30 s of noise, a band peaks at up to 5 dB. A short signal is close to its mean, so the range is checked too.
    levels = _convert_to_decibels(tf.reduce_mean(powers, axis=1))
    return (tf.reduce_max(peaks) < 6) & (tf.reduce_max(levels) - tf.reduce_min(levels) < 4)


def _convert_to_decibels(power: tf.Tensor) -> tf.Tensor:
    return 10 / np.log(10) * tf.math.log(power + 1e-6)


def find_window_size(samples: tf.Tensor, max_size: int) -> tf.Tensor:
    """The sample count of the next window: all `samples` if within `max_size`, else up to a pause late in it."""
    segment_count = max_size // SEGMENT_LENGTH
    # The search covers up to 9 s, since speech rarely lasts that long without a pause.
    first_segment = max(segment_count - 120, segment_count // 4)
    last_segment = segment_count * 9 // 10

    def find_pause() -> tf.Tensor:
        levels = compute_loudness(samples[:max_size])
        # Gaps within a word are shorter than three segments.
        smoothed_levels = sum(levels[first_segment + shift : last_segment + shift] for shift in (-1, 0, 1))
        pause_start = (first_segment - 1 + tf.argmin(smoothed_levels, output_type=tf.int32)) * SEGMENT_LENGTH
        frames = tf.reshape(samples[pause_start : pause_start + 3 * SEGMENT_LENGTH], (-1, 2 * HOP_LENGTH))
        quietest_frame = tf.argmin(tf.math.reduce_variance(frames, 1), output_type=tf.int32)
        return pause_start + 2 * HOP_LENGTH * quietest_frame + HOP_LENGTH

    return tf.cond(tf.size(samples) <= max_size, lambda: tf.size(samples), find_pause)


def compute_log_mel(samples: tf.Tensor, band_count: int) -> tf.Tensor:
    """[samples] -> [samples // HOP_LENGTH, bands], as in Whisper: a range of 80 dB, scaled to about -1 to 1."""
    padded = tf.pad(samples, [[FRAME_LENGTH // 2, FRAME_LENGTH // 2]], "REFLECT")
    spectra = tf.signal.stft(padded, FRAME_LENGTH, HOP_LENGTH, FRAME_LENGTH)[:-1]
    power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
    levels = tf.math.log(tf.maximum(power @ make_mel_filters(band_count), 1e-10)) / np.log(10)
    return (tf.maximum(levels, tf.reduce_max(levels) - 8) + 4) / 4


def make_mel_filters(band_count: int) -> np.ndarray:
    """[frequencies, bands]: triangles of equal area on Slaney's scale, which is linear up to 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / step, band_count + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    frequencies = np.fft.rfftfreq(FRAME_LENGTH, 1 / SAMPLE_RATE)
    triangles = [np.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(band_count)]
    return (np.stack(triangles, axis=1) * 2 / (corners[2:] - corners[:-2])).astype(np.float32)
