"""EXIF orientation in graph ops. Cameras store images rotated, and TensorFlow's decoders ignore the tag."""

import tensorflow as tf

from zoo.preprocessing.integers import decode_uint

ORIENTATION_TAG = 0x0112
MAX_EXIF_BYTES = 1 << 16


def read_orientation(data: tf.Tensor) -> tf.Tensor:
    """The orientation, 1 to 8, of an encoded JPEG, PNG or WebP. It is 1 where the tag is absent or invalid."""
    block = tf.strings.substr(_extract_exif_block(data), 0, MAX_EXIF_BYTES)
    block_bytes = tf.cast(tf.io.decode_raw(block, tf.uint8, fixed_length=MAX_EXIF_BYTES), tf.int32)
    is_big_endian = block_bytes[0] == ord("M")

    def read_uint16(offset: tf.Tensor | int) -> tf.Tensor:
        indices = tf.minimum(tf.expand_dims(offset, -1) + tf.range(2), MAX_EXIF_BYTES - 1)
        return tf.cast(decode_uint(tf.gather(block_bytes, indices), is_big_endian), tf.int32)

    # A TIFF header (byte order, 42, offset) points to a count of 12-byte entries (tag, type, count, value).
    directory = read_uint16(tf.where(is_big_endian, 6, 4))
    entries = directory + 2 + 12 * tf.range(read_uint16(directory))
    value = tf.reduce_max(tf.where(read_uint16(entries) == ORIENTATION_TAG, read_uint16(entries + 8), 0))
    return tf.where((read_uint16(2) == 42) & (value >= 1) & (value <= 8), value, 1)


def apply_orientation(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Undoes `orientation` on a square image [size, size, channels]."""

    def is_one_of(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values))

    image = tf.where(is_one_of(5, 6, 7, 8), tf.transpose(image, (1, 0, 2)), image)
    image = tf.where(is_one_of(2, 3, 6, 7), image[:, ::-1], image)
    return tf.where(is_one_of(3, 4, 7, 8), image[::-1], image)


def _extract_exif_block(data: tf.Tensor) -> tf.Tensor:
    def read_after_marker(marker: bytes) -> tf.Tensor:
        """The bytes between the first `marker` and the next, or none if it is absent."""
        return tf.concat([tf.strings.split(data, marker)[1:], [b""]], 0)[0]

    def read_webp_chunk() -> tf.Tensor:
        # The chunk follows the pixel data, and starts with its length.
        chunk = tf.strings.split(data, b"EXIF")[-1]
        start = tf.where(tf.strings.substr(chunk + b" " * 8, 4, 4) == b"Exif", 10, 4)
        return tf.strings.substr(chunk + b" " * 10, start, MAX_EXIF_BYTES)

    magic = tf.strings.substr(data, 0, 4)
    return tf.case(
        [(magic == b"RIFF", read_webp_chunk), (magic == b"\x89PNG", lambda: read_after_marker(b"eXIf"))],
        default=lambda: read_after_marker(b"Exif\0\0"),
    )
