"""Loading a pretrained text encoder as a fixed feature extractor."""

from zoo.common.errors import InputError
from zoo.common.types import SpecialIds
from zoo.families.source import PretrainedSource
from zoo.layers.backbones import TextBackbone
from zoo.primitives.precision import use_dtype_policy


def load_text_backbone(
    source: PretrainedSource, special_ids: SpecialIds, layer_count: int | None = None
) -> TextBackbone:
    """The checkpoint's encoder, or its first `layer_count` layers, in float32 regardless of the run's precision."""
    with use_dtype_policy("float32"):
        try:
            backbone: TextBackbone = source.family.make_backbone(special_ids, layer_count=layer_count)
        except (ValueError, KeyError) as error:
            raise InputError(f"Cannot build a model from the config.json of {source.name}: {error}") from error
    source.load_weights(source.family.map_weights(backbone))
    return backbone
