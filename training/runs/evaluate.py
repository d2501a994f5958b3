"""`zoo evaluate`: a model's scores on one split of a dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from training.common.console import format_summary, log_message
from training.core.registry import get_training_spec, list_data_names, read_dataset
from training.core.task import Scores
from training.data.dataset import Dataset
from training.data.splits import parse_split
from zoo.common.errors import InputError
from zoo.common.types import JsonDict
from zoo.inference.predictor import Predictor


def evaluate_model(predictor: Predictor, data: Any, split_name: str) -> Scores:
    return make_evaluator(predictor, data, split_name)(predictor)


def make_evaluator(predictor: Predictor, data: Any, split_name: str) -> Callable[[Predictor], Scores]:
    """Reads the data as `predictor` does. The result scores that model, or an export of it."""
    recipe = predictor.recipe
    record = predictor.data_record
    split: str | None = parse_split(split_name, "--split")
    uses_recorded_data = data is None
    if uses_recorded_data and not record["generated"]:
        data = record.get("source")
        if not data:
            raise InputError("The model's run record has no data path. Pass the data with --data.")
    dataset = read_dataset(recipe, data, bool(record.get("includes_held_out_copies")))
    if dataset.report.skipped or dataset.report.warnings:
        log_message(*format_summary(dataset.make_summary() | {"first": None}), sep="\n")

    training_fingerprints = {record["fingerprint"], *(() if uses_recorded_data else record.get("parts") or ())}
    is_new_data = not training_fingerprints & {dataset.fingerprint, *dataset.source_fingerprints}
    if is_new_data and not dataset.has_splits:
        if uses_recorded_data:  # Every row would be scored, including the training examples.
            raise InputError(f"{data} has changed since training. Pass held-out examples with --data.")
        log_message(f"{dataset.name} has no splits, so all of it is scored, including any training examples.")
        split = None
    elif is_new_data and _has_training_path(dataset, record):
        warning = f"{dataset.name} has changed since training, so this split may include training examples."
        log_message(warning, style="yellow")
    if not dataset.count_examples(split):
        raise InputError(f"{dataset.name} has no {split} split. Choose another with --split.")
    task = get_training_spec(recipe.task).get_task_class()(recipe, dataset)
    return lambda model: task.compute_scores(model, split)


def _has_training_path(dataset: Dataset, data_record: JsonDict) -> bool:
    training_paths = {Path(name) for name in list_data_names(data_record.get("source"))}
    return any(source.path and source.path.resolve() in training_paths for source in dataset.sources)
