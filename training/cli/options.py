"""Options that commands share, and model loading."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import zoo
from training.common.console import show_status
from training.engine.hardware import start_tensorflow
from zoo import presets
from zoo.common.errors import InputError
from zoo.config.parsing import report_invalid_settings
from zoo.config.recipe import ReadOptions
from zoo.config.registry import get_task_spec
from zoo.inference.locate import detect_task, find_export
from zoo.storage import hub


def validate_input_file(file: Path | None) -> Path | None:
    """Reject a missing file or a directory before the model loads."""
    if file and str(file) != "-" and (file.is_dir() or not file.exists()):
        raise InputError(f"{file} {'is a directory' if file.is_dir() else 'does not exist'}. Pass an existing file.")
    return file


Model = Annotated[str, Argument(metavar="MODEL", help="A preset, a run, an export or hf://NAME.")]
ModelOption = Annotated[str | None, Option("--model", metavar="MODEL", help="A preset, a run, an export or hf://NAME.")]
Lines = Annotated[
    Path | None,
    Argument(
        metavar="[FILE]",
        help="A table, or one text per line; by default, standard input.",
        callback=validate_input_file,
    ),
]
Documents = Annotated[
    Path | None,
    Argument(
        metavar="[FILE]",
        help="A table, or one document as plain text; by default, standard input.",
        callback=validate_input_file,
    ),
]
Columns = Annotated[list[str] | None, Option("--column", metavar="NAME", help="The table's text column.")]
Beam = Annotated[int | None, Option(help="Beam size; 1 is greedy decoding.")]
Int8 = Annotated[bool, Option("--int8", help="Run in ONNX Runtime with 8-bit weights, which is faster on a CPU.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[
    Path | None,
    Option(
        "--output", metavar="FILE", help="Write the input's columns and the results: csv, tsv, jsonl, parquet, xlsx."
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Let --output replace an existing file.")]
Attention = Annotated[Path | None, Option(metavar="FILE.html|png", help="Save the attention as a page or an image.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe setting.")]


def parse_settings(overrides: list[str] | None, **options: Any) -> dict[str, Any]:
    settings = {}
    for override in overrides or ():
        key, separator, text = (part.strip() for part in override.partition("="))
        if not separator:
            raise InputError(f"--set {override}: expected KEY=VALUE.")
        if key == "int8":
            raise InputError(f"--set {override}: int8 is not a setting. Pass --int8 to a command that has it.")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text  # Quotes around a string are optional.
    return settings | {key: value for key, value in options.items() if value is not None}


def split_settings(overrides: list[str] | None) -> tuple[ReadOptions, dict[str, Any]]:
    """Split the `--set` values into options for reading the input and settings of the model."""
    settings = parse_settings(overrides)
    options = {key: settings.pop(key) for key in ReadOptions.model_fields if key in settings}
    with report_invalid_settings("--set"):
        return ReadOptions.model_validate(options), settings


def load_model(
    model: str,
    settings: dict[str, Any],
    small_ops: bool = False,
    task: str | None = None,
    live: bool = True,
    int8: bool = False,
) -> Any:
    """Load `model`. A missing model, or one for another `task`, is rejected before TensorFlow is imported."""
    source = presets.locate_model(model)
    model_task = detect_task(source, task or settings.get("task"))
    if task is not None and task != model_task:
        model_command = get_task_spec(str(model_task)).command
        raise InputError(f"{model} is a model for `zoo {model_command}`, not `zoo {get_task_spec(task).command}`.")
    if hub.is_hub_model(source):  # A text-to-text checkpoint serves two tasks.
        settings = settings | {"task": model_task}
    with show_status(f"Loading {model}"):
        start_tensorflow(small_ops)
        if int8:
            return zoo.load(source, int8=True, **settings)
        if live or settings or find_export(Path(source)):
            return zoo.load(source, **settings)
        from zoo.runtimes.cache import load_traced_run

        return load_traced_run(Path(source))


def load_task_model(
    task: str, model: str | None, small_ops: bool = False, live: bool = False, int8: bool = False, **options: Any
) -> Any:
    """Load `model` for a task's command, or the task's preset if `model` is None.

    Args:
        live: whether the command requires the Keras model, not only its signatures.
    """
    preset = get_task_spec(task).preset
    model = model or str(presets.PRESETS[preset] if Path(preset).exists() else preset)
    return load_model(model, parse_settings(None, **options), small_ops, task, live, int8)
