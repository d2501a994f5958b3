"""Parsing image headers in graph ops, to reject or correct files that TensorFlow's decoders would mishandle."""

from functools import partial

import tensorflow as tf

from zoo.preprocessing.assertions import assert_condition
from zoo.preprocessing.integers import decode_uint
from zoo.preprocessing.limits import MAX_PIXELS

GIF_EXTENSION_INTRODUCER = 0x21
GIF_GRAPHIC_CONTROL_LABEL = 0xF9


class ByteReader:
    """Random access to a string tensor. Reading past its end fails the request, as a corrupt image does."""

    def __init__(self, data: tf.Tensor) -> None:
        self.data = data
        self.values = tf.io.decode_raw(data, tf.uint8)

    def read_uint(self, offset: tf.Tensor | int, size: int = 1, big_endian: bool = False) -> tf.Tensor:
        """The unsigned integer of `size` bytes at `offset`, in int64."""
        digits = tf.gather(self.values, tf.cast(offset, tf.int64) + tf.range(size, dtype=tf.int64))
        return decode_uint(digits, big_endian)

    def read_bytes(self, start: tf.Tensor | int, stop: tf.Tensor | int) -> tf.Tensor:
        return tf.strings.substr(self.data, tf.cast(start, tf.int64), tf.cast(stop - start, tf.int64))


def validate_image(data: tf.Tensor) -> tf.Tensor:
    """Returns an encoded image if its format and size are supported. A GIF is reduced to its first frame."""
    reader = ByteReader(data)
    validators = {
        b"\xff\xd8": _validate_jpeg,
        b"\x89P": _validate_png,
        b"RI": _validate_webp,
        b"GI": _extract_first_gif_frame,
        b"BM": _validate_bmp,
    }
    matches = reader.read_bytes(0, 2) == tf.constant(list(validators))
    format_index = assert_condition(
        tf.argmax(matches, output_type=tf.int32), tf.reduce_any(matches), "Not a JPEG, PNG, WebP, GIF or BMP."
    )
    return tf.switch_case(format_index, [partial(validate, reader) for validate in validators.values()])


def _assert_pixel_count(data: tf.Tensor, width: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    pixel_count = tf.cast(width, tf.float64) * tf.cast(height, tf.float64)
    message = f"The image has more than {MAX_PIXELS:,} pixels. Reduce its resolution."
    return assert_condition(data, pixel_count <= MAX_PIXELS, message)


def _validate_jpeg(reader: ByteReader) -> tf.Tensor:
    shape = tf.image.extract_jpeg_shape(reader.data)
    return _assert_pixel_count(reader.data, shape[1], shape[0])


def _validate_png(reader: ByteReader) -> tf.Tensor:
    width = reader.read_uint(16, 4, big_endian=True)
    height = reader.read_uint(20, 4, big_endian=True)
    return _assert_pixel_count(reader.data, width, height)


def _validate_webp(reader: ByteReader) -> tf.Tensor:
    chunk_type = reader.read_bytes(12, 16)
    size_bits = reader.read_uint(21, 4)
    width, height = tf.case(
        [
            (chunk_type == b"VP8X", lambda: (1 + reader.read_uint(24, 3), 1 + reader.read_uint(27, 3))),  # extended
            (chunk_type == b"VP8L", lambda: (1 + size_bits % 2**14, 1 + size_bits // 2**14 % 2**14)),  # lossless
        ],
        default=lambda: (reader.read_uint(26, 2) % 2**14, reader.read_uint(28, 2) % 2**14),
    )
    return _assert_pixel_count(reader.data, width, height)


def _validate_bmp(reader: ByteReader) -> tf.Tensor:
    # TensorFlow ignores a palette, and interprets a fourth byte as alpha even where it is padding.
    bit_depth = reader.read_uint(28, 2)
    data = assert_condition(reader.data, bit_depth == 24, "Only 24-bit BMP files are supported. Convert it to PNG.")
    height = reader.read_uint(22, 4)  # negative, in two's complement, if the rows are top-down
    return _assert_pixel_count(data, reader.read_uint(18, 4), tf.minimum(height, 2**32 - height))


def _extract_first_gif_frame(reader: ByteReader) -> tf.Tensor:
    """The first frame as a separate GIF, in which the transparent color is white. TensorFlow decodes it as black."""

    def skip_palette(offset: tf.Tensor | int, flags: tf.Tensor) -> tf.Tensor:
        return offset + flags // 128 * 3 * 2 ** (1 + flags % 8)

    def skip_blocks(start: tf.Tensor) -> tf.Tensor:
        """Each block starts with its length, and an empty block terminates the sequence."""
        [terminator] = tf.while_loop(
            lambda offset: reader.read_uint(offset) > 0, lambda offset: [offset + 1 + reader.read_uint(offset)], [start]
        )
        return terminator + 1

    def skip_extension(offset: tf.Tensor, transparent_index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_graphic_control = reader.read_uint(offset + 1) == GIF_GRAPHIC_CONTROL_LABEL
        has_transparency = is_graphic_control & (reader.read_uint(offset + 3) % 2 == 1)
        return skip_blocks(offset + 2), tf.where(has_transparency, reader.read_uint(offset + 6), transparent_index)

    def read_palette(start: tf.Tensor | int, stop: tf.Tensor) -> tf.Tensor:
        """With white at `transparent_index`."""
        offset = start + 3 * transparent_index
        return tf.cond(
            (transparent_index >= 0) & (offset < stop),
            lambda: reader.read_bytes(start, offset) + b"\xff\xff\xff" + reader.read_bytes(offset + 3, stop),
            lambda: reader.read_bytes(start, stop),
        )

    extensions_start = skip_palette(13, reader.read_uint(10))
    frame_start, transparent_index = tf.while_loop(
        lambda offset, _: reader.read_uint(offset) == GIF_EXTENSION_INTRODUCER,
        skip_extension,
        (extensions_start, tf.constant(-1, tf.int64)),
    )
    pixels_start = skip_palette(frame_start + 10, reader.read_uint(frame_start + 9))
    header = reader.read_bytes(0, 13) + read_palette(13, extensions_start)
    frame_header = reader.read_bytes(frame_start, frame_start + 10) + read_palette(frame_start + 10, pixels_start)
    pixels = reader.read_bytes(pixels_start, skip_blocks(pixels_start + 1))
    width = tf.maximum(reader.read_uint(6, 2), reader.read_uint(frame_start + 5, 2))
    height = tf.maximum(reader.read_uint(8, 2), reader.read_uint(frame_start + 7, 2))
    return _assert_pixel_count(header + frame_header + pixels + b";", width, height)
