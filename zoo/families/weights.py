"""Assigning a checkpoint's safetensors to Keras layers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import ml_dtypes  # noqa: F401  # Importing it registers bfloat16 with NumPy.
import numpy as np
from safetensors import SafetensorError, safe_open

from zoo.common.errors import InputError
from zoo.storage import hub

# Maps a checkpoint's module key to a layer, or a tensor key to a function that assigns the tensor.
WeightTable = dict[str, keras.layers.Layer | Callable[[np.ndarray], Any]]


class SafetensorsReader:
    """The tensors of a checkpoint's files, by their keys without `prefix`."""

    def __init__(self, directory: Path, prefix: str = "") -> None:
        self.locations = {}
        for path in hub.find_weight_files(directory):
            file = safe_open(path, "numpy")
            for key in file.keys():  # noqa: SIM118
                # The first BERT checkpoints have TensorFlow's names for a norm's weights.
                name = key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias")
                self.locations[name] = (file, key)

    def __contains__(self, name: str) -> bool:
        return name in self.locations

    def __getitem__(self, name: str) -> np.ndarray:
        file, key = self.locations[name]
        return np.asarray(file.get_tensor(key), "float32")


@contextmanager
def open_weights(directory: Path, prefix: str = "") -> Iterator[SafetensorsReader]:
    """A missing tensor or a mismatched shape within this context raises `InputError`."""
    try:
        yield SafetensorsReader(directory, prefix)
    except (KeyError, ValueError, OSError, SafetensorError) as error:
        raise InputError(f"{directory} lacks safetensors that match its config.json: {error}") from None


def load_weights(directory: Path, table: WeightTable, prefix: str = "") -> None:
    """A layer's first variable is the module's `weight`, which PyTorch stores transposed, and its second the `bias`."""
    with open_weights(directory, prefix) as tensors:
        for key, destination in table.items():
            if isinstance(destination, keras.layers.Layer):
                for variable, suffix in zip(destination.weights, ("weight", "bias"), strict=False):
                    variable.assign(convert_to_kernel(tensors[f"{key}.{suffix}"]))
            else:
                destination(tensors[key])


def add_prefix(prefix: str, table: Mapping[str, Any]) -> WeightTable:
    return {f"{prefix}.{key}": destination for key, destination in table.items()}


def convert_to_kernel(weight: np.ndarray) -> Any:
    """[out, in] -> [in, out]. A convolution's [out, channels, y, x] becomes a dense kernel over [y, x, channels]."""
    return keras.ops.transpose(np.moveaxis(weight, 1, -1).reshape(len(weight), -1)) if weight.ndim > 1 else weight


def assign_overlap(variable: keras.Variable, value: np.ndarray) -> None:
    """Assigns the region that both shapes cover. An extended embedding table keeps its last, random rows."""
    if value.shape != variable.shape:
        overlap = tuple(map(slice, map(min, value.shape, variable.shape, strict=True)))
        merged = np.array(variable.numpy())
        merged[overlap] = value[overlap]
        value = merged
    variable.assign(value)


def merge_label_weights(
    weights: np.ndarray, labels: list[str], trained_weights: np.ndarray, trained_labels: list[str]
) -> np.ndarray:
    """A head's `weights` [..., labels], with the `trained_weights` of each label that is in both lists."""
    if labels == trained_labels:  # The list may have duplicates, if two tags of another scheme map to one BIO tag.
        return trained_weights
    columns = [trained_labels.index(label) if label in trained_labels else -1 for label in labels]
    return np.where(np.array(columns) >= 0, trained_weights[..., columns], weights)
