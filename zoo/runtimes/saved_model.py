"""Exporting SavedModels for TF Serving."""

import json
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from zoo.common.errors import InputError
from zoo.common.types import JsonDict
from zoo.inference.pipeline import Pipeline
from zoo.inference.predictor import Predictor
from zoo.runtimes.self_check import GRAPH_FILE, WARM_UP_FILE, check_servable
from zoo.storage.files import get_next_version_path, list_versions, write_atomically
from zoo.storage.migrations import FORMAT_VERSION
from zoo.storage.run_directory import EXPORT_RECORD_FILE, read_record


def export_saved_model(predictor: Predictor, directory: Path, xla: bool = False) -> Path:
    """Writes the next version under `directory`, and returns its path, which exists only after the self-check passes.

    With `xla`, the search is compiled, and the server needs `--xla_cpu_compilation_enabled`.
    """
    pipeline = predictor.live_pipeline
    version = get_next_version_path(directory, GRAPH_FILE)
    if xla and not pipeline.compiled_signatures:
        raise InputError(f"--xla is not supported for task={predictor.recipe.task}. Remove the option.")
    pipeline.is_final = True
    compiled_signatures = dict(pipeline.compiled_signatures) if xla else {}
    signatures = pipeline.signatures | compiled_signatures
    requests = list_sample_requests(pipeline)
    requests += [(name, request) for name in compiled_signatures for request in pipeline.make_compiled_requests()]
    # The server loads any numbered directory, even an incomplete one.
    with write_atomically(version) as temporary_directory:
        write_signatures(predictor, signatures, temporary_directory)
        write_warm_up(signatures, requests, temporary_directory)
        check_servable(temporary_directory, xla)
    return version


def write_signatures(
    predictor: Predictor, signatures: JsonDict, directory: Path, entries: JsonDict | None = None
) -> None:
    """Writes a SavedModel, and the export record that `zoo.load` reads, with any extra `entries`."""
    graphs = {name: function.get_concrete_function() for name, function in signatures.items()}
    root = tf.Module()
    # Tracking the Keras model itself would store every weight twice, or fail in the server for a missing one.
    root.weights = list({id(weight): weight for graph in graphs.values() for weight in graph.variables}.values())
    root.resources = predictor.live_pipeline.get_resources()
    tf.saved_model.save(root, str(directory), graphs)
    # Exports are distributed, so the record identifies the data by fingerprint and contains no paths.
    keys = ("fingerprint", "parts", "generated", "run_id", "includes_held_out_copies")
    data = {key: predictor.data_record.get(key) for key in keys}
    record = {"format": FORMAT_VERSION, "recipe": predictor.recipe.to_sanitized_dict(), "data": data}
    record |= {"checkpoint": predictor.checkpoint, **(entries or {})}
    (directory / EXPORT_RECORD_FILE).parent.mkdir(exist_ok=True)
    (directory / EXPORT_RECORD_FILE).write_text(json.dumps(record, indent=2))


def find_run_versions(data_record: JsonDict, directory: Path) -> list[JsonDict] | None:
    """The records of a run's versions in `directory`, or None if it is unusable or another run wrote its latest."""
    try:
        get_next_version_path(directory, GRAPH_FILE)
        records = [read_record(version / EXPORT_RECORD_FILE, "data") for version in list_versions(directory)]
    except InputError, OSError:
        return None
    # Presets and the runs of format 1 have no id, so the data fingerprint distinguishes them.
    keys = ("run_id", "fingerprint")
    run_records = [record for record in records if all(record["data"].get(key) == data_record.get(key) for key in keys)]
    return run_records if run_records[-1:] == records[-1:] else None


def list_sample_requests(pipeline: Pipeline) -> list[tuple[str, JsonDict]]:
    """Each signature's name, with its warm-up inputs."""
    return [(name, pipeline.make_sample_request()) for name in pipeline.signatures]


def write_warm_up(signatures: JsonDict, requests: list[tuple[str, JsonDict]], directory: Path) -> None:
    with tf.io.TFRecordWriter(str(directory / WARM_UP_FILE)) as writer:
        for name, inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = name
            for spec in signatures[name].input_signature:
                request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(inputs[spec.name]))
            writer.write(log.SerializeToString())
