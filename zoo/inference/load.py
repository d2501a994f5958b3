"""Loading a run directory, an export or a hub checkpoint."""

import hashlib
from pathlib import Path

import tensorflow as tf

from zoo.common.errors import InputError
from zoo.common.seeds import use_seed
from zoo.common.types import JsonDict
from zoo.config.hub_settings import convert_generation_config, get_inference_settings, get_task_parameters
from zoo.config.parsing import load_recipe, parse_recipe, resolve_key
from zoo.config.recipe import GenerationRecipe, Recipe
from zoo.config.registry import get_task_spec
from zoo.families.source import PretrainedSource
from zoo.inference.locate import find_export
from zoo.inference.onnx_sessions import register_sessions
from zoo.inference.predictor import Predictor
from zoo.layers.lora import merge_adapters
from zoo.storage import hub
from zoo.storage.migrations import migrate_signatures
from zoo.storage.run_directory import EXPORT_RECORD_FILE, RunDirectory, read_record


def load_predictor(path: Path | str, overrides: JsonDict) -> Predictor:
    if hub.is_hub_model(path):
        return _load_pretrained(str(path), overrides)
    if export := find_export(Path(path)):
        return _load_export(export, overrides)
    return load_run(RunDirectory(Path(path)), overrides)


def load_run(run: RunDirectory, overrides: JsonDict | None = None, keep_adapters: bool = False) -> Predictor:
    """The run's best checkpoint. LoRA adapters are merged into the pretrained weights, unless `keep_adapters`."""
    checkpoint = run.find_best_checkpoint() if run.has_trained_weights else None
    predictor = build_predictor(run, load_recipe(run, overrides), run.read_data_record())
    if checkpoint:
        predictor.live_pipeline.load_weights(checkpoint)
        predictor.checkpoint = checkpoint.name
    else:
        predictor.live_pipeline.load_pretrained()
    if not keep_adapters:
        merge_adapters(predictor.live_pipeline.model)
    return predictor


def build_predictor(run: RunDirectory, recipe: Recipe, data_record: JsonDict) -> Predictor:
    """A predictor whose weights are initialized from the recipe's seed. Each call uses the model's current weights."""
    predictor_class = get_task_spec(recipe.task).get_predictor_class()
    with use_seed(recipe.seed):
        pipeline = predictor_class.pipeline_class(run, recipe)
        if recipe.lora_rank:
            pipeline.add_adapters()
    predictor: Predictor = predictor_class(pipeline.signatures, pipeline.recipe, data_record, pipeline)
    return predictor


def _load_pretrained(name: str, overrides: JsonDict) -> Predictor:
    checkpoint = PretrainedSource(hub.pin_revision(name))
    table: JsonDict = get_inference_settings(checkpoint, overrides.get("task")) | {"pretrained": checkpoint.name}
    if issubclass(get_task_spec(table["task"]).recipe_class, GenerationRecipe):
        parameters = get_task_parameters(checkpoint, table["task"])
        if parameters:
            table["prefix"] = parameters["prefix"]
        generation = checkpoint.generation_config | parameters
        search = convert_generation_config(generation, f"The generation config of {name}")
        if limit := table.get("search", {}).get("max_length"):  # the model's maximum, minus its prompt length
            search["max_length"] = min(search.get("max_length", limit), limit)
        table["search"] = search
    recipe = parse_recipe(table, name, overrides)
    directory = RunDirectory(checkpoint.weights_directory)  # It contains no run files.
    fingerprint = hashlib.sha256(checkpoint.name.encode()).hexdigest()[:32]  # An export must not expose local paths.
    predictor = build_predictor(directory, recipe, {"fingerprint": fingerprint, "generated": False})
    predictor.live_pipeline.load_pretrained()
    return predictor


def _load_export(directory: Path, overrides: JsonDict) -> Predictor:
    record = read_record(directory / EXPORT_RECORD_FILE, "recipe", "data")
    recipe = parse_recipe(record["recipe"], directory / EXPORT_RECORD_FILE, overrides)
    if any(resolve_key(key, recipe.data_keys) not in recipe.data_keys for key in overrides):
        raise InputError(f"{directory} is an export, whose settings are fixed. Use its run directory to change them.")
    predictor_class = get_task_spec(recipe.task).get_predictor_class()  # Importing it registers the ops for text.
    sessions = register_sessions(directory, record["onnx"]) if "onnx" in record else []
    try:
        saved = tf.saved_model.load(str(directory))
    except Exception as error:  # Each corrupt file raises another type: IndexError, DecodeError, OpError and more.
        raise InputError(f"{directory} is a corrupt export. Export it again from its run directory.") from error
    predictor: Predictor = predictor_class(migrate_signatures(saved.signatures), recipe, record["data"])
    predictor.onnx_sessions = sessions
    return predictor
