"""Detecting the kind of model in a directory. This does not import TensorFlow, so an invalid path fails quickly."""

from pathlib import Path

from zoo.common.errors import InputError
from zoo.config.hub_settings import get_inference_settings
from zoo.config.registry import get_task_spec
from zoo.families.source import PretrainedSource
from zoo.storage import hub
from zoo.storage.files import list_versions, read_toml
from zoo.storage.run_directory import EXPORT_RECORD_FILE, RunDirectory, read_record


def find_export(path: Path) -> Path | None:
    """`path` if it is an export, its latest version if it contains exports, or None if it is a run directory."""
    run = RunDirectory(path)
    if run.record_file.exists():
        return None
    # Loading an export executes its graph, so an incomplete run directory must not be treated as one.
    if run.recipe_file.exists() or run.get_checkpoint_path(0).parent.exists():
        raise InputError(f"{path} is a run directory, but its {run.record_file.name} is missing. Restore that file.")
    for directory in (path, *list_versions(path)[-1:]):
        if (directory / EXPORT_RECORD_FILE).exists():
            return directory
    cause = "is neither a run directory nor an export" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. `zoo train` writes runs to runs/ and exports to saved_models/.")


def is_int8_export(model: Path | str) -> bool:
    export = None if hub.is_hub_model(model) else find_export(Path(model))
    record = read_record(export / EXPORT_RECORD_FILE) if export else {}
    return bool(record.get("onnx", {}).get("precision") == "int8")


def get_model_name(model: Path | str) -> str:
    """The last component of a directory's path or of a hub name."""
    name = str(model)
    return Path(name.partition("@")[0] if name.startswith(hub.PREFIX) else name).resolve().name


def detect_task(model: Path | str, preferred_task: str | None = None) -> str:
    """A hub checkpoint may serve several tasks. If `preferred_task` is one of them, it is the result."""
    if hub.is_hub_model(model):
        table = get_inference_settings(PretrainedSource(str(model)), preferred_task)
    elif export := find_export(Path(model)):
        table = read_record(export / EXPORT_RECORD_FILE, "recipe")["recipe"]
    else:
        run = RunDirectory(Path(model))
        read_record(run.record_file)  # Validates the format version.
        table = read_toml(run.recipe_file)
    task = str(table.get("task", ""))
    get_task_spec(task)  # Rejects an unknown task.
    return task
