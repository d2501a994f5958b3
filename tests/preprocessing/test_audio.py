import io

import av
import numpy as np
import pytest
import soundfile
import tensorflow as tf

from zoo import InputError
from zoo.preprocessing import audio_files
from zoo.preprocessing.audio import compute_log_mel, find_window_size, is_stationary
from zoo.preprocessing.audio_files import encode_wav, read_blocks
from zoo.preprocessing.wav import decode_wav

RNG = np.random.default_rng(0)
decode_wav_in_graph = tf.function(decode_wav, autograph=False)


def make_signal(rate, seconds=1):
    time = np.arange(rate * seconds) / rate
    return 0.3 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time) ** 2


def encode_audio(samples, rate, file_format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=file_format)
    return file.getvalue()


def read_samples(source):
    return np.concatenate(list(read_blocks(source)))


@pytest.mark.parametrize(
    ("file_format", "subtype", "rate", "channels"),
    [
        ("WAV", "PCM_U8", 8000, 1),
        ("WAV", "ULAW", 8000, 1),
        ("WAVEX", "PCM_24", 96000, 6),
        ("WAV", "FLOAT", 22050, 2),
        ("FLAC", None, 44100, 2),
        ("MP3", None, 44100, 2),
        ("OGG", "VORBIS", 32000, 1),
        ("OGG", "OPUS", 48000, 2),
    ],
)
def test_read_blocks_normalizes_format_rate_and_channels(file_format, subtype, rate, channels, monkeypatch):
    monkeypatch.setattr(audio_files, "BLOCK_SIZE", 5000)
    samples = read_samples(encode_audio(np.tile(make_signal(rate, 2)[:, None], channels), rate, file_format, subtype))
    assert len(samples) == pytest.approx(32_000, abs=100)  # FFmpeg drops the last few milliseconds of Vorbis.
    np.testing.assert_allclose(samples, make_signal(16000, 2)[: len(samples)], atol=0.02)


def test_waveform_is_scaled_by_dtype_and_resampled():
    floats = make_signal(8000)
    integers = np.int16(floats * 32767)
    float_arrays = (floats, np.float16(floats))
    integer_arrays = (integers, integers.tolist(), np.int32(integers) << 16, np.uint8(floats * 127 + 128))
    for samples in (*float_arrays, *integer_arrays):
        np.testing.assert_allclose(read_samples((samples, 8000)), make_signal(16000), atol=0.02)
    for invalid_source in (make_signal(8000), (np.zeros((2, 8000)), 8000)):
        with pytest.raises(InputError, match="samples, rate"):
            read_samples(invalid_source)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.wav", b"", "corrupt"),
        ("a.mp3", b"<html>Not found</html>", "corrupt"),
        ("a.wav", encode_audio(np.full(9, np.nan), 16000, "WAV", "FLOAT"), "NaN or infinite"),
        ("a.wav", encode_audio(np.zeros(9), 2), "2 Hz"),
        ("a.m4a", b"\0\0\0 ftypM4A ", "corrupt|no audio"),
    ],
    ids=range(5),
)
def test_invalid_file_error_names_path_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*({message})"):
        read_samples(tmp_path / name)


