"""Decoding WAV files in the graph. TensorFlow's `DecodeWav` rejects one that was written to a pipe."""

import tensorflow as tf

from zoo.preprocessing.assertions import assert_condition
from zoo.preprocessing.audio_files import MAX_CHANNELS, mix_channels
from zoo.preprocessing.integers import decode_uint
from zoo.preprocessing.limits import SAMPLE_RATE

FORMAT_HINT = f"The model requires WAV files of 16-bit PCM at {SAMPLE_RATE} Hz."
MAGIC_BYTES = {
    b"fLaC": "FLAC",
    b"OggS": "Ogg",
    b"ID3": "MP3",
    b"\xff": "MP3",
    b"\x1aE\xdf\xa3": "WebM",
    b"\0\0\0": "MP4",
}
PCM = 1
EXTENSIBLE = 0xFFFE  # The actual format tag follows the standard fields.
ENCODINGS = {3: "floating-point", 6: "A-law", 7: "mu-law"}
MAX_CHUNKS = 100


def decode_wav(file: tf.Tensor) -> tf.Tensor:
    """One file's bytes -> its samples from -1 to 1, in one channel."""
    container = tf.constant("of an unknown format")
    for magic, name in MAGIC_BYTES.items():
        container = tf.where(tf.strings.substr(file, 0, len(magic)) == magic, name, container)
    file = assert_condition(
        file, tf.strings.substr(file, 0, 4) == b"RIFF", "A recording is " + container + f". {FORMAT_HINT}"
    )

    fields = tf.cast(tf.io.decode_raw(_read_chunk(file, "fmt "), tf.uint16, fixed_length=26), tf.int32)
    tag = tf.where(fields[0] == EXTENSIBLE, fields[12], fields[0])
    rate = fields[2] + 65536 * fields[3]
    encoding = tf.where(tag == PCM, tf.as_string(fields[7]) + "-bit", "compressed")
    for format_tag, name in ENCODINGS.items():
        encoding = tf.where(tag == format_tag, name, encoding)
    channel_count = assert_condition(fields[1], encoding == "16-bit", "A WAV file is " + encoding + f". {FORMAT_HINT}")
    channel_count = assert_condition(
        channel_count,
        rate == SAMPLE_RATE,
        "A WAV file has a sample rate of " + tf.as_string(rate) + f" Hz. {FORMAT_HINT}",
    )
    channel_count = assert_condition(
        channel_count,
        (channel_count > 0) & (channel_count <= MAX_CHANNELS),
        f"A WAV file needs 1 to {MAX_CHANNELS} channels.",
    )

    data = _read_chunk(file, "data")
    frame_count = tf.strings.length(data) // (2 * channel_count)
    samples = tf.io.decode_raw(tf.strings.substr(data, 0, 2 * channel_count * frame_count), tf.int16)
    samples = tf.reshape(tf.cast(samples, tf.float32) / 32768, (frame_count, channel_count))
    return tf.ensure_shape(mix_channels(samples, tf.experimental.numpy), [None])


def _read_chunk(file: tf.Tensor, name: str) -> tf.Tensor:
    """The content of a RIFF chunk. A writer that cannot seek leaves its size at zero or at the largest value."""
    file_size = tf.cast(tf.strings.length(file), tf.int64)

    def read_bytes(offset: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
        return tf.strings.substr(file, tf.minimum(offset, file_size), tf.cast(size, tf.int64))

    def read_size(offset: tf.Tensor) -> tf.Tensor:
        return decode_uint(tf.io.decode_raw(read_bytes(offset + 4, 4), tf.uint8, fixed_length=4))

    [offset] = tf.while_loop(
        lambda offset: (offset < file_size) & (read_bytes(offset, 4) != name),
        lambda offset: [offset + 8 + (read_size(offset) + 1) // 2 * 2],  # Chunks are padded to even sizes.
        [tf.constant(12, tf.int64)],
        maximum_iterations=MAX_CHUNKS,
    )
    offset = assert_condition(
        offset, read_bytes(offset, 4) == name, f"A WAV file is corrupt: it has no {name.strip()} chunk."
    )
    size = read_size(offset)
    return read_bytes(offset + 8, tf.where(size > 0, size, file_size))
