from typing import Any

import keras
from keras import ops

from zoo.common.types import JsonDict, Tensor
from zoo.layers.feature_maps import downsample_grid, scale_pixels
from zoo.primitives.fingerprints import compute_fingerprint


class PretrainedImageEncoder(keras.Model):
    """Pixels [B, size, size, 3] from 0 to 255 -> layer-normalized features, in the form that `GridEncoder` takes.

    Args:
        scale, offset: by color channel, the affine map from pixels to the network's input.
        grid: the maximum side of the feature map. A larger map is averaged down to it.
        resampling: the method by which the checkpoint's image processor resizes an image.
    """

    def __init__(
        self, scale: list[float], offset: list[float], grid: int, resampling: str = "bilinear", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scale = scale
        self.offset = offset
        self.grid = grid
        self.resampling = resampling

    def extract_features(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The feature map [B, side, side, D], and the pooled vector [B, D] if the network has one."""
        raise NotImplementedError

    def get_architecture(self) -> JsonDict:
        raise NotImplementedError

    def call(self, pixels: Tensor) -> Tensor:
        feature_map, pooled = self.extract_features(scale_pixels(pixels, self.scale, self.offset))
        features = downsample_grid(feature_map, self.grid)
        if pooled is not None:
            cells = ops.reshape(features, (-1, features.shape[1] ** 2, features.shape[3]))
            features = ops.concatenate([cells, pooled[:, None]], axis=1)
        return ops.layer_normalization(features, epsilon=1e-5)

    def compute_fingerprint(self) -> str:
        return compute_fingerprint([self.get_architecture(), self.scale, self.offset, self.grid, self.resampling], self)

    def get_config(self) -> JsonDict:
        return {"scale": self.scale, "offset": self.offset, "grid": self.grid}
