"""Loading a pretrained image encoder: of a registered family, through keras-hub, or from a run's copy."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any, Self

import keras
from keras import ops

from zoo.common.errors import InputError
from zoo.common.types import JsonDict, Tensor
from zoo.families.keras_hub_backbones import PretrainedGrid
from zoo.families.registry import FAMILIES, BackboneKind, make_family
from zoo.families.weights import load_weights
from zoo.layers.pretrained_image_encoder import PretrainedImageEncoder
from zoo.primitives.precision import use_dtype_policy
from zoo.storage import hub
from zoo.storage.hub_fields import MODEL_FIELDS, validate_fields
from zoo.storage.migrations import migrate_class_path

RESAMPLING_METHODS = {2: "bilinear", 3: "bicubic"}  # keyed by Pillow's constant, as in a processor's config
# The classes that a saved encoder may contain, as MODULE:CLASS.
ALLOWED_CLASSES = re.compile(
    r"zoo\.families\.keras_hub_backbones:PretrainedGrid|zoo\.families\.image_encoders:PooledPatches"
    r"|keras_hub\.src\.models\.[\w.]+:\w+Backbone"
    r"|keras(\.dtype_policies)?:DTypePolicy|keras\.initializers:[A-Z]\w+|None:__tuple__"
)


@keras.saving.register_keras_serializable("zoo")
class PooledPatches(PretrainedImageEncoder):
    """The backbone of a registered family. `config` is its checkpoint's config.json."""

    def __init__(
        self, config: JsonDict, scale: list[float], offset: list[float], resampling: str, grid: int, **kwargs: Any
    ) -> None:
        super().__init__(scale, offset, grid, resampling, **kwargs | {"dtype": "float32"})
        self.config = config
        with use_dtype_policy("float32"):  # The features must not depend on the precision of a run.
            self.tower = make_family(config).make_backbone()
            self.tower(ops.zeros((1, self.tower.image_size, self.tower.image_size, 3)))
        self.built = True

    @classmethod
    def from_directory(cls, directory: Path, size: int, grid: int) -> Self:
        config = hub.read_config(directory)
        processor = hub.read_processor_config(directory, "image_processor")
        scaling = hub.read_pixel_scaling(directory)
        if not scaling:
            raise InputError(f"{directory} lacks a preprocessor_config.json with the model's image_mean and image_std.")
        supported = MODEL_FIELDS | {"resample": [*RESAMPLING_METHODS], "do_resize": [True], "do_center_crop": [False]}
        validate_fields(config | processor, supported, str(directory))
        try:
            encoder = cls(config, *scaling, RESAMPLING_METHODS[processor.get("resample") or 3], grid)
        except ValueError as error:
            raise InputError(f"{directory}: {error}") from error
        expected_size = encoder.tower.image_size
        if size != expected_size:
            raise InputError(f"size={size} differs from this encoder's input size. Add --set size={expected_size}.")
        family = make_family(config)
        load_weights(directory, family.map_weights(encoder.tower), family.weight_prefix)
        return encoder

    def extract_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        feature_map, pooled = self.tower(images)
        return feature_map, pooled

    def get_architecture(self) -> JsonDict:
        return self.config

    def get_config(self) -> JsonDict:
        return super().get_config() | {"config": self.config, "resampling": self.resampling}


def is_registered_family(name: str) -> bool:
    if "/" not in name and not Path(name).is_dir():  # a keras-hub preset
        return False
    entry = FAMILIES.get(hub.read_config(hub.fetch_model(name)).get("model_type", ""))
    return entry is not None and entry.kind == BackboneKind.IMAGE_ENCODER


def fetch_image_encoder(name: str, size: int, grid: int) -> PretrainedImageEncoder:
    """Loads a directory, a hub model as `owner/name[@revision]`, or a keras-hub preset."""
    if is_registered_family(name):
        return PooledPatches.from_directory(hub.fetch_model(name), size, grid)
    return PretrainedGrid.from_name(name, size, grid)


def read_image_encoder(path: Path) -> PretrainedImageEncoder:
    """Loads a saved encoder. Even in safe mode Keras instantiates any Keras class, and some execute code."""
    try:
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("config.json"), object_hook=_validate_class)
        encoder: PretrainedImageEncoder = keras.saving.load_model(path, compile=False, safe_mode=True)
        return encoder
    except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        cause = error if isinstance(error, InputError) else "is missing or corrupt"
        raise InputError(f"{path} {cause}.") from error


def _validate_class(config: JsonDict) -> JsonDict:
    if "class_name" in config:
        name = config["class_name"]
        registered_name = str(config.get("registered_name") or name)  # Keras looks this up first.
        class_path = migrate_class_path(f"{config.get('module')}:{name}")
        if not ALLOWED_CLASSES.fullmatch(class_path) or registered_name.rpartition(">")[2] != name:
            raise InputError(f"contains the class {registered_name}, which is not allowed in an image backbone")
    return config
