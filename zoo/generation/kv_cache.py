"""A search's cache of keys and values. It is written once, and never copied or reordered.

Each step allocates one slot for each active hypothesis. A hypothesis stores the slot indices of its ancestors, and
gathers those slots. All hypotheses of an example share the slots of its prompt.

ONNX Runtime cannot write in place, so there the buffers start without free slots, and each step appends its own.
"""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from zoo.common.types import KeyValue
from zoo.primitives.onnx_tracing import is_onnx_trace


def allocate_buffers(
    specs: Sequence[tf.TensorSpec], slot_count: tf.Tensor, past_key_values: Sequence[KeyValue] = ()
) -> list[KeyValue]:
    """By layer, buffers [slots * heads, head size]: the prompt's `past_key_values`, then `slot_count` free slots.

    Args:
        specs: each layer's [heads, head size].
    """
    slot_count = 0 if is_onnx_trace() else slot_count

    def allocate_buffer(spec: tf.TensorSpec, past: tf.Tensor | None) -> tf.Tensor:
        heads, head_size = spec.shape
        if past is None:
            return tf.zeros((slot_count * heads, head_size), spec.dtype)
        return tf.pad(tf.reshape(tf.transpose(past, (0, 2, 1, 3)), (-1, head_size)), ((0, slot_count * heads), (0, 0)))

    layers = zip(specs, past_key_values or [KeyValue(None, None)] * len(specs), strict=True)
    return [KeyValue(allocate_buffer(spec, past.keys), allocate_buffer(spec, past.values)) for spec, past in layers]


def get_active_indices(is_active: tf.Tensor) -> tf.Tensor:
    """[N]: each active row's index among the active ones. Any other row gets the index of a neighbor."""
    return tf.maximum(tf.cumsum(tf.cast(is_active, tf.int32)) - 1, 0)


class KVCache:
    """One step's view of the buffers. `zoo.common.types.Cache` describes what a decoder uses.

    Args:
        index: the column of the current token.
        first_slot: the first active hypothesis's slot for this step. Those of the others follow it.
        slots: [N, columns], each hypothesis's slot for each column, including `index`.
        is_static: whether XLA compiles the step. `slots` may then extend past `index`.
        is_active: [N], which hypotheses need a next token. By default all do.
        padding_counts: [N, 1], the left padding of each hypothesis's prompt.
    """

    def __init__(
        self,
        buffers: Sequence[KeyValue],
        index: tf.Tensor,
        first_slot: tf.Tensor,
        slots: tf.Tensor,
        is_static: bool = False,
        is_active: tf.Tensor | None = None,
        padding_counts: tf.Tensor | None = None,
    ) -> None:
        self.buffers = list(buffers)
        self.index = index
        self.first_slot = first_slot
        self.is_static = is_static
        self.active_rows = None if is_active is None else tf.where(is_active)[:, 0]
        self.active_indices = None if is_active is None else get_active_indices(is_active)
        self.slots = self.gather_active(slots)
        self.position = index if padding_counts is None else index - padding_counts
        self.mask = None
        if is_static or padding_counts is not None:
            columns = tf.range(tf.shape(slots)[1])[None]
            first_columns = 0 if padding_counts is None else self.gather_active(padding_counts)
            self.mask = (columns <= index) & (columns >= first_columns)

    def gather_active(self, x: tf.Tensor) -> tf.Tensor:
        return x if self.active_rows is None else tf.gather(x, self.active_rows)

    def expand_active(self, x: tf.Tensor) -> tf.Tensor:
        return x if self.active_indices is None else tf.gather(x, self.active_indices)

    def update(self, layer_index: int, key_value: KeyValue) -> KeyValue:
        buffers = KeyValue(*map(self._write_slots, self.buffers[layer_index], key_value, strict=True))
        self.buffers[layer_index] = buffers
        heads = key_value.keys.shape[1]
        rows = self.slots[:, None] * heads + tf.range(heads)[:, None]  # [active rows, heads, columns]
        return KeyValue(tf.gather(buffers.keys, rows), tf.gather(buffers.values, rows))

    def _write_slots(self, buffer: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """Writes `x` [active rows, heads, 1, head size] in place. `tf.tensor_scatter_nd_update` would copy."""
        heads = x.shape[1]
        updates = tf.reshape(x, (-1, x.shape[-1]))
        first_row = self.first_slot * heads
        if is_onnx_trace():
            updated = tf.concat([buffer, updates], axis=0)
        elif self.is_static:
            updated = xla.dynamic_update_slice(buffer, updates, [first_row, 0])
        else:
            rows = first_row + tf.range(tf.shape(self.slots)[0] * heads)[:, None]
            updated = tf.raw_ops.ScatterNdNonAliasingAdd(input=buffer, indices=rows, updates=updates)
        updated.set_shape(buffer.shape if self.is_static else (None, buffer.shape[1]))
        return updated
