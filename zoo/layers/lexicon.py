"""The mappings from token ids to embeddings, and from features to logits."""

from typing import Any

import keras
from keras import ops

from zoo.common.types import Tensor
from zoo.layers.embedding_tables import add_embedding_table, scale_embeddings


@keras.saving.register_keras_serializable("zoo")
class Lexicon(keras.layers.Layer):
    """A decoder's embedding and output layer.

    Args:
        size: the vocabulary size.
        width: the width of the embeddings.
        output_width: the width of the output layer's input. Defaults to `width`.
        tied: whether the output layer reuses the embedding table (Press and Wolf 2017).
    """

    def __init__(self, size: int, width: int, output_width: int | None = None, tied: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        output_width = output_width or width
        if tied and output_width != width:
            raise ValueError(
                f"Tied embeddings need equal embedding and output widths, not {width} and {output_width}. "
                "Make them equal, or set tied = false."
            )
        self.width = width
        self.tied = tied
        self.embeddings = add_embedding_table(self, size, width, "embeddings")
        self.outputs = None if tied else add_embedding_table(self, size, output_width, "outputs")
        self.bias = self.add_weight(shape=(size,), initializer="zeros", autocast=False, name="bias")
        self.built = True

    def embed_tokens(self, ids: Tensor) -> Tensor:
        """[...] -> [..., width]."""
        return scale_embeddings(ops.take(self.embeddings, ids, axis=0), self.compute_dtype)

    def get_output_kernel(self) -> Tensor:
        """The output table as [D, V]. A product with a few rows is many times faster in this layout."""
        return ops.transpose(ops.cast(self.output_table, self.compute_dtype))

    def compute_logits(self, features: Tensor, kernel: Tensor = None) -> Tensor:
        """[..., D] -> [..., V] in float32. A loop passes `kernel`, so that it is computed only once."""
        kernel = self.get_output_kernel() if kernel is None else kernel
        return ops.cast(ops.matmul(features, kernel), "float32") + self.bias

    @property
    def output_table(self) -> Tensor:
        return self.embeddings if self.tied else self.outputs
