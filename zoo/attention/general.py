import keras

from zoo.attention.dot import DotAttention
from zoo.common.types import Tensor
from zoo.primitives.linear import Linear


@keras.saving.register_keras_serializable("zoo")
class GeneralAttention(DotAttention):
    """Bilinear attention, `score(q, k) = q^T W k` (Luong et al. 2015, section 3.1)."""

    def build_score(self, query_width: int, key_width: int) -> None:
        self.from_key = Linear(query_width, use_bias=False, dtype=self.dtype_policy)
        self.from_key.build((None, key_width))

    def project_keys(self, keys: Tensor) -> Tensor:
        return self.from_key(keys)  # W k
