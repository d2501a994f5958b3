"""The commands that every task shares."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from training import recipes
from training.cli import exporting, serving
from training.cli.exporting import SAVED_MODELS_DIRECTORY
from training.cli.options import Beam, Int8, Json, Model, Overrides, load_model, parse_settings
from training.cli.printing import format_score_table
from training.common.console import format_scores, format_summary, log_message, show_status
from training.core.registry import is_generated, list_named_datasets, read_dataset
from training.data.splits import parse_split
from training.engine.hardware import start_tensorflow, tune_garbage_collector
from zoo import presets
from zoo.common.errors import InputError
from zoo.server.endpoints import Endpoints
from zoo.storage.files import check_writable

app = typer.Typer()

RECIPE_HELP = "A name from `zoo list`, or a TOML file."
Data = Annotated[list[str] | None, Option(metavar="NAME|PATH", help="Repeatable. Defaults to generated data.")]


@app.command("list")
def list_names() -> None:
    """List the recipes, the named datasets and the presets."""
    sections = {
        "Recipes": {name: recipes.get_description(name) for name in recipes.BUILT_IN},
        "Datasets": {name: f"{task}: {data.description}" for name, (task, data) in list_named_datasets().items()},
        "Presets": {name: presets.get_description(name) for name in presets.PRESETS},
    }
    for title, descriptions in sections.items():
        print(title)
        for name, description in descriptions.items():
            print(f"  {name:26}{description}")


@app.command("inspect")
def inspect_data(
    recipe: Annotated[str, Argument(metavar="RECIPE", help=RECIPE_HELP)],
    data: Data = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Show which files and examples training would read, and which it would skip."""
    tune_garbage_collector()
    summary = read_dataset(recipes.load_data_recipe(recipe, parse_settings(overrides)), data).make_summary()
    print(json.dumps(summary, ensure_ascii=False) if as_json else "\n".join(format_summary(summary)))


@app.command("train")
def run_training(
    recipe: Annotated[str | None, Argument(metavar="RECIPE", help=f"{RECIPE_HELP} Defaults to that of --init.")] = None,
    data: Data = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="By default, runs/RECIPE-DATA.")] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Defaults to a value derived from the data size. A higher value extends a run.")
    ] = None,
    minutes: Annotated[float | None, Option(min=0, help="Time limit. The run can be resumed.")] = None,
    seed: int | None = None,
    precision: Annotated[str | None, Option(help="auto, float32, mixed_float16 or mixed_bfloat16.")] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="Fine-tune a preset, a run or hf://NAME.")] = None,
    overrides: Overrides = None,
) -> None:
    """Train, evaluate and export a model. Repeat the command to resume."""
    settings = parse_settings(overrides, steps=steps, seed=seed, precision=precision)
    if recipe:
        recipes.read_recipe(recipe)  # Rejects an unknown name before TensorFlow is imported.
    if init:
        presets.locate_model(init)
    with show_status("Starting TensorFlow"):
        start_tensorflow()
    from training.runs.arguments import TrainingArguments
    from training.runs.publishing import publish_run
    from training.runs.train import train_model

    arguments = TrainingArguments(recipe, data, out, init, settings)
    export_directory = SAVED_MODELS_DIRECTORY / arguments.run.path.resolve().name
    check_writable(export_directory)
    output = train_model(arguments, minutes)
    if not output:
        return
    print(f"{output.split}  {format_scores(output.scores)}", flush=True)
    for sample in output.samples:
        log_message(f"  input      {sample.source}\n  output     {sample.output}\n  reference  {sample.reference}\n")
    publish_run(output, arguments.run, export_directory)
    log_directory = shlex.quote(str(arguments.run.path))
    log_message(f"\nView its attention:   tensorboard --logdir {log_directory}   (or: make tensorboard)")
    if is_generated(data):
        _, dataset = list_named_datasets()[arguments.data_names[0]]
        log_message(f"Train on real data:   make {dataset.next_make_arguments}   (or: DATA=your/directory)")


@app.command("evaluate")
def run_evaluation(
    model: Model,
    data: Annotated[
        list[str] | None, Option(metavar="NAME|PATH", help="By default, the data it was trained on.")
    ] = None,
    split: Annotated[str, Option(help="train, validation or test.")] = "test",
    beam: Beam = None,
    int8: Int8 = False,
    as_json: Json = False,
    overrides: Overrides = None,
) -> None:
    """Evaluate a model on one split of a dataset."""
    parse_split(split, "--split")
    predictor = load_model(model, parse_settings(overrides, beam=beam), int8=int8)
    from training.runs.evaluate import evaluate_model

    scores = evaluate_model(predictor, data, split)
    print(json.dumps(scores) if as_json else "\n".join(format_score_table(scores)))


@app.command("export")
def export_model(
    model: Annotated[str, Argument(metavar="MODEL", help="A preset, a run directory or hf://NAME.")],
    to: Annotated[Path | None, Option(help="By default, saved_models/NAME or FORMAT_models/NAME.")] = None,
    beam: Beam = None,
    export_format: Annotated[exporting.Format, Option("--format", case_sensitive=False)] = "savedmodel",
    xla: Annotated[bool, Option("--xla", help="Compile decoding with XLA. TF Serving then requires a flag.")] = False,
    int8: Annotated[bool, Option("--int8", help="Quantize an ONNX export to 8 bits.")] = False,
    data: Annotated[
        list[str] | None, Option(metavar="NAME|PATH", help="For --int8's scores. By default, the training data.")
    ] = None,
    scores: Annotated[bool, Option(help="With --int8, score both precisions on the validation split.")] = True,
    overrides: Overrides = None,
) -> None:
    """Export a model as a new version, for TF Serving, ONNX Runtime or CTranslate2."""
    if beam and export_format == "ctranslate2":
        raise InputError(
            f"--beam {beam}: a CTranslate2 model has no fixed beam size. "
            "Remove --beam, and pass beam_size when translating."
        )
    if xla and export_format != "savedmodel":
        raise InputError(f"--xla applies only to a SavedModel. Remove --xla or --format {export_format}.")
    if int8 and export_format != "onnx":
        raise InputError("--int8 applies only to an ONNX export. Add --format onnx.")
    if data and not (int8 and scores):
        raise InputError("--data applies only to the scores of an --int8 export. Remove it.")
    settings = parse_settings(overrides, beam=beam)
    version = exporting.write_export(model, settings, to, export_format, xla, int8)
    print(version, flush=True)
    if int8 and scores:
        exporting.compare_precisions(model, settings, version, data)


@app.command("serve")
def serve_models(
    source: Annotated[
        str, Argument(metavar="[DIRECTORY|PRESET]", help="Exports, as NAME/VERSION, or a preset to export and serve.")
    ] = str(SAVED_MODELS_DIRECTORY),
    engine: Annotated[
        serving.Engine, Option(help="auto uses TF Serving if it is installed or Docker is running.")
    ] = "auto",
    grpc_port: Annotated[int, Option(min=1, max=65535)] = 8500,
    rest_port: Annotated[int, Option(min=1, max=65535)] = 8501,
    public: Annotated[bool, Option("--public", help="Accept remote connections. There is no authentication.")] = False,
    int8: Annotated[bool, Option("--int8", help="Serve a preset or a run directory in int8.")] = False,
) -> None:
    """Serve exports by REST and gRPC, with TF Serving or the embedded server, which also has a web page."""
    endpoints = Endpoints(grpc_port, rest_port, public)
    if int8:
        serving.run_int8_server(source, engine, endpoints)
    else:
        serving.run_server(source, SAVED_MODELS_DIRECTORY, engine, endpoints)
