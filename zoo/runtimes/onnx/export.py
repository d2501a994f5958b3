"""Exporting for ONNX Runtime.

Each model function becomes an ONNX graph, which needs no TensorFlow. The rest of the pipeline, such as its tokenizer,
becomes a SavedModel without weights that calls those graphs, for `zoo.load` and the embedded server.
"""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import onnx
import tensorflow as tf

from zoo.common.errors import InputError
from zoo.inference.load import load_predictor
from zoo.inference.onnx_sessions import WEIGHTS_FILE, get_callback_token
from zoo.inference.predictor import Predictor
from zoo.primitives.onnx_tracing import intercept_model_functions
from zoo.runtimes.onnx.converter import convert_function
from zoo.runtimes.onnx.graph_builder import GraphBuilder
from zoo.runtimes.onnx.weights import WeightFile
from zoo.runtimes.saved_model import list_sample_requests, write_signatures, write_warm_up
from zoo.runtimes.self_check import read_warm_up_requests
from zoo.storage.files import get_next_version_path, write_atomically

LABELS_FILE = "labels.json"


class ConvertedFunction(NamedTuple):
    graph_name: str
    input_names: list[str]  # only those that the outputs depend on
    output_specs: Any


def export_onnx(predictor: Predictor, directory: Path, int8: bool) -> Path:
    """Writes the next version under `directory`, and returns its path, which exists only after a test run passes."""
    version = get_next_version_path(directory, WEIGHTS_FILE)
    with write_atomically(version) as temporary_directory:
        write_onnx_export(predictor, temporary_directory, int8)
    return version


def write_onnx_export(predictor: Predictor, directory: Path, int8: bool) -> None:
    """`predictor` must be newly loaded, since a function that is already traced would not be converted.

    Afterwards its signatures call the export, so it must not be used.
    """
    pipeline = predictor.live_pipeline
    pipeline.is_quantized = int8
    directory.mkdir()
    with (directory / WEIGHTS_FILE).open("wb") as file:
        exporter = _FunctionExporter(directory, WeightFile(file, int8))
        with intercept_model_functions(exporter.call_function):
            for signature in pipeline.signatures.values():
                signature.get_concrete_function()
    record = {
        "id": exporter.export_id,
        "precision": "int8" if int8 else "float32",
        "file_sizes": {path.name: path.stat().st_size for path in sorted(directory.iterdir())},
    }
    write_signatures(predictor, pipeline.signatures, directory, {"onnx": record})
    write_warm_up(pipeline.signatures, list_sample_requests(pipeline), directory)
    for path in pipeline.list_tokenizer_files():
        shutil.copyfile(path, directory / path.name)
    if pipeline.labels:
        (directory / LABELS_FILE).write_text(json.dumps(pipeline.labels))
    _check_export(directory)


def _check_export(directory: Path) -> None:
    exported = load_predictor(directory, {})
    try:
        for request in read_warm_up_requests(directory):
            inputs = {name: tf.make_ndarray(batch).tolist() for name, batch in request.inputs.items()}
            exported.run_signature(request.model_spec.signature_name, **inputs)
    except tf.errors.OpError as error:
        raise InputError(
            f"The model failed its warm-up requests in ONNX Runtime, so use it in float32: {error.message[-300:]}"
        ) from error


class _FunctionExporter:
    def __init__(self, directory: Path, weights: WeightFile) -> None:
        self.directory = directory
        self.weights = weights
        self.export_id = uuid.uuid4().hex
        self._functions: dict[str, ConvertedFunction] = {}
        self._captures: dict[Any, np.ndarray] = {}  # Graphs share a weight only if they get the same array.

    def call_function(self, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Converts `function` on its first call, and adds an op that runs the result to the current graph."""
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), arguments)
        key = f"{name} {specs}"
        if key not in self._functions:
            with tf.init_scope():
                self._functions[key] = self._export_function(name, function, specs)
        graph_name, input_names, output_specs = self._functions[key]
        inputs = _flatten_by_name(arguments)
        flat_specs = tf.nest.flatten(output_specs)
        outputs = tf.raw_ops.PyFuncStateless(
            input=[inputs[name] for name in input_names],
            token=get_callback_token(self.export_id, graph_name),
            Tout=[spec.dtype for spec in flat_specs],
        )
        for output, spec in zip(outputs, flat_specs, strict=True):
            output.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(output_specs, outputs)

    def _export_function(self, name: str, function: Callable[..., Any], specs: dict[str, Any]) -> ConvertedFunction:
        with _inline_functions():
            traced = tf.function(lambda inputs: function(**inputs), autograph=False).get_concrete_function(specs)
        output_specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
        graph = GraphBuilder(self.weights)
        names = [list(_flatten_by_name(structure)) for structure in (specs, output_specs)]
        convert_function(graph, traced, names[0], names[1], self._read_captures(traced))
        try:
            model = graph.make_model(name)
        except NotImplementedError as error:
            raise InputError(
                f"This model uses TensorFlow's op {error}, which is not converted to ONNX. Use it in float32, "
                "as a SavedModel."
            ) from None
        path = self.directory / f"{name}.onnx"
        assert not path.exists(), f"The model function {name} is called with two different static shapes."
        onnx.save(model, path)
        return ConvertedFunction(name, [argument.name for argument in model.graph.input], output_specs)

    def _read_captures(self, function: Any) -> list[np.ndarray]:
        variables = {variable.handle.ref(): variable for variable in function.variables}
        for tensor in function.captured_inputs:
            if tensor.ref() not in self._captures:
                self._captures[tensor.ref()] = np.asarray(variables.get(tensor.ref(), tensor).numpy())
        return [self._captures[tensor.ref()] for tensor in function.captured_inputs]


def _flatten_by_name(structure: Any) -> dict[str, Any]:
    """Each leaf of nested dicts or a named tuple by its own key, in the order of `tf.nest.flatten`."""
    if isinstance(structure, tuple):
        return structure._asdict()  # type: ignore[attr-defined]
    return {path[-1] if path else "output": leaf for path, leaf in keras.tree.flatten_with_path(structure)}


@contextmanager
def _inline_functions() -> Iterator[None]:
    """Makes a call of a `tf.function` add its ops to the caller's graph."""
    was_enabled = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_enabled)
