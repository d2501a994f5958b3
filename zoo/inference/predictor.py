"""The base class of the objects that `zoo.load` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from zoo.common.errors import InputError
from zoo.config.recipe import Recipe
from zoo.inference.onnx_sessions import WORKER_COUNT, map_concurrently
from zoo.inference.pipeline import Outputs, Pipeline
from zoo.inference.result import Result
from zoo.preprocessing.assertions import OUTPUT_LIMIT_MESSAGE, SUBWORD_LIMIT_MESSAGE
from zoo.preprocessing.limits import MAX_OUTPUT_SIZE

ATTENTION_LIMIT_MESSAGE = f"The attention would have more than {MAX_OUTPUT_SIZE:,} weights. Split the text."
Row = dict[str, Any]


@dataclass
class Predictor:
    """Calls signatures from Python, with the same interface for a live model and an export."""

    pipeline_class: ClassVar[Callable[..., Pipeline]]  # It is called with a run directory and its recipe.

    # By signature, the output that has each row's length in all outputs [B, T]. The server needs it to batch callers.
    length_outputs: ClassVar[Mapping[str, str]] = {}
    length_unit: ClassVar[str] = "words"  # of `max_source_length`
    # Whether an ONNX export runs the halves of a batch concurrently, which is faster than parallelizing each op.
    splits_batches: ClassVar[bool] = True
    signatures: Mapping[str, Callable[..., Outputs]]
    recipe: Recipe
    data_record: dict[str, Any]
    pipeline: Pipeline | None = None  # An export has none.
    checkpoint: str = ""  # the name of the file that the weights came from
    reload: Callable[[], Pipeline | None] | None = None  # Builds the pipeline if the signatures came from a cache.
    onnx_sessions: Sequence[Any] = ()  # The signatures of an ONNX export call these.

    def find_pipeline(self) -> Pipeline | None:
        if self.reload:
            self.pipeline = self.reload()
            self.reload = None
        return self.pipeline

    @property
    def live_pipeline(self) -> Any:
        """The pipeline, for operations that need the Keras model."""
        if self.find_pipeline() is None:
            raise InputError("The model is an export, which supports only inference. Pass its run directory instead.")
        return self.pipeline

    @property
    def raw_signature(self) -> str:
        """The name of the signature whose inputs are all raw texts or files. The server's page shows it as a form."""
        return "serving_default"

    def __call__(self, inputs: Any, /) -> Sequence[Any]:
        raise NotImplementedError

    def predict_row(self, inputs: Mapping[str, Any]) -> Sequence[Result]:
        """The results, with attention, for one row of `raw_signature`. A task with several inputs overrides this.

        Args:
            inputs: a `str` for each input name, or the content of a file if the name ends in `_bytes`.
        """
        [value] = inputs.values()
        return self([value])

    def run_signature(self, signature: str | Callable[..., Outputs], **inputs: list[Any]) -> list[Row]:
        """Runs one batch through a signature, and returns each example's outputs, with text as `str`."""
        function = self.signatures[signature] if isinstance(signature, str) else signature
        row_count = len(next(iter(inputs.values())))
        if not (self.onnx_sessions and self.splits_batches and row_count >= WORKER_COUNT):
            return self._run_batch(function, inputs)
        starts = range(WORKER_COUNT)
        parts = [{name: batch[start::WORKER_COUNT] for name, batch in inputs.items()} for start in starts]
        rows_by_part = map_concurrently(partial(self._run_batch, function), parts)
        return [rows_by_part[index % WORKER_COUNT][index // WORKER_COUNT] for index in range(row_count)]

    def _run_batch(self, function: Callable[..., Outputs], inputs: dict[str, list[Any]]) -> list[Row]:
        try:
            return split_rows(function(**{name: _convert_to_tensor(batch) for name, batch in inputs.items()}))
        except tf.errors.InvalidArgumentError as error:
            for fragment, message in self.get_error_messages().items():
                if fragment in error.message:
                    raise InputError(message) from None
            raise

    def get_error_messages(self) -> dict[str, str]:
        """Maps a fragment of each graph assertion's message to the message of the `InputError` that replaces it."""
        limit = f"{self.recipe.model.get('max_source_length', 0):,} {self.length_unit}"
        length_message = f"The text is longer than the model's limit of {limit}. Split it."
        return {
            SUBWORD_LIMIT_MESSAGE: SUBWORD_LIMIT_MESSAGE,
            OUTPUT_LIMIT_MESSAGE: ATTENTION_LIMIT_MESSAGE,
            "max_source_length": length_message,
        }


def _convert_to_tensor(batch: list[Any]) -> tf.Tensor:
    """Replaces lone surrogates, which JSON allows and UTF-8 cannot encode."""
    return tf.constant([x.encode(errors="replace") if isinstance(x, str) else x for x in batch])


def split_rows(outputs: Outputs) -> list[Row]:
    def convert_column(tensor: tf.Tensor) -> Any:
        if tensor.dtype == tf.string:
            return np.frompyfunc(bytes.decode, 1, 1)(tensor.numpy()).tolist()
        return tensor.numpy().tolist() if tensor.shape.rank == 1 else tensor.numpy()

    return [dict(zip(outputs, row, strict=True)) for row in zip(*map(convert_column, outputs.values()), strict=True)]
