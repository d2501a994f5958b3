"""The labels of a checkpoint's classification head, and the weights that a model with other labels can reuse."""

from functools import partial

import keras
import numpy as np

from zoo.common.bio_tags import CONTINUATION_PREFIXES, OUTSIDE, TAG_PATTERN
from zoo.common.types import JsonDict
from zoo.families.weights import WeightTable, merge_label_weights


def read_sequence_labels(config: JsonDict) -> list[str]:
    """The labels of a sequence-classification head, or an empty list if the checkpoint has no such head."""
    return _read_labels(config, "ForSequenceClassification")


def read_token_tags(config: JsonDict) -> list[str]:
    """The tags of a token-classification head, with any scheme's prefixes converted to B and I."""
    labels = [label.upper() for label in _read_labels(config, "ForTokenClassification")]
    # With an O tag, unprefixed labels are entity types, so adjacent words form one span. Otherwise they are POS tags.
    default_prefix = "I" if OUTSIDE in labels else "B"

    def convert_to_bio(tag: str) -> str:
        if tag == OUTSIDE:
            return tag
        match = TAG_PATTERN.match(tag)
        prefix, label = (match[1], tag[2:]) if match and match[1] else (default_prefix, tag)
        return f"{'I' if prefix in CONTINUATION_PREFIXES else 'B'}-{label}"

    return list(map(convert_to_bio, labels))


def map_head_weights(key: str, head: keras.layers.Dense, labels: list[str], trained_labels: list[str]) -> WeightTable:
    """Initializes `head` from the checkpoint's head `key`, for each of `labels` that is also in `trained_labels`."""

    def assign_label_weights(variable: keras.Variable, weight: np.ndarray) -> None:
        variable.assign(merge_label_weights(variable.numpy(), labels, weight.T, trained_labels))

    return {
        f"{key}.weight": partial(assign_label_weights, head.kernel),
        f"{key}.bias": partial(assign_label_weights, head.bias),
    }


def _read_labels(config: JsonDict, architecture_suffix: str) -> list[str]:
    if not any(name.endswith(architecture_suffix) for name in config.get("architectures") or ()):
        return []
    labels = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # A config omits this default.
    return [labels[index] for index in sorted(labels, key=int)]
