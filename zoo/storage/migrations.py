"""Every conversion from a stored format to the current one. Stored files are never rewritten.

Format 1 is release 0.1, and format 2 is release 0.2. tests/stored holds files of each.
"""

from collections.abc import Callable, Mapping
from typing import Any

from zoo.common.types import JsonDict

FORMAT_VERSION = 3
FORMAT_2_INPUT_NAMES = {
    "pieces": "token_ids",
    "pieces_mask": "padding_mask",
    "firsts": "word_start_indices",
    "second": "segment_ids",
}
FORMAT_2_CLASS_PATHS = {
    "zoo.layers.backbone:PretrainedGrid": "zoo.families.keras_hub_backbones:PretrainedGrid",
    "zoo.pretrained.vision:PooledPatches": "zoo.families.image_encoders:PooledPatches",
}


def migrate_input_names(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A `.keras` file stores the names of its model's inputs, and is called with those names."""
    return {FORMAT_2_INPUT_NAMES.get(name, name): value for name, value in inputs.items()}


def migrate_class_path(path: str) -> str:
    """A run's `backbone.keras` stores each class as MODULE:CLASS."""
    return FORMAT_2_CLASS_PATHS.get(path, path)


def migrate_pretrained_config(config: JsonDict, generation_config: JsonDict) -> JsonDict:
    """Format 2 stored Whisper's generation config in a separate file. Format 3 merges it into config.json."""
    return config | generation_config if config["model_type"] == "whisper" else config


def migrate_export_checkpoint(record: JsonDict, best_checkpoint: str, has_trained_since: bool) -> str | None:
    """The name of an export's checkpoint. Format 1 does not record it, but exported after every training."""
    return record.get("checkpoint", None if has_trained_since else best_checkpoint)


def migrate_signatures(signatures: Mapping[str, Callable[..., Any]]) -> Mapping[str, Callable[..., Any]]:
    """A format 1 role labeller has no `frames` signature, so it is composed from two other signatures."""
    if "frames" in signatures or "find_predicates" not in signatures:
        return signatures
    import tensorflow as tf  # This module is also imported before TensorFlow is configured.

    from zoo.common.ragged import pad_rows

    def tag_frames(sentence: tf.Tensor) -> dict[str, tf.Tensor]:
        is_predicate = signatures["find_predicates"](sentence=sentence)["is_predicate"]
        rows, predicates = tf.unstack(tf.cast(tf.where(is_predicate), tf.int32), 2, axis=1)
        count = tf.math.count_nonzero(is_predicate, axis=1, dtype=tf.int32)
        tags = tf.zeros((0, 0), tf.string)
        if len(rows):
            tags = signatures["serving_default"](sentence=tf.gather(sentence, rows), predicate=predicates)["tags"]
        return {"predicates": pad_rows(predicates, count), "tags": pad_rows(tags, count), "count": count}

    return {**signatures, "frames": tag_frames}
