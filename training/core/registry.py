"""The registry of training tasks. Each package of training/tasks exports a `TrainingSpec` as `TASK`."""

import os
import pkgutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from training.data.dataset import Dataset, DataSource
from training.data.named_dataset import NamedDataset
from training.data.splits import assign_source_splits
from zoo.common.errors import InputError, make_unknown_name_error
from zoo.config.recipe import Recipe
from zoo.config.registry import TASK_PACKAGES


class TrainingSpec(NamedTuple):
    """The training components of a task. The `Task` class is given by name, to avoid importing TensorFlow."""

    dataset_class: Callable[[Any, list[DataSource]], Dataset]  # called with the recipe and the data sources
    task_class_name: str  # as MODULE:NAME
    named_datasets: dict[str, NamedDataset]  # The default is the first generated one that supports the recipe.

    def get_task_class(self) -> Any:
        return pkgutil.resolve_name(self.task_class_name)


def get_training_spec(task: str) -> TrainingSpec:
    spec: TrainingSpec = import_module(f"training.tasks.{TASK_PACKAGES[task]}").TASK
    return spec


def list_named_datasets() -> dict[str, tuple[str, NamedDataset]]:
    """Return every named dataset, with its task."""
    return {
        name: (task, dataset)
        for task in TASK_PACKAGES
        for name, dataset in get_training_spec(task).named_datasets.items()
    }


def list_data_names(data: Any) -> list[Any]:
    """Return the distinct names and paths in `data`, or an empty list for in-memory examples."""
    items = data if isinstance(data, list | tuple) else [data]
    return list(dict.fromkeys(items)) if all(isinstance(item, str | os.PathLike) for item in items) else []


def is_generated(data: Any) -> bool:
    return data is None or any(
        dataset.generated and list_data_names(data) == [name] for name, (_, dataset) in list_named_datasets().items()
    )


def get_generated_dataset(recipe: Recipe) -> str:
    datasets = get_training_spec(recipe.task).named_datasets
    return next(name for name, dataset in datasets.items() if dataset.generated and dataset.supports_recipe(recipe))


def locate_data(data: Any, task: str) -> DataSource:
    """Resolve a `--data` value. A dataset name takes precedence over a directory, which `./NAME` selects."""
    datasets = list_named_datasets()
    if data in datasets:
        dataset_task, dataset = datasets[str(data)]
        if dataset_task != task:
            raise InputError(f"{data} is data for the task '{dataset_task}', not '{task}'. See `zoo list`.")
        return dataset.fetch_source()
    path = Path(data).expanduser()
    if path.exists():
        return DataSource(path)
    if path.suffix or "/" in str(data):
        raise InputError(f"{data} does not exist. Pass an existing path, or a dataset name from `zoo list`.")
    raise make_unknown_name_error("directory or dataset", str(data), get_training_spec(task).named_datasets)


def read_dataset(recipe: Recipe, data: Any, includes_held_out_copies: bool = False) -> Dataset:
    """Read a name, a path, a list of those, or in-memory examples. `None` selects the task's generated data."""
    spec = get_training_spec(recipe.task)
    names: list[Any] = []
    for name in list_data_names(get_generated_dataset(recipe) if data is None else data):
        if name in spec.named_datasets:
            names += spec.named_datasets[name].dependencies
        names.append(name)
    located = [locate_data(name, recipe.task) for name in names]
    sources_by_path = {source.path.resolve(): source for source in located if source.path}
    splits = assign_source_splits(list(sources_by_path))
    sources = [
        source._replace(split=split, includes_held_out_copies=includes_held_out_copies)
        for source, split in zip(sources_by_path.values(), splits, strict=True)
    ]
    return spec.dataset_class(recipe, sources or [DataSource(examples=data)])
