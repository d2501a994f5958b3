from typing import Any

import keras
from keras import ops

from zoo.attention.attention import Attention, Normaliser
from zoo.common.types import Tensor


@keras.saving.register_keras_serializable("zoo")
class LocationAttention(Attention):
    """`score(q, s) = (W q)_s`: a function of the query only, and not of the keys (Luong et al. 2015, equation 9).

    Args:
        max_length: the maximum number of source positions. `W` has a column for each.
    """

    def __init__(self, max_length: int, normaliser: Normaliser = "softmax", **kwargs: Any) -> None:
        super().__init__(normaliser, **kwargs)
        self.max_length = max_length

    def build_score(self, query_width: int, key_width: int) -> None:
        self.kernel = self.add_weight(shape=(query_width, self.max_length), name="kernel")

    def score(self, query: Tensor, keys: Tensor) -> Tensor:
        length = ops.shape(keys)[1]
        if isinstance(length, int) and length > self.max_length:
            raise ValueError(f"The source has {length} positions, but max_length is {self.max_length}. Increase it.")
        kernel = ops.take(ops.cast(self.kernel, query.dtype), ops.arange(length), axis=1)
        return ops.einsum("btd,ds->bts", query, kernel)
