"""`zoo export`: choosing the directory and the exporter, and scoring an int8 export."""

import pkgutil
from pathlib import Path
from typing import Any, Literal

from training.cli.options import load_model
from training.common.console import format_scores, log_message, show_status
from zoo import presets
from zoo.common.errors import InputError
from zoo.config.registry import get_task_spec
from zoo.inference.locate import get_model_name
from zoo.storage.files import check_writable

SAVED_MODELS_DIRECTORY = Path("saved_models")
Format = Literal["savedmodel", "onnx", "ctranslate2"]


def write_export(
    model: str, settings: dict[str, Any], output_directory: Path | None, export_format: Format, xla: bool, int8: bool
) -> Path:
    """Return the path of the new version."""
    default_parent = SAVED_MODELS_DIRECTORY if export_format == "savedmodel" else Path(f"{export_format}_models")
    directory = output_directory or default_parent / get_model_name(presets.locate_model(model))
    check_writable(directory)
    predictor = load_model(model, settings)
    if export_format == "ctranslate2":
        if exporter := get_task_spec(predictor.recipe.task).exporters.get(export_format):
            return Path(pkgutil.resolve_name(exporter)(predictor, directory))
        raise InputError(
            f"{model} cannot be exported as {export_format}: its task has no such exporter. Remove --format."
        )
    from zoo.runtimes.saved_model import export_saved_model, find_run_versions

    if not output_directory and find_run_versions(predictor.data_record, directory) is None:
        raise InputError(
            f"{directory} contains another model. Pass a different directory with --to, "
            f"or pass --to {directory} to replace that model."
        )
    with show_status("Exporting"):
        if export_format == "savedmodel":
            return export_saved_model(predictor, directory, xla)
        from zoo.runtimes.onnx.export import export_onnx

        return export_onnx(predictor, directory, int8)


def compare_precisions(model: str, settings: dict[str, Any], export: Path, data: list[str] | None) -> None:
    """Print the validation scores of `model` and of its int8 `export`."""
    from training.runs.evaluate import make_evaluator

    reference = load_model(model, settings)
    try:
        compute_scores = make_evaluator(reference, data, "validation")
    except InputError as error:
        if data:
            raise
        log_message(f"The export was not scored. {error}", style="yellow")
        return
    for precision, predictor in (("float32", reference), ("int8", load_model(str(export), {}))):
        print(f"{precision:7}  validation  {format_scores(compute_scores(predictor))}", flush=True)
