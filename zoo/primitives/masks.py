from keras import ops

from zoo.common.types import Tensor


def compute_masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """[B, T, D] -> [B, D], over the positions that are not padding."""
    weights = ops.cast(mask, x.dtype)
    return ops.einsum("bs,bsd->bd", weights / ops.maximum(ops.sum(weights, 1, keepdims=True), 1), x)


def normalize_rows(x: Tensor) -> Tensor:
    """Divides the last axis by its sum. A row of zeros is unchanged."""
    return x / ops.maximum(ops.sum(x, -1, keepdims=True), 1e-30)


def count_tokens(mask: Tensor) -> Tensor:
    """[..., T], false at padding -> [...] in int32."""
    return ops.sum(ops.cast(mask, "int32"), axis=-1)


def zero_padded_rows(weights: Tensor, mask: Tensor) -> Tensor:
    """Zeroes the rows of `weights` [B, ..., T, S] where `mask` [B, T] is false."""
    return ops.einsum("b...ts,bt->b...ts", weights, ops.cast(mask, weights.dtype))
