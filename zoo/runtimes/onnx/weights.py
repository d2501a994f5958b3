"""The weights that an export's graphs share, and their quantization."""

from collections.abc import Hashable
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from zoo.inference.onnx_sessions import WEIGHTS_FILE

MAX_INLINE_SIZE = 1024  # A smaller constant is stored in its graph, where shape inference can read it.
ALIGNMENT = 4096  # ONNX Runtime maps external data into memory.
MIN_QUANTIZED_SIZE = 1 << 16  # For a smaller matrix, quantizing the activations costs more than int8 saves.
MAX_INT8 = 127


def make_array_key(array: np.ndarray) -> Hashable:
    """Identifies a small array by content, and a large one by its memory, so the caller must keep it alive."""
    identity = array.tobytes() if array.size <= MAX_INLINE_SIZE else (array.ctypes.data, array.strides)
    return array.dtype, array.shape, identity


def quantize_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, N] -> int8 values and each column's scale, whose product approximates `matrix`.

    Without VNNI, x86 adds the products of two adjacent rows in 16 bits, with saturation. The scale therefore also
    limits those rows' sum to 128, since 128 * 255 fits. This makes the result independent of the processor.
    """
    pair_sums = matrix[:-1:2] + matrix[1::2]
    limits = np.maximum(np.abs(matrix).max(axis=0), np.abs(pair_sums).max(axis=0))
    scales = np.where(limits > 0, limits / MAX_INT8, 1)
    return np.rint(matrix / scales).astype(np.int8), scales


class WeightFile:
    """Appends each large array to `file` once, however many graphs use it."""

    def __init__(self, file: BinaryIO, int8: bool) -> None:
        self.file = file
        self.int8 = int8
        # Each entry holds its array, so that no other array can reuse the memory that its key identifies.
        self._offsets: dict[Hashable, tuple[int, np.ndarray]] = {}
        self._quantized: dict[Hashable, tuple[tuple[np.ndarray, np.ndarray], np.ndarray]] = {}

    def quantize_matrix(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The result of `quantize_columns`, or None if `matrix` stays in float32."""
        if not self.int8 or matrix.ndim != 2 or matrix.size < MIN_QUANTIZED_SIZE:
            return None
        key = make_array_key(matrix)
        if key not in self._quantized:
            self._quantized[key] = (quantize_columns(matrix), matrix)
        return self._quantized[key][0]

    def make_initializer(self, name: str, array: np.ndarray) -> onnx.TensorProto:
        if array.size <= MAX_INLINE_SIZE:
            return numpy_helper.from_array(array, name)
        key = make_array_key(array)
        if key not in self._offsets:
            self.file.write(bytes(-self.file.tell() % ALIGNMENT))
            self._offsets[key] = (self.file.tell(), array)
            self.file.write(np.ascontiguousarray(array).data)
        entries = {"location": WEIGHTS_FILE, "offset": self._offsets[key][0], "length": array.nbytes}
        return onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in entries.items()],
        )