def test_wav_round_trip_averages_channels_without_clipping():
    stereo = np.stack([2 * make_signal(16000), np.zeros(16000)], axis=1)
    np.testing.assert_allclose(decode_wav(tf.constant(encode_audio(stereo, 16000))), make_signal(16000), atol=1e-4)
    np.testing.assert_allclose(
        decode_wav(tf.constant(encode_wav(1e4 * make_signal(16000)))), make_signal(16000) / 0.3, atol=1e-3
    )


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (encode_audio(make_signal(44100), 44100), "44100 Hz"),
        (encode_audio(make_signal(16000), 16000, "WAV", "PCM_24"), "24-bit"),
        (encode_audio(make_signal(16000), 16000, "WAV", "FLOAT"), "floating-point"),
        (encode_audio(make_signal(16000), 16000, "WAV", "ULAW"), "mu-law"),
        (encode_audio(make_signal(16000), 16000, "FLAC"), "FLAC"),
        (encode_audio(make_signal(16000), 16000, "MP3"), "MP3"),
        (encode_wav(make_signal(16000))[:36], "no data chunk"),
        (b"", "unknown format"),
    ],
    ids=range(8),
)
def test_decode_wav_rejects_unsupported_format(file, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        decode_wav_in_graph(tf.constant(file))


def test_is_stationary_separates_noise_from_modulated_signals():
    noise = RNG.normal(0, 0.05, 48000)
    hum = 0.3 * np.sin(np.arange(48000) * 2 * np.pi * 50 / 16000)
    tone = 0.5 * np.sin(np.arange(48000) * 2 * np.pi * 1000 / 16000)
    long_noise = RNG.normal(0, 0.05, 480_000)
    assert all(is_stationary(np.float32(x)) for x in (np.zeros(0), np.zeros(48000), long_noise, noise + hum, tone))
    signal_with_tone = tone + np.pad(make_signal(16000), (0, 32000)) / 10
    assert not any(
        is_stationary(np.float32(x))
        for x in (make_signal(16000) / 100, make_signal(16000, 3) + 3 * noise, signal_with_tone)
    )


def test_window_ends_at_pause():
    samples = np.float32(RNG.normal(0, 0.1, 200_000))
    samples[110_000:116_000] /= 50
    assert 110_000 < find_window_size(samples, 160_000) < 116_000
    assert find_window_size(samples, 200_000) == 200_000


def test_log_mel_peaks_at_tone_frequency():
    spectrogram = compute_log_mel(np.float32(np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000)), 80).numpy()
    assert spectrogram.shape == (100, 80)
    assert np.ptp(spectrogram) == pytest.approx(2)
    assert spectrogram[50].argmax() == round(15 / 45.2456 * 81) - 1  # 1 kHz is 15 mels, and 8 kHz is 45.2.


def encode_container(samples, rate, container_format, codec, options=None):
    file = io.BytesIO()
    with av.open(file, "w", format=container_format, options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def make_piped_wav(wav, size):
    """`wav` with the placeholder chunk `size` that FFmpeg and SoX write to a non-seekable output."""
    return b"RIFF" + size + wav[8:36] + b"JUNK\3\0\0\0abc\0data" + size + wav[44:]


NOISE_THEN_TONE = np.concatenate([RNG.normal(0, 0.2, 44100), make_signal(44100, 3)])  # The variable bit rate decreases.


@pytest.mark.parametrize(
    "content",
    [
        encode_container(NOISE_THEN_TONE, 44100, "mp3", "libmp3lame", {"write_xing": "0"}),
        encode_audio(make_signal(22050, 2), 22050, "MP3")
        + encode_audio(np.tile(make_signal(44100, 2)[:, None], 2), 44100, "MP3"),
        encode_audio(make_signal(16000, 2), 16000, "OGG") + encode_audio(make_signal(16000, 2), 16000, "OGG"),
        encode_container(make_signal(44100, 4), 44100, "mp4", "aac"),
        encode_container(make_signal(44100, 4), 44100, "adts", "aac"),
        encode_container(make_signal(48000, 4), 48000, "webm", "libopus"),
        make_piped_wav(encode_wav(make_signal(16000, 4)), b"\xff" * 4),
        encode_audio(np.stack([make_signal(16000, 4), -make_signal(16000, 4)], axis=1), 16000, "FLAC"),
    ],
    ids=["MP3 without a length", "joined MP3", "chained Ogg", "MP4", "AAC", "WebM", "piped WAV", "opposite channels"],
)
def test_read_blocks_decodes_complete_container(content):
    samples = read_samples(content)
    assert len(samples) / 16000 == pytest.approx(4, abs=0.25)
    assert samples[-20_000:].std() == pytest.approx(make_signal(16000, 2)[-20_000:].std(), rel=0.25)


@pytest.mark.parametrize(
    "content",
    [
        make_piped_wav(encode_wav(make_signal(16000)), b"\xff" * 4) + b"\0",
        make_piped_wav(encode_wav(make_signal(16000)), bytes(4)),
        encode_wav(make_signal(16000)) + b"LIST\4\0\0\0INFO",
        encode_audio(np.stack([make_signal(16000), -make_signal(16000)], axis=1), 16000, "WAVEX"),
    ],
    ids=["largest size", "size zero", "trailing chunk", "opposite channels"],
)
def test_decode_wav_accepts_header_variants(content):
    np.testing.assert_allclose(np.abs(decode_wav(tf.constant(content))), np.abs(make_signal(16000)), atol=1e-4)


def test_playlist_does_not_open_other_files(tmp_path):
    (tmp_path / "private.wav").write_bytes(encode_wav(make_signal(16000)))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(InputError, match="corrupt"):
        read_samples(tmp_path / "list.wav")
