"""Encoders that map an image to one feature vector for each cell of a grid."""

import math
from typing import Any

import keras
from keras import ops

from zoo.common.types import EncoderOutput, Shape, Tensor
from zoo.layers.feature_maps import scale_pixels


@keras.saving.register_keras_serializable("zoo")
class GridEncoder(keras.layers.Layer):
    """Flattens a feature map [B, H, W, D] in row-major order.

    A network with a pooled output returns [B, H * W + 1, D] instead, whose last vector becomes the `summary`.

    Args:
        network: maps pixels to the feature map, and is trained with the decoder. Without it, the input is the map.
    """

    def __init__(self, network: keras.layers.Layer | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network

    def call(self, images: Tensor, padding_mask: Tensor = None, training: bool = False) -> EncoderOutput:
        grid = ops.cast(images if self.network is None else self.network(images, training=training), self.compute_dtype)
        if len(grid.shape) == 3:
            cells = grid[:, :-1]
            summary = grid[:, -1]
        else:
            cells = ops.reshape(grid, (-1, grid.shape[1] * grid.shape[2], grid.shape[3]))
            summary = None
        return EncoderOutput(cells, ops.ones(ops.shape(cells)[:2], "bool"), summary)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> GridEncoder:
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})


@keras.saving.register_keras_serializable("zoo")
class SmallCNN(keras.layers.Layer):
    """Pixels [B, size, size, 3] from 0 to 255 -> [B, size / 8, size / 8, width], for training from scratch.

    A cell's receptive field is only 22 by 22 pixels, so a decoder has to attend to an object to identify it.
    """

    def __init__(self, width: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        # In 16 bits, the gradient of a convolution is several times slower on most processors.
        self.convolutions = [
            keras.layers.Conv2D(
                filters,
                4,
                strides=2,
                padding="same",
                activation="relu",
                kernel_initializer="he_normal",
                dtype="float32",
            )
            for filters in (width // 4, width // 2, width)
        ]
        self.mix = keras.layers.Conv2D(width, 1, dtype="float32")
        self.norm = keras.layers.LayerNormalization()

    def build(self, pixels_shape: Shape) -> None:
        row_count, column_count = (math.ceil(side / 8) for side in pixels_shape[1:3])
        initializer = keras.initializers.RandomNormal(stddev=0.1)
        self.rows = self.add_weight(shape=(row_count, 1, self.width), initializer=initializer, name="rows")
        self.columns = self.add_weight(shape=(1, column_count, self.width), initializer=initializer, name="columns")

    def call(self, pixels: Tensor) -> Tensor:
        features = scale_pixels(pixels, [1 / 127.5], [-1])
        for convolution in self.convolutions:
            features = convolution(features)
        return self.norm(ops.cast(self.mix(features), self.compute_dtype) + self.rows + self.columns)
