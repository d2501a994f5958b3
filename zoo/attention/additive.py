from typing import Any

import keras
from keras import ops

from zoo.attention.attention import Attention, Normaliser
from zoo.common.types import Tensor
from zoo.primitives.linear import Linear


@keras.saving.register_keras_serializable("zoo")
class AdditiveAttention(Attention):
    """`score(q, k) = v . tanh(W q + U k + b)` (Bahdanau et al. 2015, appendix A.1.2), Luong's "concat".

    Args:
        units: the width of the hidden layer.
        score_initializer: the initializer of `v`. Bahdanau et al. use "zeros", so the initial weights are uniform.

    Example:
        >>> query, values = ops.ones((2, 1, 8)), ops.ones((2, 5, 3))
        >>> tuple(AdditiveAttention(units=16)(query, values).context.shape)
        (2, 1, 3)
    """

    def __init__(
        self, units: int, normaliser: Normaliser = "softmax", score_initializer: str = "glorot_uniform", **kwargs: Any
    ) -> None:
        super().__init__(normaliser, **kwargs)
        self.from_query = Linear(units, use_bias=False, dtype=self.dtype_policy)
        self.from_key = Linear(units, dtype=self.dtype_policy)
        self.to_score = Linear(1, use_bias=False, kernel_initializer=score_initializer, dtype=self.dtype_policy)

    def build_score(self, query_width: int, key_width: int) -> None:
        self.from_query.build((None, query_width))
        self.from_key.build((None, key_width))
        self.to_score.build((None, self.from_key.units))

    def project_keys(self, keys: Tensor) -> Tensor:
        return self.from_key(keys)  # U k + b

    def score(self, query: Tensor, keys: Tensor) -> Tensor:
        keys = keys if len(keys.shape) == 4 else ops.expand_dims(keys, 1)  # Rank-4 keys differ by query.
        hidden = ops.tanh(ops.expand_dims(self.from_query(query), 2) + keys)  # [B, T, S, units]
        return ops.squeeze(self.to_score(hidden), -1)
