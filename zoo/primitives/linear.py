from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
from keras import ops

from zoo.common.types import Tensor
from zoo.primitives.keras_internals import get_base_kernel, list_layers, override_attribute, remove_weight
from zoo.primitives.onnx_tracing import is_onnx_trace
from zoo.primitives.shapes import reshape

LORA_ALPHA = 16


@keras.saving.register_keras_serializable("zoo")
class Linear(keras.layers.Dense):
    """`Dense` over [rows, D], for any input rank. In a loop, XLA cannot compile the gradient of a rank-3 `Dense`."""

    cached_kernel: Tensor = None  # See `cache_kernels`.
    lora_enabled: bool
    lora_rank: Any

    @property
    def kernel(self) -> Tensor:
        return super().kernel if self.cached_kernel is None else self.cached_kernel

    def call(self, inputs: Tensor) -> Tensor:
        if is_onnx_trace():  # ONNX's product takes any rank, which saves the ops for reshaping.
            return self._apply_bias_and_activation(ops.einsum("...i,io->...o", inputs, self.kernel))
        if len(inputs.shape) == 2:
            return self._project_rows(inputs)
        rows = self._project_rows(ops.reshape(inputs, (-1, inputs.shape[-1])))
        return reshape(rows, (*ops.shape(inputs)[:-1], self.units))

    def add_adapter(self, rank: int) -> None:
        """See `zoo.layers.lora`. A is uniform in +-1 / sqrt(D), as in the paper's code."""
        self.enable_lora(rank, LORA_ALPHA, keras.initializers.VarianceScaling(1 / 3, distribution="uniform"))

    def merge_adapter(self) -> None:
        kernel = get_base_kernel(self)
        kernel.assign_add(ops.matmul(self.lora_kernel_a, self.lora_kernel_b) * (self.lora_alpha / self.lora_rank))
        remove_weight(self, "lora_kernel_a")
        remove_weight(self, "lora_kernel_b")
        self.lora_enabled = False
        self.lora_rank = None

    def _project_rows(self, x: Tensor) -> Tensor:
        if not self.lora_enabled:
            return super().call(x)
        # x W + (x A) B. Keras computes x (W + A B), whose backward pass forms a gradient of W's size.
        update = ops.matmul(ops.matmul(x, self.lora_kernel_a) * (self.lora_alpha / self.lora_rank), self.lora_kernel_b)
        return self._apply_bias_and_activation(ops.matmul(x, get_base_kernel(self)) + update)

    def _apply_bias_and_activation(self, x: Tensor) -> Tensor:
        return self.activation(x if self.bias is None else x + self.bias)


@contextmanager
def cache_kernels(root_layer: keras.layers.Layer) -> Iterator[None]:
    """Reads and casts the kernels once for a loop. Otherwise TensorFlow keeps each step's copy for the gradient."""
    with ExitStack() as stack:
        for layer in list_layers(root_layer):
            if isinstance(layer, Linear) and layer.built:
                kernel = ops.cast(layer.kernel, layer.compute_dtype)
                stack.enter_context(override_attribute(layer, "cached_kernel", kernel))
        yield
