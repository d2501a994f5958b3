from keras import ops

from zoo.common.types import Shape, Tensor


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """`ops.reshape`, with -1 for a single dynamic size. That saves three ops, and op overhead dominates decoding."""
    if sum(not isinstance(size, int) for size in shape) == 1:
        shape = tuple(size if isinstance(size, int) else -1 for size in shape)
    return ops.reshape(x, shape)


def repeat_rows(x: Tensor, times: Tensor) -> Tensor:
    """[B, ...] -> [B * times, ...]. With `ops.repeat`, XLA cannot infer the result's shape from its input's."""
    batch_size, *row_shape = ops.shape(x)
    return ops.reshape(ops.broadcast_to(x[:, None], (batch_size, times, *row_shape)), (-1, *row_shape))
