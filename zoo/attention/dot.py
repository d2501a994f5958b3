import keras
from keras import ops

from zoo.attention.attention import Attention
from zoo.common.types import Tensor


@keras.saving.register_keras_serializable("zoo")
class DotAttention(Attention):
    """`score(q, k) = q . k` (Luong et al. 2015, section 3.1). Query and keys must have the same width.

    Example:
        >>> tuple(DotAttention()(ops.ones((2, 1, 8)), ops.ones((2, 5, 8))).weights.shape)
        (2, 1, 5)
    """

    def build_score(self, query_width: int, key_width: int) -> None:
        if query_width != key_width:
            raise ValueError(
                f"A dot-product score needs equal query and key widths, not {query_width} and {key_width}. "
                "Project one of them, or use GeneralAttention."
            )

    def score(self, query: Tensor, keys: Tensor) -> Tensor:
        return ops.einsum("...td,...sd->...ts", query, keys)
