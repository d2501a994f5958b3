"""`zoo serve`: choosing the engine, exporting a preset, and starting the server."""

import os
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from training.cli.options import load_model
from training.common.console import log_message, show_status
from training.engine.hardware import release_memory, start_tensorflow
from zoo.common.errors import InputError, make_unknown_name_error
from zoo.presets import PRESETS, locate_model
from zoo.server import tf_serving
from zoo.server.discovery import find_models
from zoo.server.endpoints import Endpoints
from zoo.storage import hub
from zoo.storage.directories import get_cache_directory
from zoo.storage.files import check_writable
from zoo.storage.run_directory import RunDirectory

Engine = Literal["auto", "tf-serving", "embedded"]


def run_server(source: str, default_directory: Path, engine: Engine, endpoints: Endpoints) -> None:
    """Serves the directory `source`, or exports the preset `source` to `default_directory` and serves only that."""
    directory = Path(source).expanduser()
    is_preset = source in PRESETS and not directory.exists()
    if not is_preset and (directory != default_directory or directory.exists()):
        _check_directory(directory)
    endpoints.check_ports()
    launcher = _select_launcher(engine, endpoints, directory, has_models=is_preset or bool(find_models(directory)))
    if is_preset:
        directory = default_directory / source
        _export_preset(source, directory)
    if launcher:
        _run_tf_serving(launcher, directory, endpoints)
    else:
        _run_embedded_server(directory, endpoints)


def run_int8_server(model: str, engine: Engine, endpoints: Endpoints) -> None:
    """Serves the cached int8 export of a preset, a run directory or a hub checkpoint."""
    source = locate_model(model)
    if engine == "tf-serving":
        raise InputError("--int8 requires the embedded server. Remove --engine tf-serving.")
    if not hub.is_hub_model(source) and not RunDirectory(Path(source)).record_file.exists():
        raise InputError(
            f"--int8 converts a preset or a run directory, and {model} is neither. To serve several models in int8, "
            "export each with `zoo export MODEL --format onnx --int8`, and run `zoo serve onnx_models`."
        )
    endpoints.check_ports()
    _start_tensorflow()
    from zoo.runtimes.cache import load_int8_entry

    with show_status(f"Preparing {model} in int8"):
        _predictor, export_path = load_int8_entry(source, {})  # It locks the entry while the server runs.
    _run_embedded_server(export_path.parent, endpoints)


def _check_directory(directory: Path) -> None:
    if not directory.exists() and len(directory.parts) == 1:
        raise make_unknown_name_error("directory or preset", directory.name, PRESETS)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Pass a directory of exports, or a preset.")
    if RunDirectory(directory).record_file.exists():
        raise InputError(f"{directory} is a run directory. Export it with `zoo export`, and serve the export.")
    if (directory / "saved_model.pb").exists():
        raise InputError(f"{directory} is one version of a model. Pass the directory that contains its versions.")


def _select_launcher(
    engine: Engine, endpoints: Endpoints, directory: Path, has_models: bool
) -> tf_serving.Launcher | None:
    """How to start TF Serving, or None for the embedded server."""
    if engine == "embedded":
        return None
    try:
        if not has_models:  # TF Serving detects no new names.
            raise InputError(f"TF Serving needs an export (NAME/VERSION), and {directory} contains no exports.")
        if any(directory.rglob("*.onnx")):
            raise InputError(f"TF Serving cannot run the ONNX exports in {directory}.")
        return tf_serving.select_launcher(endpoints.public)
    except InputError as error:
        if engine == "tf-serving":
            raise
        log_message(str(error), style="dim")
        return None


def _start_tensorflow() -> None:
    with show_status("Starting TensorFlow"):
        start_tensorflow(small_ops=True)  # Most requests are a few short rows.


def _export_preset(name: str, directory: Path) -> None:
    """Does nothing if the latest version in `directory` has the preset's weights."""
    _start_tensorflow()
    from zoo.runtimes.saved_model import export_saved_model, find_run_versions

    run = RunDirectory(PRESETS[name])
    records = find_run_versions(run.read_data_record(), directory)
    if records is None:
        raise InputError(
            f"{directory} contains another model than the preset. Move it, or run `zoo serve {directory}`."
        )
    checkpoint = run.find_best_checkpoint().name if run.has_trained_weights else ""
    if not records or records[-1].get("checkpoint") != checkpoint:
        check_writable(directory)
        predictor = load_model(name, {})
        with show_status(f"Exporting {name}"):
            version = export_saved_model(predictor, directory)
        log_message(f"Exported to {version}")


def _run_tf_serving(launcher: tf_serving.Launcher, directory: Path, endpoints: Endpoints) -> None:
    models = find_models(directory)
    config_directory = get_cache_directory().resolve() / f"serving-{endpoints.grpc_port}"
    command = tf_serving.make_server_command(launcher, models, config_directory, endpoints)
    engine = "in Docker" if launcher == "docker" else f"from {tf_serving.BINARY}"
    _log_endpoints(f"TF Serving, {engine}", directory, models, endpoints)
    log_message(f"Its config is in {config_directory}. For a web page, add --engine embedded.")
    os.execvp(command[0], command)


def _run_embedded_server(directory: Path, endpoints: Endpoints) -> None:
    _start_tensorflow()
    from zoo.server.embedded import EmbeddedServer
    from zoo.server.manager import ModelManager

    server = EmbeddedServer(ModelManager(directory, log_message, release_memory), endpoints)
    models = find_models(directory)
    _log_endpoints("the embedded server", directory, models, endpoints)
    if not models:
        log_message(
            "There are no exports yet. Each new one is served as soon as `zoo export` or `zoo train` writes it."
        )
    log_message(f"Open http://localhost:{endpoints.rest_port}/ in a browser. Press Ctrl+C to stop.")
    # uvicorn raises the signal again after its shutdown. A KeyboardInterrupt would then wait for running graphs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server.run()


def _log_endpoints(engine: str, directory: Path, names: Iterable[str], endpoints: Endpoints) -> None:
    clients = "all clients, without authentication" if endpoints.public else "local clients"
    log_message(f"Serving {directory} with {engine}, to {clients}.")
    log_message(f"  gRPC  localhost:{endpoints.grpc_port}")
    for name in names or ["NAME"]:
        log_message(f"  REST  http://localhost:{endpoints.rest_port}/v1/models/{name}:predict")
