import keras

from zoo.attention.dot import DotAttention
from zoo.common.types import Tensor


@keras.saving.register_keras_serializable("zoo")
class ScaledDotAttention(DotAttention):
    """`score(q, k) = q . k / sqrt(D)` (Vaswani et al. 2017, section 3.2.1).

    The scale keeps the scores' variance, and so the softmax's gradient, from depending on the width.
    """

    def score(self, query: Tensor, keys: Tensor) -> Tensor:
        return super().score(query * query.shape[-1] ** -0.5, keys)  # Scaling first avoids float16 overflow.
