"""Any keras-hub image backbone as an image encoder. keras-hub is slow to import, so the import is deferred."""

import contextlib
import math
import sys
from functools import partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from zoo.common.errors import InputError
from zoo.common.types import JsonDict, Tensor
from zoo.layers.pretrained_image_encoder import PretrainedImageEncoder
from zoo.primitives.keras_internals import list_layers
from zoo.primitives.precision import use_dtype_policy
from zoo.storage import hub

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])


@keras.saving.register_keras_serializable("zoo")
class PretrainedGrid(PretrainedImageEncoder):
    """`backbone` is a keras-hub convolutional network or vision Transformer."""

    def __init__(
        self, backbone: keras.Model, scale: list[float], offset: list[float], grid: int, **kwargs: Any
    ) -> None:
        super().__init__(scale, offset, grid, **kwargs)
        self.backbone = backbone
        self.feature_map = _make_feature_extractor(backbone)
        self.built = True

    @classmethod
    def from_name(cls, name: str, size: int, grid: int) -> Self:
        import keras_hub

        try:
            # Some converters print, and standard output is for results.
            with contextlib.redirect_stdout(sys.stderr), use_dtype_policy("float32"):
                preset = str(hub.fetch_model(name)) if "/" in name else name
                backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=(size, size, 3))
                return cls(backbone, *_read_pixel_scaling(preset), grid)
        except Exception as error:  # Each hub and converter raises its own exception types.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load '{name}' as a keras-hub image backbone: {cause}") from error

    def extract_features(self, images: Tensor) -> tuple[Tensor, None]:
        # For a batch of one, oneDNN selects a convolution that takes minutes for VGG, so a single image is duplicated.
        batch_size = ops.shape(images)[0]
        images = ops.concatenate([images, images[: ops.maximum(2 - batch_size, 0)]])
        # Inference mode even when fine-tuning: the statistics of a small batch would corrupt the features.
        features = self.feature_map([images], training=False)[:batch_size]
        if len(features.shape) == 3:  # A Transformer's patches follow its class and register tokens.
            side = math.isqrt(features.shape[1])
            features = ops.reshape(features[:, -side * side :], (-1, side, side, features.shape[2]))
        return features, None

    def get_architecture(self) -> JsonDict:
        config = self.backbone.get_config()
        return {key: value for key, value in config.items() if key not in ("name", "trainable", "dtype")}

    def get_config(self) -> JsonDict:
        return super().get_config() | {"backbone": keras.saving.serialize_keras_object(self.backbone)}

    @classmethod
    def from_config(cls, config: JsonDict) -> Self:
        import keras_hub  # noqa: F401  # Importing it registers the backbone's class.

        with use_dtype_policy("float32"):  # The features must not depend on the precision of a run.
            return cls(**config | {"backbone": keras.saving.deserialize_keras_object(config["backbone"])})


def _read_pixel_scaling(preset: str) -> tuple[list[float], list[float]]:
    """The preset's scale and offset, from its keras-hub converter or its processor config, or else ImageNet's."""
    import keras_hub

    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except FileNotFoundError, ValueError:
        converter = None
    imagenet_scaling = (1 / (255 * IMAGENET_STD), -IMAGENET_MEAN / IMAGENET_STD)
    scale, offset = hub.read_pixel_scaling(Path(preset)) or imagenet_scaling
    if converter is not None:
        scale = 1.0 if converter.scale is None else converter.scale
        offset = 0.0 if converter.offset is None else converter.offset
    return np.broadcast_to(scale, 3).tolist(), np.broadcast_to(offset, 3).tolist()


def _make_feature_extractor(backbone: keras.Model) -> keras.Model:
    """The backbone without its final pooling layer, if any: Xu et al. use VGG's 14x14 map before that layer."""
    last_layer = backbone.layers[-1]
    output = last_layer.input if isinstance(last_layer, keras.layers.MaxPooling2D) else backbone.outputs[0]
    for layer in list_layers(backbone):
        if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1:
            layer.convolution_op = partial(_apply_grouped_convolution, layer)
    return keras.Model(backbone.inputs, output)


def _apply_grouped_convolution(layer: keras.layers.Conv2D, inputs: Tensor, kernel: Tensor) -> Tensor:
    """Avoids Keras's implementation, which uses XLA: an export that needs XLA crashes a standard TF Serving."""
    options = {"strides": layer.strides, "padding": layer.padding, "dilation_rate": layer.dilation_rate}
    if kernel.shape[2] == 1:  # Each channel is a group, as in MobileNet.
        return ops.depthwise_conv(inputs, ops.reshape(kernel, (*kernel.shape[:2], layer.groups, -1)), **options)
    groups = zip(ops.split(inputs, layer.groups, axis=-1), ops.split(kernel, layer.groups, axis=-1), strict=True)
    return ops.concatenate([ops.conv(*group, **options) for group in groups], axis=-1)
