"""How a run directory refers to a captioner's pretrained encoder."""

from zoo.families.image_encoders import fetch_image_encoder, is_registered_family, read_image_encoder
from zoo.layers.pretrained_image_encoder import PretrainedImageEncoder
from zoo.presets import is_preset
from zoo.storage import hub
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.caption import BACKBONE_FILE, ImageConfig


def is_stored_by_reference(images: ImageConfig) -> bool:
    """Any other encoder is copied to the run directory, so that the run does not depend on its source."""
    return hub.is_pinned(images.backbone) and is_registered_family(images.backbone)


def fetch_backbone(images: ImageConfig) -> PretrainedImageEncoder:
    return fetch_image_encoder(images.backbone, images.size, images.grid)


def load_backbone(run: RunDirectory, images: ImageConfig) -> PretrainedImageEncoder:
    """keras-hub builds any class that a model's files specify, so only built-in presets may download with it."""
    if not (run.path / BACKBONE_FILE).exists() and (is_preset(run.path) or is_stored_by_reference(images)):
        return fetch_backbone(images)
    return read_image_encoder(run.path / BACKBONE_FILE)
