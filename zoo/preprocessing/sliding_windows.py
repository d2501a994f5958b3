"""Splitting a text that exceeds an encoder's maximum length into overlapping windows."""

from keras import ops

from zoo.common.types import Tensor
from zoo.primitives.masks import compute_masked_mean, count_tokens


class SlidingWindows:
    """Splits rows of tokens [B, S] into windows [B * count, width], with a special token at each end.

    A token is assigned to the window that gives it `max_length / 8` tokens of context on both sides, where the row
    has that many. A row that fits is one window, and no row's windows depend on the rest of the batch.
    """

    def __init__(self, padding_mask: Tensor, max_length: int) -> None:
        self.capacity = max_length - 2
        self.margin = max_length // 8
        self.stride = self.capacity - 2 * self.margin
        self.lengths = count_tokens(padding_mask)[:, None]
        self.padded_length = ops.shape(padding_mask)[1]
        # This is max(overflow, 0) in Python's arithmetic, which keeps a static size static, as JAX requires.
        overflow = self.padded_length - self.capacity
        overflow = (overflow + abs(overflow)) // 2
        self.count = -(-overflow // self.stride) + 1
        self.width = self.padded_length - overflow + 2
        self.starts = ops.arange(self.count) * self.stride
        self.positions = ops.arange(self.width)
        self.end_positions = ops.reshape(ops.clip(self.lengths - self.starts, 0, self.capacity) + 1, (-1, 1))
        self.mask = self.positions <= self.end_positions

    def split_rows(self, x: Tensor, start_value: int = 0, end_value: Tensor = 0) -> Tensor:
        """Each window's part of `x` [B, S], between `start_value` and `end_value`."""
        indices = ops.clip(self.starts[:, None] + self.positions - 1, 0, self.padded_length - 1)
        windows = ops.reshape(ops.take(x, indices, axis=1), (-1, self.width))
        windows = ops.where(self.positions == self.end_positions, end_value, windows)
        return ops.where(self.positions == 0, start_value, windows)

    def assign_windows(self, token_indices: Tensor) -> Tensor:
        """For token indices [B, T], the index of each token's window within its row."""
        last_window = -(-ops.maximum(self.lengths - self.capacity, 0) // self.stride)
        return ops.minimum(ops.maximum(token_indices - self.margin, 0) // self.stride, last_window)

    def gather_tokens(self, x: Tensor, token_indices: Tensor) -> Tensor:
        """`x` [B * count, width, ...] -> [B, T, ...], with each of `token_indices` [B, T] from its assigned window."""
        window_indices = self.assign_windows(token_indices)
        rows = ops.arange(ops.shape(token_indices)[0])[:, None] * self.count + window_indices
        positions = ops.minimum(token_indices - window_indices * self.stride + 1, self.width - 1)
        return ops.take(ops.reshape(x, (-1, *ops.shape(x)[2:])), rows * self.width + positions, axis=0)

    def average_windows(self, x: Tensor) -> Tensor:
        """[B * count, D] -> [B, D], over the windows that each row uses."""
        is_used = ops.arange(self.count) <= self.assign_windows(self.lengths)
        return compute_masked_mean(ops.reshape(x, (-1, self.count, x.shape[-1])), is_used)
