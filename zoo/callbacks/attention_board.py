"""Logging the attention weights of any Keras model to TensorBoard during `fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorboard.plugins.image.summary_v2 import image

from zoo.callbacks.recording import attention_weights
from zoo.common.errors import InputError
from zoo.plots import plot_photo, plot_text
from zoo.plots.figure import AttentionFigure
from zoo.preprocessing.image_files import ImageSource


class AttentionBoard(keras.callbacks.Callback):
    """After each epoch, plots every attention layer's weights on a few examples, for TensorBoard's Images tab.

    Args:
        inputs: a small batch of model inputs.
        tokens: for each example, the labels of the key positions, without padding.
        queries: for each example, the labels of the query positions in a second text, such as a translation. Pad the
            two texts to different lengths, since they are distinguished by the shape of a layer's weights.
        photos: for each example, its image, instead of `tokens`.
    """

    def __init__(
        self,
        log_dir: str | Path,
        inputs: Any,
        tokens: Sequence[Sequence[str]] | None = None,
        queries: Sequence[Sequence[str]] | None = None,
        photos: Sequence[ImageSource] | None = None,
    ) -> None:
        super().__init__()
        self.log_dir = log_dir
        self.inputs = inputs
        self.tokens = tokens
        self.queries = queries
        self.photos = photos

    def on_train_begin(self, logs: Any = None) -> None:
        """Writes the plots of step 0, so that invalid arguments raise an error before the first epoch."""
        self.writer = tf.summary.create_file_writer(str(self.log_dir))
        self.on_epoch_end(-1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        weights_by_layer = attention_weights(self.model, self.inputs)
        if not weights_by_layer:
            raise InputError("The model has no attention layer, either from zoo.attention or from keras.layers.")
        with self.writer.as_default(epoch + 1):
            for name, batch in weights_by_layer.items():
                for index, weights in enumerate(batch):
                    image(f"{name}/{index + 1}", self._plot_example(index, weights).to_array()[None])
        self.writer.flush()

    def _plot_example(self, index: int, weights: np.ndarray) -> AttentionFigure:
        queries = None if self.queries is None else self.queries[index]
        if self.photos is not None:
            return plot_photo(weights, self.photos[index], queries)
        tokens = range(weights.shape[-1]) if self.tokens is None else self.tokens[index]
        return plot_text(weights, *_select_labels(weights, list(tokens), queries))


def _select_labels(weights: np.ndarray, tokens: list[Any], queries: Sequence[str] | None) -> tuple[Any, Any]:
    """The key and query labels. With two texts, a square map is self-attention: of `queries`, if it is causal."""
    query_count, key_count = np.atleast_2d(weights).shape[-2:]
    if queries is None or weights.ndim == 1:
        return tokens, None
    if query_count != key_count:
        return tokens, queries
    is_causal = not np.triu(weights, 1).any()
    if is_causal or len(tokens) > key_count:
        return queries, None
    return tokens, None
