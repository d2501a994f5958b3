"""The part of an image model that has no trainable weights, so that its outputs can be cached."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import keras
import tensorflow as tf

from zoo.common.errors import InputError
from zoo.layers.tile_encoder import TileEncoder
from zoo.preprocessing.image_files import ImageSource, get_image_name
from zoo.preprocessing.images import decode_image, decode_images, resize_pixels
from zoo.primitives.fingerprints import compute_fingerprint
from zoo.primitives.onnx_tracing import model_function


@contextmanager
def report_decode_errors(image: ImageSource) -> Iterator[None]:
    """Raises `InputError` for `image` if the graph rejects it. TensorFlow's decoders are stricter than Pillow's."""
    try:
        yield
    except tf.errors.InvalidArgumentError:
        raise InputError(f"{get_image_name(image)}: corrupt image.") from None


class ImagePreprocessor:
    """Image bytes [B] -> a model's input: a frozen backbone's features if there is one, else pixels."""

    def __init__(self, size: int, frozen: keras.Model | None = None, resampling: str = "bilinear") -> None:
        self.size = size
        self.frozen = frozen
        self.resampling = resampling

    def __call__(self, image_bytes: tf.Tensor) -> tf.Tensor:
        return self.extract_features(self.decode_pixels(image_bytes))

    def decode_pixels(self, image_bytes: tf.Tensor) -> tf.Tensor:
        return decode_images(image_bytes, self.size, self.resampling)

    def extract_features(self, pixels: tf.Tensor) -> tf.Tensor:
        return pixels if self.frozen is None else self._encode_pixels(pixels)

    @model_function("encode")
    def _encode_pixels(self, pixels: tf.Tensor) -> tf.Tensor:
        assert self.frozen is not None
        # Features are cached as float16, so serving rounds them in the same way.
        return tf.cast(self.frozen(pixels), tf.float16)

    @cached_property
    def spec(self) -> tf.TensorSpec:
        """The shape and dtype of the output."""
        if self.frozen is None:
            return tf.TensorSpec((None, self.size, self.size, 3), tf.uint8)
        return tf.TensorSpec((None, *self.frozen(tf.zeros((1, self.size, self.size, 3))).shape[1:]), tf.float16)

    def compute_fingerprint(self) -> str:
        return f"{self.resampling if self.frozen is None else self.frozen.compute_fingerprint()}-{self.size}"


class TilePreprocessor(ImagePreprocessor):
    """Encodes `tiles` by `tiles` tiles of each image in row-major order, if that is above 1, then the whole image."""

    frozen: TileEncoder

    def __init__(self, encoder: TileEncoder, tiles: int) -> None:
        super().__init__(tiles * encoder.image_size, encoder, encoder.resampling)
        self.tiles = tiles
        tile_count = 1 if tiles == 1 else tiles**2 + 1
        self.spec = tf.TensorSpec((None, tile_count * encoder.side**2, encoder.width), tf.float16)

    def __call__(self, image_bytes: tf.Tensor) -> tf.Tensor:
        """One tile is encoded at a time, which bounds the memory of its attention weights."""

        def encode_image(data: tf.Tensor) -> tf.Tensor:
            features = tf.map_fn(
                lambda tile: self.extract_features(tile[None])[0],
                self.decode_tiles(data),
                fn_output_signature=tf.float16,
                parallel_iterations=1,
            )
            return tf.reshape(features, self.spec.shape[1:])

        spec = tf.TensorSpec(self.spec.shape[1:], tf.float16)
        return tf.map_fn(encode_image, image_bytes, fn_output_signature=spec, parallel_iterations=2)

    def decode_tiles(self, data: tf.Tensor) -> tf.Tensor:
        """One encoded image -> uint8 [tile count, tile size, tile size, 3]."""
        size = self.frozen.image_size
        pixels = decode_image(data, self.size, self.resampling)
        if self.tiles == 1:
            return pixels[None]
        tiles = tf.transpose(tf.reshape(pixels, (self.tiles, size, self.tiles, size, 3)), (0, 2, 1, 3, 4))
        return tf.concat(
            [tf.reshape(tiles, (-1, size, size, 3)), resize_pixels(pixels, size, self.resampling)[None]], 0
        )

    def compute_fingerprint(self) -> str:
        return f"{compute_fingerprint(self.frozen.architecture, self.frozen)}-{self.size}"
